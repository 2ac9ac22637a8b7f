-- Daemons, and fibers that are abandoned.
local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local lowlevel = require('fiber.lowlevel')
local process = require('spec.support.process')

describe("a scope's child", function()
    it('is a daemon for as long as its parent is, unless it has chosen', function()
        local children = {}
        local parent = fiber.create(fiber.scope, function(scope)
            for i = 1, 2 do
                scope:spawn(fiber.scope, function(inner)
                    inner:spawn(function()
                        children[i] = fiber.self()
                        fiber.sleep(1000)
                    end)
                end)
            end
        end)
        fiber.yield()
        children[2]:set_daemon(false)
        local function daemons()
            return {lowlevel.is_daemon(children[1]), lowlevel.is_daemon(children[2])}
        end
        parent:set_daemon(true)
        assert.same({true, false}, daemons())
        parent:set_daemon(false)
        assert.same({false, false}, daemons())
        parent:set_daemon(true)
        children[2]:set_daemon(true)
        fiber.run()
        assert.equal('dead', parent:status())
    end)
end)

describe('an abandoned fiber', function()
    for name, refusal in pairs({
        ['swallows its cancellation'] = 'while true do pcall(fiber.sleep, 1000) end',
        ['waits for ever in a shield'] = 'fiber.shield(function() fiber.cond():wait() end)',
        ['does so in a coroutine'] =
            'coroutine.wrap(function() while true do pcall(fiber.yield) end end)()',
    }) do
        it('that ' .. name .. ' is named, runs no further, and holds nothing', function()
            local result = process.run(([[
                local mutex, weak = fiber.semaphore(1), setmetatable({}, {__mode = 'v'})
                fiber.create(function()
                    fiber.name('stubborn')
                    local value = {}
                    weak[1] = value
                    pcall(mutex.with, mutex, fiber.scope, function() %s end)
                    print('went on', value)
                end):set_daemon(true)
                fiber.run()
                collectgarbage()
                print(mutex:acquire(0), weak[1], debug.gethook())
            ]]):format(refusal))
            assert.matches('^true\tnil\tnil', result.stdout)
            assert.matches("^fiber %d+ 'stubborn' is abandoned[^\n]*:6\n$", result.stderr)
        end)
    end
end)

describe('the end of the script', function()
    if process.is_luajit then
        it('names unfinished fibers if its watch was displaced', function()
            local result = process.run('fiber.new(print) STOP()',
                {flags = [[-e "STOP = require('jit.profile').stop"]]})
            helpers.assert_contains(result.stderr, '1 unfinished fiber')
        end)
    end
end)
