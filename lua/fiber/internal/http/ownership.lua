-- Frees the connections of streamed responses that nobody will read any more.
--
-- A response whose only fiber is cut short is stopped at once. A fiber that ends in any other way
-- may have handed it on, as a task of fiber.gather does, and only a collection can tell. So one is
-- made here, and not waited for, if such a response then lies unused.
local fiber = require('fiber')
local lowlevel = require('fiber.lowlevel')

-- Seconds for which a response in doubt may lie unused.
local PATIENCE = 0.05
-- After a collection, the next waits for this many times its duration.
local REST = 20

---A response's use by fibers. Only the response keeps it alive.
---@class fiber.http.Usage
---@field package _exchange fiber.http.Exchange
---@field private _only_fiber? fiber.Fiber Nil once a second one has used the response.
---@field private _calls integer How many are in progress.
---@field private _was_cut_short? boolean Whether the last of them raised a cancellation.
local Usage = {}

local metatable, weak_keys = {__index = Usage}, {__mode = 'k'}

local function new_set()
    return setmetatable({}, weak_keys)
end

-- The usages by fiber, by pool, and since when each has been in doubt.
local by_fiber, by_pool, in_doubt = new_set(), new_set(), new_set()
local collector

local function find_oldest_doubt()
    local oldest
    for usage, since in pairs(in_doubt) do
        if usage._exchange:has_connection() then
            oldest = math.min(since, oldest or since)
        else
            in_doubt[usage] = nil
        end
    end
    return oldest
end

local function settle_doubts()
    for since in find_oldest_doubt do
        local rest = since + PATIENCE - fiber.now()
        if rest <= 0 then
            local started = fiber.now()
            for usage, other in pairs(in_doubt) do
                in_doubt[usage] = other + PATIENCE > started and other or nil
            end
            collectgarbage()
            rest = (fiber.now() - started) * REST
        end
        lowlevel.pause(rest)
    end
end

---@package
function Usage:doubt()
    if self._calls > 0 or not self._exchange:has_connection() then
        return
    end
    in_doubt[self] = in_doubt[self] or fiber.now()
    if not collector or collector:status() == 'dead' then
        collector = fiber.new(settle_doubts)
        collector:set_daemon(true)
    end
end

---@package
function Usage:lose_fiber(f, was_cut_short)
    local is_abandoned = self._only_fiber == f and (was_cut_short or self._was_cut_short)
    if is_abandoned and self._exchange:has_connection() then
        self._exchange.transfer:stop(true)
    end
    self:doubt()
end

---Before a call on the response.
function Usage:enter()
    local f = fiber.self()
    if not by_fiber[f] then
        by_fiber[f] = new_set()
        lowlevel.on_end(function(was_cut_short)
            local usages = by_fiber[f]
            by_fiber[f] = nil
            for usage in pairs(usages) do
                usage:lose_fiber(f, was_cut_short)
            end
        end)
    end
    by_fiber[f][self], in_doubt[self] = true, nil
    self._only_fiber = self._only_fiber == f and f or nil
    self._calls = self._calls + 1
end

---After that call.
---@param was_cut_short boolean
function Usage:leave(was_cut_short)
    self._calls, self._was_cut_short = self._calls - 1, was_cut_short
    if was_cut_short then
        self:doubt()
    end
end

local ownership = {}

---For a response that the running fiber has just opened.
---@param exchange fiber.http.Exchange
---@return fiber.http.Usage
function ownership.new_usage(exchange)
    local pool = exchange.pool
    local self =
        setmetatable({_exchange = exchange, _only_fiber = fiber.self(), _calls = 0}, metatable)
    by_pool[pool] = by_pool[pool] or new_set()
    by_pool[pool][self] = true
    self:enter()
    self:leave(false)
    return self
end

---A new request would wait for good if dropped responses had all the connections of its pool.
---@param pool fiber.http.Pool
---@param connection_limit integer 0 for none.
function ownership.note_request(pool, connection_limit)
    local usages = connection_limit > 0 and by_pool[pool]
    if usages then
        local count = 0
        for usage in pairs(usages) do
            usages[usage] = usage._exchange:has_connection() or nil
            count = count + (usages[usage] and 1 or 0)
        end
        for usage in pairs(count >= connection_limit and usages or {}) do
            usage:doubt()
        end
    end
end

return ownership
