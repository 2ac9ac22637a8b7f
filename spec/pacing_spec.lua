local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local process = require('spec.support.process')
local tidy = require('spec.support.tidy')

local assert_raises, spawn = helpers.assert_raises, helpers.spawn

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
    it('ticks at whole periods from its start, and drops what nobody takes', function()
        fiber.test.run(function()
            local ticker = fiber.ticker(0.002)
            local first = ticker:get()
            fiber.sleep(0.021)
            ticker:get()
            local later = ticker:get()
            assert.near(0.022, later - first, 1e-6)
            assert.near(later, fiber.now(), 1e-6)
        end)
    end)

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
    it('gives its burst at once, and no more', function()
        local limiter = fiber.limiter(0.001, 2)
        assert.same({true, true, false, false},
            {limiter:acquire(0), limiter:acquire(0), limiter:acquire(0), limiter:acquire(0.001)})
    end)

    it('serves in order and never early, whatever wakes the waiters', tidy(function()
        local start, limiter, order, waiters = fiber.now(), fiber.limiter(500), {}, {}
        for i = 1, 6 do
            waiters[i] = spawn(function()
                limiter:acquire()
                order[#order + 1] = i
                return fiber.now() - start >= (i - 1) / 500
            end)
        end
        fiber.yield()
        for _, waiter in ipairs(waiters) do
            waiter:wakeup()
            assert.same({true, true}, {waiter:join()})
        end
        assert.same({1, 2, 3, 4, 5, 6}, order)
    end))

    it('refuses bad arguments', function()
        assert_raises('per_second must be', fiber.limiter, 0)
        assert_raises('burst must be', fiber.limiter, 1, 0.5)
        assert_raises('timeout must be', fiber.limiter(1).acquire, fiber.limiter(1), -1)
    end)
end)
