-- What a worker's main fiber does: it gives each task a fiber, and takes the answers to subtasks.
local code = require('fiber.executor.code')
local exclusively = require('fiber.executor.exclusively')
local failures = require('fiber.base.failures')
local fiber = require('fiber')
local jobs = require('fiber.executor.job')
local lowlevel = require('fiber.lowlevel')
local message = require('fiber.executor.message')
local remote_crew = require('fiber.executor.remote_crew')
local tasks = require('fiber.executor.task')
local thread = require('fiber.executor.native')
local threads = require('fiber.executor.threads')

local NOTHING, ANSWER, TASK, END = thread.NOTHING, thread.ANSWER, thread.TASK, thread.END

---@type fiber.ThreadExecutor, fiber.core.PoolEnd
local pool, pool_end

-- A collection begins after this many seconds with no task, or after 20 times what the last took.
local LEAST_IDLE_TIME = 0.1

local function call(dump, ...)
    return code.load(dump)(...)
end

local function call_task(task)
    return message.encode_results(call(pool_end:read_request(task.handle, task.scope)))
end

---@param task fiber.RunningTask|{handle: any}
local function answer(task, ok, outcome, traceback)
    if not ok then
        local is_encoded, encoded = pcall(message.encode_failure, outcome, traceback)
        outcome = is_encoded and encoded or nil
    end
    local was_cancelled = pool_end:answer(task.handle, ok, outcome)
    exclusively(pool, tasks.finish, task)
    if was_cancelled then
        exclusively(pool, function() jobs.cancel_all(task.subtasks) end)
    end
end

local function run(task)
    answer(task, tasks.call(task, call_task, task))
end

local function poll()
    local news, handle = threads.poll(pool, pool._busy == 0)
    if news ~= TASK then
        return news
    end
    local task = {executor = pool, handle = handle, scope = nil, awaited = 0}
    task.scope = lowlevel.cancel_scope(task)
    tasks.begin(pool, task)
    return news, task
end

---The garbage of a task may be a connection, or a large channel, and no other thread can collect
---it. Those take a finalizer, and so more than one cycle.
---@return number idle_time
local function collect_garbage()
    local start = fiber.now()
    remote_crew.forget_ended()
    for _ = 1, collectgarbage and collectgarbage('isrunning') and 3 or 0 do
        collectgarbage()
    end
    return math.max(LEAST_IDLE_TIME, 20 * (fiber.now() - start))
end

local function serve()
    local idle_time, has_garbage = LEAST_IDLE_TIME, false
    repeat
        local news, task = exclusively(pool, poll)
        if news == TASK then
            has_garbage = true
            local has_started, err = pcall(fiber.create, run, task)
            if not has_started then
                answer(task, false, err)
            end
        elseif news == NOTHING then
            if not pool_end:wait(has_garbage and not next(pool._running) and idle_time or nil) then
                idle_time, has_garbage = collect_garbage(), false
            end
        elseif news == ANSWER and pool._busy == 0 then
            -- The task that was waiting for this goes on before another is taken.
            fiber.yield()
        end
    until news == END
end

local function pass_on(err, f, traceback, is_harmless)
    local is_named, name = pcall(f.name, f)
    local is_encoded, encoded = pcall(message.encode_failure, err, traceback,
        'thread/' .. (is_named and name or 'lua'), is_harmless)
    return is_encoded and pool_end:report(encoded)
end

---Runs `init` on a fiber, so that the pool can still be heard to stop.
---@param init string
---@return boolean is_ready
---@return fiber.core.Encoded? failure
local function set_up(init)
    local has_ended, failure
    fiber.create(function()
        local ok, err, traceback = lowlevel.try(call, init)
        has_ended, failure = true, not ok and message.encode_failure(err, traceback) or nil
        pool_end:nudge()
    end)
    while not has_ended and pool_end:poll(false) ~= END do
        pool_end:wait()
    end
    return has_ended and not failure, failure
end

---@param own_end fiber.core.PoolEnd
---@param seed integer
---@param size integer
---@param init string?
---@param is_global boolean?
---@param counts_tasks boolean
---@return fiber.core.Encoded? failure The encoded error of `init`.
return function(own_end, seed, size, init, is_global, counts_tasks)
    pool, pool_end = threads.new(own_end, size, nil, counts_tasks), own_end
    pool._is_own, failures.pass_on = true, pass_on
    -- A thread that cannot have a fiber must find that out before it takes a task.
    fiber.create(function() end)
    math.randomseed(seed)
    if init then
        local is_ready, failure = set_up(init)
        if not is_ready then
            return failure
        end
    end
    local pools = require('fiber.executor.activity').pools
    pools.own, pools.global = pool, is_global and pool or nil
    serve()
    -- If the pool is aborted no answer comes any more, and nothing must wait for one.
    for handle, job in pairs(pool._sent) do
        jobs.cancel(job)
        pool._sent[handle] = nil
        jobs.retire(job)
    end
end
