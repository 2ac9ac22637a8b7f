-- Each program has a bug that the usual order hides, unless it is given `is_fixed`.
local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local test = require('fiber.test')

local function together(...)
    local tasks = {...}
    fiber.scope(function(scope)
        for _, task in ipairs(tasks) do
            scope:spawn(task)
        end
    end)
end

-- Stands for a call that waits, such as a query.
local function work(steps)
    for _ = 1, steps or 1 do
        fiber.yield()
    end
end

local function after(steps, fn)
    return function()
        work(steps)
        fn()
    end
end

local function guarded(is_fixed, fn)
    local mutex = fiber.semaphore(1)
    return is_fixed and function() return mutex:with(fn) end or fn
end

local BUGS = {}

local function bug(name, symptom, program)
    BUGS[#BUGS + 1] = {name = name, symptom = symptom, program = program}
end

bug('a lost update', 'one deposit is lost', function(is_fixed)
    local balance = 0
    local deposit = guarded(is_fixed, function()
        local seen = balance
        work()
        balance = seen + 1
    end)
    together(deposit, after(3, deposit))
    assert(balance == 2, 'one deposit is lost')
end)

bug('a lost wake-up', 'waits in cond:wait', function(is_fixed)
    local cond, is_ready = fiber.cond(), false
    together(function()
        if not is_ready then
            work()
            if not (is_fixed and is_ready) then
                cond:wait()
            end
        end
    end, after(3, function()
        is_ready = true
        cond:signal()
    end))
end)

bug('a lock-order deadlock', 'waits in semaphore:acquire', function(is_fixed)
    local a, b = fiber.semaphore(1), fiber.semaphore(1)
    local function transfer(from, to)
        return function()
            from:with(function()
                work()
                to:with(work)
            end)
        end
    end
    together(transfer(a, b), after(4, is_fixed and transfer(a, b) or transfer(b, a)))
end)

bug('a permit leaked on cancel', 'the permit is gone', function(is_fixed)
    local permits = fiber.semaphore(1)
    local user = fiber.async(function()
        if is_fixed then
            return permits:with(work)
        end
        permits:acquire()
        work()
        permits:release()
    end)
    work(4)
    user:cancel()
    user:await()
    assert(permits:acquire(0), 'the permit is gone')
end)

bug('a double initialisation', 'connected twice', function(is_fixed)
    local connection, count = nil, 0
    local connect = guarded(is_fixed, function()
        if not connection then
            work()
            connection, count = {}, count + 1
        end
    end)
    together(connect, after(3, connect))
    assert(count == 1, 'connected twice')
end)

bug('an `if` where a `while` belongs', 'woke to an empty queue', function(is_fixed)
    local queue, cond = {}, fiber.cond()
    local function take()
        while #queue == 0 do
            cond:wait()
            if not is_fixed then
                break
            end
        end
        assert(table.remove(queue), 'woke to an empty queue')
    end
    local function give()
        queue[#queue + 1] = true
        cond:signal()
    end
    together(take, after(1, give), after(4, take), after(8, give))
end)

bug('a close before the last put', 'a message is lost', function(is_fixed)
    local ch = fiber.channel(2)
    local function produce() ch:put(true) end
    together(produce, after(2, produce), after(5, function()
        if not is_fixed then
            ch:close()
        end
    end))
    ch:close()
    assert(ch:count() == 2, 'a message is lost')
end)

bug('a use before the set-up', 'not set up', function(is_fixed)
    local config
    local loader = fiber.async(after(1, function() config = {} end))
    together(after(4, function()
        if is_fixed then
            loader:await()
        end
        assert(config, 'not set up')
    end))
end)

bug('a stale value in a cache', 'the cache is stale', function(is_fixed)
    local stored, cached = 'old', nil
    together(function()
        local value = stored
        work()
        if not is_fixed or value == stored then
            cached = value
        end
    end, after(3, function() stored, cached = 'new', nil end))
    assert(cached ~= 'old', 'the cache is stale')
end)

bug('a sender left behind by select', 'waits in channel:put', function(is_fixed)
    local result, stop = fiber.channel(is_fixed and 1 or 0), fiber.channel(1)
    fiber.new(after(1, function() result:put(true) end))
    fiber.new(after(4, function() stop:put(true) end))
    fiber.select({{get = result}, {get = stop}})
end)

describe('test.explore', function()
    for _, case in ipairs(BUGS) do
        local function buggy() case.program(false) end

        it(('finds %s, and its seed replays it'):format(case.name), function()
            test.run(buggy)
            local err = helpers.assert_raises(case.symptom, test.explore, buggy)
            helpers.assert_contains(err, ('seed = %d'):format(err.seed))
            helpers.assert_raises(case.symptom, test.run, buggy, {seed = err.seed})
        end)

        it(('passes the fixed twin of %s'):format(case.name), function()
            local runs = 0
            test.explore(function()
                case.program(true)
                runs = runs + 1
            end)
            assert.equal(100, runs)
        end)
    end
end)
