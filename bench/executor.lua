-- usage: executor.lua LABEL    prints the rows of bench/executor for one VM
local fiber = require('fiber')
local has_luv, uv = pcall(require, 'luv')

local function time(fn)
    local start = fiber.now()
    fn()
    return fiber.now() - start
end

-- Sorted times of each of two workloads, which take turns so that both meet the same machine.
local function compare(rounds, first, second)
    local firsts, seconds = {}, {}
    first()
    second()
    for round = 1, rounds do
        firsts[round], seconds[round] = time(first), time(second)
    end
    table.sort(firsts)
    table.sort(seconds)
    return firsts, seconds
end

local function show(workload, unit, measured, against, ratio, target)
    print(('%-8s %-32s %9.1f %s %9.1f %s %7.2f  %s')
        :format(arg[1], workload, measured, unit, against, unit, ratio, target))
end

local function count_primes(below)
    local count = 0
    for number = 2, below - 1 do
        local divisor = 2
        while divisor * divisor <= number and number % divisor ~= 0 do
            divisor = divisor + 1
        end
        count = count + (divisor * divisor > number and 1 or 0)
    end
    return count
end

local function measure_map()
    -- LuaJIT is some eight times as fast here.
    local items = {}
    for i = 1, jit and 128 or 24 do
        items[i] = 20000
    end
    local function map_on(size)
        local pool = fiber.executor.threads({size = size})
        return function() assert(pool:map(items, count_primes)[#items] == 2262) end
    end
    local two, one = compare(7, map_on(2), map_on(1))
    show('CPU-bound map, 2 threads : 1', 'ms', two[1] * 1e3, one[1] * 1e3, one[1] / two[1],
        'speed-up of 1.8 or more')
end

local function measure_round_trip()
    local TRIPS, ROUNDS = 500, 41
    -- As many threads as libuv has.
    local pool = fiber.executor.threads({size = 4})
    local function empty() end

    local function ours()
        for _ = 1, TRIPS do
            assert(pool:submit(empty):await())
        end
    end

    local left, work
    work = uv.new_work(empty, function()
        left = left - 1
        if left > 0 then
            work:queue()
        end
    end)
    local function theirs()
        left = TRIPS
        work:queue()
        uv.run()
        assert(left == 0)
    end

    -- The median, as the best round is the one whose two threads happened to share a core.
    local own, luv = compare(ROUNDS, ours, theirs)
    local median = (ROUNDS + 1) / 2
    show('empty round trip : luv new_work', 'us', own[median] / TRIPS * 1e6, luv[median] / TRIPS * 1e6,
        own[median] / luv[median], 'cost of 0.6 or less')
end

local function measure_depth()
    local TASKS, DEPTH = 2000, 100
    local pool = fiber.executor.inline()
    local function submit_under(depth)
        if depth > 0 then
            return fiber.gather({function() submit_under(depth - 1) end})
        end
        for _ = 1, TASKS do
            pool:submit(fiber.executor.current)
        end
    end
    local deep, shallow = compare(5, function() submit_under(DEPTH) end,
        function() submit_under(1) end)
    show('submit under 100 scopes : 1', 'us', deep[1] / TASKS * 1e6, shallow[1] / TASKS * 1e6,
        deep[1] / shallow[1], 'cost of 1.5 or less')
end

measure_map()
measure_depth()
if has_luv then
    measure_round_trip()
end
