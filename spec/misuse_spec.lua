local helpers = require('spec.support.helpers')
local process = require('spec.support.process')

describe('every public function', function()
    it('meets wrong, missing, finished and closed arguments with an error of its own', function()
        local result = process.run_file('spec/support/misuse.lua')
        assert.same({0, 'ok\n'}, {result.status, result.stdout}, result.stderr)
    end)

    it('would be named if it accepted anything', function()
        local result = process.run_file('spec/support/misuse.lua', {args = 'lax'})
        helpers.assert_contains(result.stdout, 'nothing accepts anything')
    end)
end)

describe('a likely mistake', function()
    for source, cause in pairs({
        ['fiber.channel():put(1)'] = 'is its capacity missing?',
        ['for _ in fiber.channel(1):each() do end'] = 'is a close() missing?',
        ['fiber.channel(1).put(1)'] = "call a method with ':', not '.'",
        ['fiber:create(print)'] = "call its functions with '.', not ':'",
        ['fiber:sleep(1)'] = "call its functions with '.', not ':'",
        ['fiber:async(print)'] = "call its functions with '.', not ':'",
        ['fiber.create(tostring(1))'] = "expected a function, got '1'",
        ['fiber.create(tostring, 1):set_joinable(true)'] = 'fiber.create runs a fiber at once',
        ['fiber.new(tostring, 1):join()'] = 'call f:set_joinable(true) first',
        ['fiber.new(fiber.join, fiber.self()) fiber.yield()'] = 'call f:set_joinable(true) first',
        ["_VERSION = 'Lua 5.3' dofile('lua/fiber/init.lua')"] =
            'fiber needs Lua 5.4, Lua 5.5 or LuaJIT, and this is Lua 5.3',
    }) do
        it('is named: ' .. source, function()
            helpers.assert_contains(process.run(source).stderr, cause)
        end)
    end
end)
