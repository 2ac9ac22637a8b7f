local lfs = require('lfs')
local process = require('spec.support.process')

describe('a public module', function()
    for file in lfs.dir('lua/fiber') do
        local name = file:match('^(.+)%.lua$')
        if name then
            it(('fiber.%s sets up the whole runtime, and no global'):format(name), function()
                assert.same({status = 0, stdout = 'true\n', stderr = ''}, process.shell(
                    process.interpreter .. ' -', ([[
                        setmetatable(_G, {__newindex = function(_, key) error(key) end})
                        require('fiber.%s')
                        print(require('fiber.core').callbacks.shut_down ~= nil)
                    ]]):format(name)))
            end)
        end
    end
end)
