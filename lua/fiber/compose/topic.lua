-- fiber.topic: each value goes to every subscriber.
local check = require('fiber.base.check')
local fiber = require('fiber')
local vm = require('fiber.base.vm')

local LARGEST_CAPACITY, MOST_CASES = 2147483647, 16

---@class fiber.Topic
---@field package _subscribers fiber.Channel[] It is replaced, and never changed but at its end.
---@field package _when_full table<fiber.Channel, string>
---@field package _pruned_count integer How many there were when those that had left were removed.
---@field package _turn fiber.Semaphore Publishers take turns, so that all see one order.
---@field package _is_closed boolean
local Topic = {}

local metatable = {__index = Topic, __name = 'fiber.topic'}

---@param self fiber.Topic
local function prune(self)
    local open = {}
    for _, channel in ipairs(self._subscribers) do
        open[#open + 1] = not channel:is_closed() and channel or nil
    end
    self._subscribers, self._pruned_count = open, #open
end

---A channel of what is published from now on. Closing it leaves the topic.
---@param capacity integer
---@param when_full? 'wait'|'drop'|'close' The publisher waits; the oldest value goes; or it is
---closed.
---@return fiber.Channel
function Topic:subscribe(capacity, when_full)
    local call = 'topic:subscribe'
    check.self(call, self, metatable, 'topic')
    local choice = when_full == nil and 'wait' or tostring(when_full):lower()
    if choice ~= 'wait' and choice ~= 'drop' and choice ~= 'close' then
        check.fail(call, 'when_full', "'wait', 'drop' or 'close'", when_full)
    end
    local channel = fiber.channel(
        check.count(call, 'capacity', capacity, choice == 'drop' and 1 or 0, LARGEST_CAPACITY))
    if self._is_closed then
        channel:close()
    elseif #self._subscribers > 2 * self._pruned_count then
        prune(self)
    end
    self._when_full[channel] = choice
    vm.append(self._subscribers, channel)
    return channel
end

---Those that have room come first, so that a slow subscriber does not keep the value from them.
---@param self fiber.Topic
---@param value any
local function put_to_all(self, value)
    local full, has_any_left = nil, false
    for _, channel in ipairs(self._subscribers) do
        if not channel:put(value, 0) then
            local choice = channel:is_closed() and 'close' or self._when_full[channel]
            if choice == 'close' then
                channel:close()
                has_any_left = true
            elseif choice == 'drop' then
                channel:get(0)
                channel:put(value, 0)
            else
                full = full or {}
                full[#full + 1] = {put = channel, value = value}
            end
        end
    end
    if has_any_left then
        prune(self)
    end
    return full
end

---@param self fiber.Topic
---@param value any
local function publish(self, value)
    if self._is_closed then
        return false
    end
    local full = put_to_all(self, value)
    while full and #full > 0 do
        local position, is_sent
        if #full > MOST_CASES then
            position, is_sent = #full, full[#full].put:put(value)
        else
            position, is_sent = fiber.select(full)
        end
        if not is_sent and self._is_closed then
            return false
        end
        table.remove(full, position)
    end
    return true
end

---Puts `value` to every subscriber. Returns false if the topic is closed before all have it.
---@param value any
---@return boolean
function Topic:publish(value, ...)
    check.self('topic:publish', self, metatable, 'topic')
    check.no_more('topic:publish', ...)
    return self._turn:with(publish, self, value)
end

---Closes all subscribers' channels, which still give what they hold.
function Topic:close()
    check.self('topic:close', self, metatable, 'topic')
    self._is_closed = true
    for _, channel in ipairs(self._subscribers) do
        channel:close()
    end
    prune(self)
end

metatable.__close = Topic.close

---@return fiber.Topic
return function()
    return setmetatable({
        _subscribers = {}, _when_full = setmetatable({}, {__mode = 'k'}), _pruned_count = 0,
        _turn = fiber.semaphore(1), _is_closed = false,
    }, metatable)
end
