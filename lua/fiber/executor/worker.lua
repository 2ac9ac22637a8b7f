-- What a worker's main fiber does: it gives each task a fiber, and takes the answers to subtasks.
local code = require('fiber.executor.code')
local exclusively = require('fiber.executor.exclusively')
local fiber = require('fiber')
local jobs = require('fiber.executor.job')
local lowlevel = require('fiber.lowlevel')
local message = require('fiber.executor.message')
local tasks = require('fiber.executor.task')
local thread = require('fiber.executor.native')
local threads = require('fiber.executor.threads')

local NOTHING, ANSWER, TASK, END = thread.NOTHING, thread.ANSWER, thread.TASK, thread.END

---@type fiber.ThreadExecutor, fiber.core.PoolEnd
local pool, pool_end

---@type table<lightuserdata, fiber.CancelScope> Those of the running tasks.
local scopes = {}

---@return boolean is_aborted Whether the whole pool is to stop.
local function apply_cancellations()
    local handle = pool_end:take_cancelled()
    while type(handle) ~= 'boolean' do
        scopes[handle]:cancel()
        handle = pool_end:take_cancelled()
    end
    return handle
end

---@type function
local testcancel = fiber.testcancel

---A task that computes never lets the main fiber run, so this is where it hears from other threads.
local function testcancel_in_worker(...)
    if apply_cancellations() and not lowlevel.is_main() then
        fiber.self():cancel()
    end
    return testcancel(...)
end

local function call(dump, ...)
    return code.load(dump)(...)
end

local function call_task(handle)
    return message.encode_results(call(pool_end:read_request(handle)))
end

---@param task fiber.RunningTask
local function answer(task, handle, ok, outcome, traceback)
    if not ok then
        local is_encoded, parcel = pcall(message.encode_failure, outcome, traceback)
        outcome = is_encoded and parcel or nil
    end
    local was_cancelled = pool_end:answer(handle, ok, outcome)
    scopes[handle] = nil
    exclusively(pool, tasks.finish, task)
    if was_cancelled then
        exclusively(pool, function() jobs.cancel_all(task.subtasks) end)
    end
end

local function run(task, handle)
    answer(task, handle, tasks.call(task, call_task, handle))
end

local function poll()
    local news, handle = threads.poll(pool, pool._busy == 0)
    if news ~= TASK then
        return news
    end
    local task = {executor = pool, handle = handle, scope = nil, loans = 0}
    task.scope = lowlevel.cancel_scope(task)
    scopes[handle] = task.scope
    tasks.begin(pool, task)
    return news, task
end

local function serve()
    repeat
        apply_cancellations()
        local news, task = exclusively(pool, poll)
        if news == TASK then
            local has_started, err = pcall(fiber.create, run, task, task.handle)
            if not has_started then
                answer(task, task.handle, false, err)
            end
        elseif news == NOTHING then
            pool_end:wait()
        elseif news == ANSWER and pool._busy == 0 then
            -- The task that was waiting for this goes on before another is taken.
            fiber.yield()
        end
    until news == END
end

---Runs `init` on a fiber, so that the pool can still be heard to stop.
---@param init string
---@return boolean is_ready
---@return fiber.core.Parcel? failure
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
---@return fiber.core.Parcel? failure The encoded error of `init`.
return function(own_end, seed, size, init, is_global)
    pool, pool_end = threads.new(own_end, size), own_end
    pool._is_own, fiber.testcancel = true, testcancel_in_worker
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
end
