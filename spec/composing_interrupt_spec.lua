local helpers = require('spec.support.helpers')
local process = require('spec.support.process')

-- `press` signals the script's own process. It keeps the pipe, since closing that would wait.
local PRELUDE = [[
    local function press() PIPE = io.popen('kill -INT $PPID') end
    local function busy()
        press()
        while true do
            for _ = 1, 1000 do os.time() end
            fiber.yield()
        end
    end
    local function idle() press() fiber.sleep(1000) end
]]

local function interrupted_output(source)
    local result = process.run(PRELUDE .. source)
    assert.equal(130, result.status, result.stderr)
    helpers.assert_contains(result.stderr, 'interrupted!')
    return result.stdout
end

describe('Ctrl-C', function()
    for _, work in ipairs({'busy', 'idle'}) do
        it('unwinds a gather whose task is ' .. work, function()
            assert.equal('unwound\n', interrupted_output(([[
                fiber.gather({function() pcall(fiber.sleep, 1000) print('unwound') end, %s})
            ]]):format(work)))
        end)

        it('ends a script whose future is ' .. work, function()
            assert.equal('', interrupted_output(('fiber.async(%s) fiber.sleep(1000)'):format(work)))
        end)

        it('is not caught by an inline executor whose task is ' .. work, function()
            assert.equal('', interrupted_output(
                ("fiber.executor.inline():submit(%s) print('went on')"):format(work)))
        end)

        it('is not retried by a saga whose step is ' .. work .. ', which is undone', function()
            assert.equal('undone\n', interrupted_output(([[
                fiber.saga.run({{name = 'step', action = %s, retries = 5,
                    compensate = function() print('undone') end}})
                print('went on')
            ]]):format(work)))
        end)
    end

    it('lets a compensation finish, and the rest, and then goes on its way', function()
        assert.equal('b\na\n', interrupted_output([[
            fiber.saga.run({
                {name = 'a', action = function() end, compensate = function() print('a') end},
                {name = 'b', action = function() end,
                    compensate = function() press() PIPE:close() fiber.yield() print('b') end},
                {name = 'c', action = function() return false end},
            })
            print('went on')
        ]]))
    end)
end)
