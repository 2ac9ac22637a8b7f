-- Costs that depend on the number of fibers. All but `nested` run under tarantool too.
-- usage: INTERPRETER scale.lua WORKLOAD FIBERS    prints CPU nanoseconds per operation
local fiber = require('fiber')

local OPERATIONS = 1e6

local workloads = {}

local function time(operations, fn)
    local start = os.clock()
    fn()
    return (os.clock() - start) / operations * 1e9
end

function workloads.yield(count)
    local rounds, is_running = OPERATIONS / count, true
    for _ = 1, count do
        fiber.create(function()
            while is_running do fiber.yield() end
        end)
    end
    local cost = time(OPERATIONS, function()
        for _ = 1, rounds do fiber.yield() end
    end)
    is_running = false
    return cost
end

-- One operation: a message that goes on to the next fiber of a ring.
function workloads.ring(count)
    local first = fiber.channel()
    local last = first
    for _ = 1, count do
        local from, to = last, fiber.channel()
        fiber.create(function()
            while to:put(from:get()) do end -- luacheck: ignore
        end)
        last = to
    end
    return time(OPERATIONS, function()
        for lap = 1, OPERATIONS / count do
            first:put(lap)
            assert(last:get() == lap)
        end
    end)
end

-- One operation: a fiber that is made, parks with all the others, and ends.
function workloads.burst(count)
    return time(count, function()
        local gate, left = fiber.channel(), count
        local function body()
            gate:get()
            left = left - 1
        end
        for _ = 1, count do fiber.create(body) end
        gate:close()
        while left > 0 do fiber.yield() end
    end)
end

-- One operation: a waiter's wait is ended by `release`, and the waiter runs.
local function per_waiter(count, timeout, release)
    local gate, after, waiters, left = fiber.channel(), fiber.cond(), {}, count
    local deadline = timeout and fiber.clock() + timeout
    local function body()
        pcall(gate.get, gate, deadline and math.max(deadline - fiber.clock(), 0))
        left = left - 1
        -- Ending is not part of the cost. A cancelled fiber can still wait in a join.
        pcall(waiters.keeper.join, waiters.keeper)
    end
    waiters.keeper = fiber.create(after.wait, after)
    waiters.keeper:set_joinable(true)
    for i = 1, count do waiters[i] = fiber.create(body) end
    collectgarbage()
    return time(count, function()
        release(gate, waiters)
        while left > 0 do fiber.sleep(0.01) end
    end)
end

function workloads.cancel(count)
    return per_waiter(count, nil, function(_, waiters)
        for i = 1, count do waiters[i]:cancel() end
    end)
end

function workloads.timeout(count)
    return per_waiter(count, 0.3, function() end)
end

function workloads.close(count)
    return per_waiter(count, nil, function(gate) gate:close() end)
end

-- One operation: a level of a chain of scopes under one deadline is entered, cancelled and left.
function workloads.nested(count)
    local function descend(depth, outermost)
        fiber.scope(function(scope)
            if depth == count then
                outermost:cancel()
            else
                scope:spawn(descend, depth + 1, outermost or scope)
            end
            fiber.sleep(1000)
        end)
    end
    return time(count, function() assert(fiber.with_timeout(1000, descend, 1)) end)
end

print(('%.0f'):format(workloads[arg[1]](assert(tonumber(arg[2])))))
io.stdout:flush()
os.exit(0)
