local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local process = require('spec.support.process')
local test = require('fiber.test')
local tidy = require('spec.support.tidy')

local assert_raises, spawn = helpers.assert_raises, helpers.spawn

-- Runs under the virtual clock. The test gets a function for the milliseconds since it began.
local function timed(fn)
    return function()
        test.run(function()
            local start = fiber.now()
            fn(function(time) return math.floor(((time or fiber.now()) - start) * 1000 + 0.5) end)
        end)
    end
end

for _, kind in ipairs({'channel', 'shared_channel'}) do
    describe('batch of a ' .. kind, function()
        it('takes what is there, up to n, and keeps nil', tidy(function()
            local ch = fiber[kind](8)
            ch:put(1) ch:put(nil) ch:put(false) ch:put(4)
            assert.same({1, nil, false, n = 3}, ch:batch(3, 1000))
            assert.same({4, n = 1}, ch:batch(3))
            ch:put(5)
            ch:close()
            assert.same({5, n = 1}, ch:batch(math.huge, 1000))
            assert.is_nil(ch:batch(3, 1000))
        end))

        it('waits for the first and for the rest, whatever wakes it', tidy(function()
            local ch = fiber[kind]()
            local taker = spawn(ch.batch, ch, 3, 1000)
            for i = 1, 3 do
                fiber.yield()
                taker:wakeup()
                ch:put(i)
            end
            assert.same({true, {1, 2, 3, n = 3}}, {taker:join()})
        end))

        it('returns what it has when its time is up, or it is cancelled', tidy(function()
            local ch = fiber[kind](1)
            ch:put(1)
            assert.same({1, n = 1}, ch:batch(2, 0.001))
            ch:put(2)
            local taker = spawn(function()
                return ch:batch(2, 1000), (pcall(ch.batch, ch, 2))
            end)
            fiber.yield()
            taker:cancel()
            assert.same({true, {2, n = 1}, false}, {taker:join()})
        end))

        it('counts its time from the first message', timed(function(elapsed)
            local ch = fiber[kind](8)
            fiber.new(function()
                for i = 1, 3 do
                    fiber.sleep(0.3)
                    ch:put(i)
                end
            end)
            assert.same({{1, 2, n = 2}, 800}, {ch:batch(8, 0.5), elapsed()})
            assert.same({3, n = 1}, ch:batch(1))
        end))

        it('raises Ctrl-C, and keeps what it had taken for the next call', function()
            assert.equal('false\tkept\n', process.output(([[
                local ch = fiber.%s(1)
                ch:put('kept')
                fiber.new(fiber.io.run, {'sh', '-c', 'kill -INT $PPID'})
                print(pcall(ch.batch, ch, 2, 1000), ch:batch(2)[1])
            ]]):format(kind)))
        end)

        it('takes nothing if an argument is bad', function()
            local ch = fiber[kind](1)
            ch:put(1)
            assert_raises('n must be a whole number of at least 1', ch.batch, ch, 0)
            assert_raises('seconds must be', ch.batch, ch, 2, -1)
            assert_raises("with ':'", ch.batch, 2)
            assert.equal(1, ch:count())
        end)
    end)
end

describe('a ticker', function()
    it('does not drift, and drops what nobody takes', timed(function(elapsed)
        local ticker, times = fiber.ticker(0.1), {}
        for i, pause in ipairs({0.03, 0.07, 1.05, 0, 0}) do
            times[i] = {elapsed(ticker:get()), elapsed()}
            fiber.sleep(pause)
        end
        ticker:close()
        assert.same({{100, 100}, {200, 200}, {300, 300}, {400, 1350}, {1400, 1400}}, times)
    end))

    it('stops at once when it is closed', tidy(function()
        local ticker = fiber.ticker(1000)
        fiber.yield()
        ticker:close()
        assert.same({false, 'closed'}, {ticker:recv()})
        fiber.yield()
    end))

    it('keeps no script alive, and hides no deadlock', function()
        assert.equal('Deadlock\n', process.output([[
            fiber.ticker(0.001)
            print(select(2, pcall(function() fiber.channel():get() end)).type)
            fiber.ticker(1000)
        ]]))
    end)

    it('refuses a bad period', function()
        for _, period in ipairs({0, -1, 0 / 0, math.huge, 'soon'}) do
            assert_raises('seconds must be', fiber.ticker, period)
        end
    end)
end)

describe('a limiter', function()
    it('saves up its burst, and no more', timed(function()
        local limiter = fiber.limiter(10, 2)
        for _ = 1, 2 do
            assert.same({true, true, false, false, true}, {limiter:acquire(0), limiter:acquire(0),
                limiter:acquire(0), limiter:acquire(0.06), limiter:acquire(0.06)})
            fiber.sleep(60)
        end
    end))

    it('serves in order, and spends nothing on those who leave', timed(function(elapsed)
        local limiter, times, waiters = fiber.limiter(10), {}, {}
        for i = 1, 7 do
            waiters[i] = fiber.async(function()
                fiber.new(pcall, fiber.wakeup, fiber.self())
                times[i] = limiter:acquire(i == 5 and 0.15 or nil) and elapsed()
            end)
        end
        fiber.sleep(0.05)
        waiters[2]:cancel()
        waiters[4]:cancel()
        waiters[7]:await()
        assert.same({0, nil, 100, nil, false, 200, 300}, times)
    end))

    it('refuses bad arguments', function()
        assert_raises('per_second must be', fiber.limiter, 0)
        assert_raises('burst must be', fiber.limiter, 1, 0.5)
        assert_raises('timeout must be', fiber.limiter(1).acquire, fiber.limiter(1), -1)
    end)
end)

it('a ticker that is dropped is collected, with its fiber', function()
    local before = helpers.count_fibers()
    fiber.async(function() fiber.ticker(1e-6) fiber.ticker(1000) end):await()
    fiber.sleep(1e-3)
    collectgarbage()
    fiber.yield()
    assert.equal(before, helpers.count_fibers())
end)
