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

-- Stands for a call whose mock sleeps for its latency.
local function query(count)
    for _ = 1, count or 1 do
        fiber.sleep(0.005)
    end
end

bug('a lost update behind a mock that sleeps', 'an item is lost', function(is_fixed)
    local row = 0
    local add = guarded(is_fixed, function()
        query()
        local items = row
        query()
        row = items + 1
    end)
    together(add, function() query(6) add() end)
    assert(row == 2, 'an item is lost')
end)

bug('a reply that comes after its timeout', 'waits in channel:put', function(is_fixed)
    local reply = fiber.channel(is_fixed and 1 or 0)
    together(function() query(2) reply:put('done') end, function() reply:get(0.05) end)
end)

bug('a late reply taken for the next one', 'the wrong reply', function(is_fixed)
    local replies = fiber.channel(2)
    fiber.scope(function(scope)
        for id = 1, 2 do
            local own = is_fixed and fiber.channel(1) or replies
            scope:spawn(function() query() own:put(id) end)
            assert((own:get(0.03) or id) == id, 'the wrong reply')
        end
    end)
end)

bug('a lease that ends under its holder', 'two holders', function(is_fixed)
    local holder, expires_at
    local function use(name)
        while holder and fiber.now() < expires_at do
            query(2)
        end
        holder, expires_at = name, fiber.now() + 0.04
        query()
        assert(holder == name or is_fixed, 'two holders')
        holder = holder ~= name and holder or nil
    end
    together(function() use('a') end, function() use('b') end)
end)

bug('a deadline between a debit and its credit', 'money is lost', function(is_fixed)
    local from, to = 1, 0
    local function transfer()
        from = from - 1
        query()
        work()
        to = to + 1
    end
    fiber.with_timeout(0.05, is_fixed and fiber.shield or pcall, transfer)
    assert(from + to == 1, 'money is lost')
end)

bug('a flush by the clock that drops a line', 'a line is dropped', function(is_fixed)
    local buffer, written = {'first'}, 0
    together(function()
        fiber.sleep(0.02)
        local count = #buffer
        buffer = is_fixed and {} or buffer
        query()
        buffer, written = is_fixed and buffer or {}, count
    end, function()
        query()
        table.insert(buffer, 'second')
    end)
    assert(written + #buffer == 2, 'a line is dropped')
end)

bug('a head that was popped and pushed again', 'the stack is corrupt', function(is_fixed)
    local b = {}
    local head, is_taken, version = {next = b}, {}, 0
    local function pop()
        local top, below, seen
        repeat
            top, below, seen = head, head and head.next, version
            work()
        until head == top and (not is_fixed or seen == version)
        assert(not is_taken[top], 'the stack is corrupt')
        head, version, is_taken[top or {}] = below, version + 1, true
        return top
    end
    together(function() pop() work(9) pop() end, after(2, function()
        local first = pop()
        pop()
        if first then
            first.next, head, is_taken[first], version = head, first, nil, version + 1
        end
    end))
end)

bug('a ring of four locks', 'waits in semaphore:acquire', function(is_fixed)
    local locks, tasks = {}, {}
    for seat = 1, 4 do
        local first, second = seat, seat % 4 + 1
        if is_fixed and second < first then
            first, second = second, first
        end
        locks[seat], tasks[seat] = fiber.semaphore(1), after(4 * seat, function()
            locks[first]:with(function() work() locks[second]:with(work) end)
        end)
    end
    together(tasks[1], tasks[2], tasks[3], tasks[4])
end)

bug('a race at the end of a long and crowded run', 'flushed twice', function(is_fixed)
    local is_dirty, flushes = true, 0
    local flush = guarded(is_fixed, function()
        if is_dirty then
            work()
            is_dirty, flushes = false, flushes + 1
        end
    end)
    local function bystander() work(30) end
    together(bystander, bystander, after(20, flush), bystander, after(28, flush), bystander)
    assert(flushes == 1, 'flushed twice')
end)

bug('a stop that select takes before the last job', 'a job is left', function(is_fixed)
    local jobs, stop = fiber.channel(3), fiber.channel()
    together(function()
        repeat until fiber.select({{get = jobs}, {get = stop}, priority = is_fixed}) == 2
    end, function()
        for job = 1, 3 do
            jobs:put(job)
            query()
        end
        stop:close()
    end)
    assert(jobs:is_empty(), 'a job is left')
end)

describe('test.explore', function()
    for _, case in ipairs(BUGS) do
        local function buggy() case.program(false) end

        it(('finds %s, and its seed replays it'):format(case.name), function()
            test.run(buggy)
            local err = helpers.assert_raises(case.symptom, test.explore, buggy)
            helpers.assert_contains(err, ('seed = %d'):format(err.seed))
            helpers.assert_contains(err.schedule, 'classic_bugs_spec.lua:')
            helpers.assert_raises(case.symptom, test.run, buggy, {seed = err.seed})
        end)

        it(('passes the fixed twin of %s'):format(case.name), function()
            test.explore(function() case.program(true) end, {seconds = 0.04})
        end)
    end
end)
