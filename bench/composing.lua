-- What select and with_timeout cost, as ratios to plain transfers. bench/composing runs it.
local fiber = require('fiber')

local OPERATIONS, ROUNDS = 100000, 15

local function produce(channel, n)
    fiber.create(function()
        for i = 1, n do channel:put(i) end
    end)
end

local function by_get(capacity)
    return function(n)
        local channel, sum = fiber.channel(capacity), 0
        produce(channel, n)
        for _ = 1, n do sum = sum + channel:get() end
        assert(sum == n * (n + 1) / 2)
    end
end

-- The second channel stays silent, as a stop channel does.
local function by_select(capacity)
    return function(n)
        local channel, sum = fiber.channel(capacity), 0
        local cases = {{get = channel}, {get = fiber.channel()}}
        produce(channel, n)
        for _ = 1, n do
            local _, _, value = fiber.select(cases)
            sum = sum + value
        end
        assert(sum == n * (n + 1) / 2)
    end
end

local function round_trip(n)
    local ping, pong = fiber.channel(), fiber.channel()
    fiber.create(function()
        for _ = 1, n do pong:put(ping:get() + 1) end
    end)
    local value = 0
    for _ = 1, n do
        ping:put(value)
        value = pong:get()
    end
    assert(value == n)
end

local function increment(value)
    return value + 1
end

local function under_deadline(seconds)
    return function(n)
        local value = 0
        for _ = 1, n do
            local _, result = fiber.with_timeout(seconds, increment, value)
            value = result
        end
        assert(value == n)
    end
end

local ROWS = {
    {'select of two / get, rendezvous', by_select(0), by_get(0), limit = 2},
    {'select of two / get, 128 slots', by_select(128), by_get(128)},
    {'with_timeout(60) / round trip', under_deadline(60), round_trip, limit = 2},
    {'with_timeout(0.5) / round trip', under_deadline(0.5), round_trip, limit = 2},
}

local function nanoseconds(workload)
    local start = os.clock()
    fiber.run(workload, OPERATIONS)
    return (os.clock() - start) / OPERATIONS * 1e9
end

for _, row in ipairs(ROWS) do
    local own, peer = math.huge, math.huge
    for _ = 1, ROUNDS do
        own, peer = math.min(own, nanoseconds(row[2])), math.min(peer, nanoseconds(row[3]))
    end
    local verdict = row.limit and (own <= row.limit * peer and 'within ' or 'OVER ') .. row.limit
    print(('%-8s %-33s %7.1f %7.1f %6.2f  %s'):format(arg[1], row[1], own, peer, own / peer, verdict or ''))
end
