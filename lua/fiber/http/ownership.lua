-- Frees the connections of streamed responses that nobody will read any more.
--
-- A response whose only fiber is cut short is stopped at once. A fiber that ends in any other way
-- may have handed it on, as a task of fiber.gather does, and only a collection can tell. So one is
-- made here, and not waited for, if such a response then lies unused.
local fiber = require('fiber')
local lowlevel = require('fiber.lowlevel')

local ENDED = require('fiber.http.plan').ENDED
-- Seconds for which a response in doubt may lie unused.
local PATIENCE = 0.05
-- After a collection, the next waits for this many times its duration.
local REST = 20

---@class fiber.http.Exchange
---@field only_fiber? fiber.Fiber Nil once a second one has used the streamed response.
---@field calls integer How many are in progress on it.
---@field was_cut_short? boolean Whether the last of them raised a cancellation.

local ownership = {}

local weak_keys = {__mode = 'k'}

local function new_set()
    return setmetatable({}, weak_keys)
end

-- The exchanges of streamed responses: by fiber, by driver, and since when each has been in doubt.
local by_fiber, by_driver, in_doubt = new_set(), new_set(), new_set()
local collector

---Takes out those that have given up their connections, and returns the count of the rest.
local function prune(exchanges)
    local count = 0
    for exchange, value in pairs(exchanges) do
        exchanges[exchange] = exchange.transfer:progress() ~= ENDED and value or nil
        count = count + (exchanges[exchange] and 1 or 0)
    end
    return count
end

local function take_overdue()
    local now, has_any = fiber.now(), false
    for exchange, since in pairs(in_doubt) do
        if now - since >= PATIENCE then
            in_doubt[exchange], has_any = nil, true
        end
    end
    return has_any
end

local function settle_doubts()
    while prune(in_doubt) > 0 do
        local started = fiber.now()
        if take_overdue() then
            collectgarbage()
        end
        lowlevel.pause(math.max(PATIENCE, (fiber.now() - started) * REST))
    end
end

local function doubt(exchange)
    if exchange.calls > 0 or exchange.transfer:progress() == ENDED then
        return
    end
    in_doubt[exchange] = in_doubt[exchange] or fiber.now()
    if not collector or collector:status() == 'dead' then
        collector = fiber.new(settle_doubts)
        collector:set_daemon(true)
    end
end

local function on_fiber_end(was_cut_short)
    local f = fiber.self()
    for exchange in pairs(by_fiber[f]) do
        if exchange.only_fiber == f and (was_cut_short or exchange.was_cut_short) then
            exchange.transfer:stop('the response ended as its fiber was cancelled or failed')
        end
        doubt(exchange)
    end
    by_fiber[f] = nil
end

local function note_use(exchange)
    local f = fiber.self()
    if not by_fiber[f] then
        by_fiber[f] = new_set()
        lowlevel.on_end(on_fiber_end)
    end
    by_fiber[f][exchange], in_doubt[exchange] = true, nil
    exchange.only_fiber = exchange.only_fiber == f and f or nil
end

---For a response that the running fiber has just opened.
---@param exchange fiber.http.Exchange
function ownership.begin(exchange)
    exchange.only_fiber, exchange.calls = fiber.self(), 0
    by_driver[exchange.driver] = by_driver[exchange.driver] or new_set()
    by_driver[exchange.driver][exchange] = true
    note_use(exchange)
end

---As `exchange:await`, for a call that the user makes on the response.
---@param exchange fiber.http.Exchange
---@return any
---@return fiber.http.Error?
function ownership.await(exchange, deadline, step, subject, argument)
    note_use(exchange)
    -- Most calls need not wait. A step that fails gives the same error when it is asked again.
    local at_hand = step(subject, argument)
    if at_hand then
        exchange.was_cut_short = false
        return at_hand
    end
    exchange.calls = exchange.calls + 1
    local ok, result, detail =
        lowlevel.try(exchange.await, exchange, deadline, step, subject, argument)
    exchange.calls = exchange.calls - 1
    exchange.was_cut_short = not ok and lowlevel.is_cancellation(result)
    if exchange.was_cut_short then
        doubt(exchange)
    end
    return exchange:conclude(ok, result, detail)
end

---A new request would wait for good if dropped responses had all the connections of its driver.
---@param driver fiber.curl.Driver
---@param connection_limit integer 0 for none.
function ownership.note_request(driver, connection_limit)
    local exchanges = connection_limit > 0 and by_driver[driver]
    if exchanges and prune(exchanges) >= connection_limit then
        for exchange in pairs(exchanges) do
            doubt(exchange)
        end
    end
end

return ownership
