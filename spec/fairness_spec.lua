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
