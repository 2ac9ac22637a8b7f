local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local test = require('fiber.test')
local virtual = require('spec.support.virtual')

local function drain(channel)
    local list = {}
    for i, item in channel:each() do
        list[i] = item
    end
    return list
end

describe('fiber.topic', function()
    it('drops the oldest, closes or waits when a subscriber is full', virtual(function()
        local topic = fiber.topic()
        local dropping, closing = topic:subscribe(2, 'drop'), topic:subscribe(2, 'close')
        local waiting, roomy = topic:subscribe(2), topic:subscribe(9)
        assert.is_true(topic:publish(1) and topic:publish(2))
        local third = fiber.async(topic.publish, topic, 3)
        fiber.sleep(1)
        assert.same({false, 3}, {third:is_done(), roomy:count()})
        waiting:close()
        assert.same({true, true}, {third:await()})
        topic:close()
        assert.same({{2, 3}, {1, 2}}, {drain(dropping), drain(closing)})
        assert.same({false, true}, {topic:publish(4), topic:subscribe(1):is_closed()})
    end))

    it('gives all subscribers one order', function()
        test.explore(function()
            local topic = fiber.topic()
            local first, second = topic:subscribe(0), topic:subscribe(1)
            local lists = fiber.gather({
                function() return drain(first) end,
                function() return drain(second) end,
                function()
                    fiber.gather({
                        function() return topic:publish('a') and topic:publish('b') end,
                        function() return topic:publish('c') end,
                    })
                    topic:close()
                end,
            })
            assert.same({3, lists[1]}, {#lists[1], lists[2]})
        end, {runs = 100})
    end)

    it('tells a publisher that waits of its close', function()
        local topic = fiber.topic()
        topic:subscribe(0)
        fiber.new(topic.close, topic)
        assert.is_false(topic:publish(1))
    end)

    it('names a bad argument', function()
        local topic = fiber.topic()
        helpers.assert_raises('too many arguments', topic.publish, topic, 'value', 2)
        helpers.assert_raises('when_full must be', topic.subscribe, topic, 1, 'skip')
        helpers.assert_raises('capacity must be', topic.subscribe, topic, 0, 'drop')
    end)
end)
