local process = require('spec.support.process')

local function run(source)
    local result = process.run(source, {flags = '-l fiber.tarantool'})
    assert.equal(0, result.status, result.stderr)
    return result
end

describe('fiber.tarantool', function()
    it('is the only way to the names of Tarantool', function()
        assert.equal('false\n', process.output("print((pcall(require, 'compat')))"))
    end)

    it('logs formats, tables and errors to stderr, by level', function()
        assert.equal('1 and nil\n{"key":[1,"a\\n"]}\ntimed out\n100%\nshown\n', run([[
            local log = require('log')
            log.info('%d and %s', 1, nil)
            log.warn({key = {1, 'a\n'}})
            log.error(select(2, fiber.with_timeout(0, fiber.sleep, 1)))
            log.info('100%')
            log.debug('hidden')
            log.level('DEBUG')
            log.debug('shown')
        ]]).stderr)
    end)

    it('formats as Tarantool does, and raises for a format that does not fit', function()
        local result = run([[
            local log = require('log')
            local user = setmetatable({id = 7}, {__tostring = function() return 'User<7>' end})
            log.info('%s: 100%% in %d ms, %5.1f %i', user, 2.5, 2.5, -2.5)
            print(select(2, pcall(log.info, '%s %s', 1)))
        ]])
        assert.equal('User<7>: 100% in 2 ms,   2.5 -2\n', result.stderr)
        assert.matches('do not fit the format "%s %s"', result.stdout, 1, true)
    end)

    it('sets no option of compat if one is wrong', function()
        assert.equal('default\tdefault\n', run([[
            local compat = require('compat')
            pcall(compat, {fiber_channel_close_mode = 'old', fiber_slice_default = 'bad'})
            pcall(compat, {fiber_channel_close_mode = 'bad', fiber_slice_default = 'old'})
            print(compat.fiber_channel_close_mode.current, compat.fiber_slice_default.current)
        ]]).stdout)
    end)

    it('chains and serializes errors', function()
        assert.equal('true\tTimedOut\nfalse\tfalse\n', run([[
            local _, first = fiber.with_timeout(0, fiber.sleep, 1)
            local _, second = fiber.with_timeout(0, fiber.sleep, 1)
            second:set_prev(first)
            print(second.prev == first, second:__serialize().type)
            print((pcall(first.set_prev, first, second)), (pcall(first.set_prev, first, 'text')))
        ]]).stdout)
    end)

    it('has clocks that are not cached', function()
        assert.equal('true\ttrue\ttrue\t3\n', run([[
            local clock = require('clock')
            local cached, start = fiber.clock(), clock.monotonic64()
            repeat until clock.monotonic64() > start
            print(cached == fiber.clock(), clock.monotonic() > cached,
                math.abs(clock.time() - os.time()) < 60, clock.bench(math.max, 2, 3)[2])
        ]]).stdout)
    end)

    it('sets the close mode and the default slice by compat', function()
        assert.equal('old\tnil\nfalse\n', run([[
            local compat = require('compat')
            compat({fiber_channel_close_mode = 'old', fiber_slice_default = 'old'})
            print(fiber.configure().channel_close_mode, fiber.self():info().max_slice)
            print((pcall(function() compat.fiber_slice_default = 'ancient' end)))
        ]]).stdout)
    end)
end)
