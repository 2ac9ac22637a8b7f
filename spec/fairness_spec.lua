local fiber = require('fiber')

describe('a deadline', function()
    local closed, open, idle = fiber.channel(), fiber.channel(), fiber.promise()
    closed:close()
    for name, poll in pairs({
        select = function() fiber.select({{get = closed}, {get = open}}) end,
        get = function() open:get(0) end,
        put = function() closed:put(1) end,
        await = function() idle:await(0) end,
    }) do
        it('ends a loop of ' .. name .. ' that never waits', function()
            local _, err = fiber.with_timeout(0.001, function()
                while true do poll() end
            end)
            assert.equal('TimedOut', err.type)
        end)
    end
end)

describe('a timer', function()
    it('fires within a few long turns of two fibers that wake each other', function()
        local ch, turns = fiber.channel(), 0
        local function hog()
            turns = turns + 1
            local start = fiber.now()
            repeat until fiber.now() - start > 0.015
        end
        fiber.new(function() while ch:put(1) do hog() end end)
        fiber.new(function() while ch:get() do hog() end end)
        fiber.sleep(1e-6)
        ch:close()
        fiber.run()
        assert.is_true(turns < 20)
    end)
end)

describe('a consumer whose channel is always ready', function()
    for name, take in pairs({
        each = function(ch) return ch:each()(ch, 0) end,
        recv = function(ch) return ch:recv() end,
        batch = function(ch) return ch:batch(1) end,
        select = function(ch) return fiber.select({{get = ch}, {get = fiber.channel()}}) end,
    }) do
        it('meets its deadline in ' .. name .. ', and loses nothing', function()
            local ch, taken = fiber.channel(1), 0
            assert.is_false((fiber.with_timeout(0.001, function()
                repeat
                    ch:put(true)
                    take(ch)
                    taken = taken + 1
                until taken == 1e9
            end)))
            assert.equal(1, ch:count())
        end)
    end
end)
