-- A task as its submitter sees it: a job. It is settled when it has an outcome, and retired when
-- its executor is rid of it. Cancelling settles it at once, so those may come in either order.
local errors = require('fiber.base.errors')
local exclusively = require('fiber.executor.exclusively')
local lowlevel = require('fiber.lowlevel')
local tasks = require('fiber.executor.task')

---@class fiber.Job: fiber.RunningTask
---@field request any What the executor's `prepare` made.
---@field deliver fun(job: fiber.Job, ok: boolean, ...: any) Gets the outcome.
---@field number integer Rises with each job.
---@field is_daemon boolean Whether it must not keep the process alive.
---@field is_settled boolean
---@field is_accounted_for? boolean Whether its error needs no report.
---@field marks? integer Of its exchanges.
---@field future? fiber.Future
---@field on_retired? fun(job: fiber.Job)
---@field on_late_failure? fun(job: fiber.Job, ok: false, ...: any) For one that follows a cancel.
---@field is_subtask? boolean
---@field is_of_map? boolean If so, a close does not refuse it.
---@field parent? fiber.RunningTask Nil if a worker's fiber forks it outside any task.
---@field waiters? table The tasks that wait for it, as a list and as a set.
---@field has_ticket? boolean Whether it counts towards the `queue` bound.
---@field handle? any How its executor finds it, for as long as that can cancel it.
---@field worker? fiber.Fiber The one of a `fibers` pool that runs it.

local jobs = {}

local last_number = 0

---@param executor fiber.Executor
---@param request any
---@param deliver fun(job: fiber.Job, ok: boolean, ...: any)
---@return fiber.Job
function jobs.new(executor, request, deliver)
    last_number = last_number + 1
    -- With room for the usual fields, so that the table need not grow.
    return {
        executor = executor, request = request, deliver = deliver, number = last_number,
        is_daemon = lowlevel.is_daemon(), is_settled = false, future = nil, handle = nil,
    }
end

---@param job fiber.Job
function jobs.retire(job)
    local tickets = job.executor._tickets
    if tickets and job.has_ticket and not tickets:is_closed() then
        tickets:get()
    end
    job.handle, job.request = nil, nil
    if job.on_retired then
        job.on_retired(job)
    end
end

---@param job fiber.Job
---@param ok boolean
---@param ... any The results, or the error and its traceback.
function jobs.settle(job, ok, ...)
    if not job.is_settled then
        job.is_settled = true
        job.deliver(job, ok, ...)
        if job.is_subtask then
            exclusively(job.executor, tasks.release, job)
        end
    elseif job.on_late_failure and not ok then
        job.on_late_failure(job, ok, ...)
    elseif not ok and not lowlevel.is_cancellation((...)) then
        -- Its own future has said "cancelled". One that nobody has takes this to `on_error`.
        local err, traceback = ...
        lowlevel.reject(lowlevel.future(), err, traceback, false)
    end
end

---@param executor fiber.Executor
---@param job fiber.Job
local function accept(executor, job)
    if executor._is_closed and not (job.is_subtask or job.is_of_map) then
        jobs.settle(job, false, errors.new('IllegalParams', 'executor: the executor is closed'))
        return jobs.retire(job)
    elseif job.parent then
        job.parent.subtasks = job.parent.subtasks or {}
        job.parent.subtasks[job] = job
    end
    executor._kind.accept(executor, job)
end

---Hands a job to its executor once that has room, and raises if it is closed. Neither holds back a
---subtask: it is part of work that was accepted, which could otherwise never end.
---@param call string
---@param job fiber.Job
function jobs.submit(call, job)
    local executor = job.executor
    local parent = tasks.find(executor)
    if parent or executor._is_own then
        job.is_subtask, job.parent = true, parent
    else
        if executor._tickets and not executor._is_closed then
            job.has_ticket = executor._tickets:put(true)
        end
        if executor._is_closed and not job.is_of_map then
            errors.misuse('%s: the executor is closed', call)
        elseif job.is_settled then
            return exclusively(executor, function() jobs.retire(job) end)
        end
    end
    exclusively(executor, accept, job)
    if executor._kind.run_in_caller then
        executor._kind.run_in_caller(executor, job)
    end
end

---@param executor fiber.Executor
---@param job fiber.Job
---@param waiter fiber.RunningTask?
local function make_room(executor, job, waiter)
    if job.handle and not job.is_settled then
        tasks.step_aside(job, waiter)
        executor._kind.hasten(executor, job)
    end
end

---Makes room for a subtask that the running fiber is about to wait for.
---@param job fiber.Job
function jobs.hasten(job)
    if job.is_subtask and not job.is_settled then
        exclusively(job.executor, make_room, job, tasks.find(job.executor))
    end
end

---@param executor fiber.Executor
---@param job fiber.Job
local function withdraw(executor, job)
    if job.handle then
        executor._kind.cancel(executor, job)
    end
end

---@param job fiber.Job
function jobs.cancel(job)
    if not job.is_settled then
        job.is_accounted_for = true
        jobs.settle(job, false, errors.cancelled())
        exclusively(job.executor, withdraw, job)
    end
end

---The newest go first, or a thread that is freed would start one that is still queued.
---@param among? table<any, fiber.Job>
function jobs.cancel_all(among)
    -- In a finalizer, a compiled pairs() loop can spin for ever on LuaJIT.
    local list, key, job = {}, next(among or {})
    while job do
        list[#list + 1], key, job = job, next(among --[[@as table]], key)
    end
    table.sort(list, function(a, b) return a.number > b.number end)
    for _, listed in ipairs(list) do
        jobs.cancel(listed)
    end
end

return jobs
