-- A task as its submitter sees it: accepted, settled when it has an outcome, and retired when its
-- executor is rid of it. Cancelling settles it at once, so those two may come in either order.
local core = require('fiber.core')
local errors = require('fiber.internal.errors')
local family = require('fiber.internal.executor.family')
local future = require('fiber.internal.future')

local thread = core.thread

---@class fiber.Job: fiber.RunningTask
---@field deliver fun(job: fiber.Job, ok: boolean, ...: any) Gets the outcome, once.
---@field request any What the executor's `prepare` made.
---@field number integer Rises with each job.
---@field future? fiber.Future
---@field position? integer In the list of a `map`.
---@field is_subtask? boolean
---@field parent? fiber.RunningTask
---@field lenders? table<fiber.RunningTask, true> Those that wait for it.
---@field slot? integer Where it waits in the line of a `fibers` pool.
---@field worker? fiber.Fiber The one of a `fibers` pool that runs it.
---@field has_ticket? boolean Whether it counts towards the `queue` bound.
---@field is_daemon? boolean Whether it must not keep the process alive.
---@field is_settled? boolean
---@field is_accounted_for? boolean Whether its error needs no report.
---@field handle? any What its executor needs to cancel it.

local jobs = {}

local last_number = 0

---@param executor fiber.Executor
---@param request any
---@param deliver fun(job: fiber.Job, ok: boolean, ...: any)
---@param position integer?
---@return fiber.Job
function jobs.new(executor, request, deliver, position)
    last_number = last_number + 1
    -- With room for the usual fields, so that the table need not grow.
    return {
        executor = executor, request = request, deliver = deliver, future = nil,
        position = position, handle = nil, is_daemon = thread.is_daemon(), is_settled = false,
        number = last_number,
    }
end

---Waits until the executor has room, and raises if it is closed. Subtasks skip this: they are part
---of work that was accepted, which could otherwise never end.
---@param call string
---@param job fiber.Job
local function admit(call, job)
    local executor = job.executor
    local tickets = executor._tickets
    if tickets and not executor._is_closed then
        job.has_ticket = tickets:put(true)
    end
    if executor._is_closed then
        errors.misuse('%s: the executor is closed', call)
    end
end

---@param job fiber.Job
function jobs.retire(job)
    local tickets = job.has_ticket and job.executor._tickets
    if tickets and not tickets:is_closed() then
        job.has_ticket = false
        tickets:get()
    end
end

---@param job fiber.Job
---@param ok boolean
---@param ... any The results, or the error and its traceback.
function jobs.settle(job, ok, ...)
    if not job.is_settled then
        job.is_settled = true
        if job.is_subtask then
            family.release(job)
        end
        job.deliver(job, ok, ...)
    elseif job.future and not ok and not core.is_cancellation((...)) then
        -- Its own future has said "cancelled". One that nobody has takes this to `on_error`.
        local err, traceback = ...
        future.reject(future.new(), err, traceback, false)
    end
end

---Hands a job to its executor, unless it is cancelled while it waits for room.
---@param call string
---@param job fiber.Job
function jobs.start(call, job)
    local executor = job.executor
    local is_subtask, parent = executor._kind.is_inside(executor)
    if is_subtask then
        family.fork(job, parent)
    elseif executor._tickets or executor._is_closed then
        admit(call, job)
    end
    if job.is_settled then
        return jobs.retire(job)
    end
    return executor._kind.start(executor, job)
end

---Makes room for a subtask that the running fiber is about to wait for.
---@param job fiber.Job
function jobs.hasten(job)
    if job.is_subtask and not job.is_settled then
        family.lend(job)
        job.executor._kind.hasten(job.executor, job)
    end
end

---@param job fiber.Job
function jobs.cancel(job)
    if job.is_settled then
        return
    end
    job.is_accounted_for = true
    jobs.settle(job, false, errors.cancelled())
    if job.handle then
        job.executor._kind.cancel(job.executor, job)
    end
end

---The newest go first, or a thread that is freed would start one that is still queued.
---@param set? table<fiber.Job, true>
function jobs.cancel_all(set)
    local list = {}
    for job in pairs(set or {}) do
        list[#list + 1] = job
    end
    table.sort(list, function(a, b) return a.number > b.number end)
    for _, job in ipairs(list) do
        jobs.cancel(job)
    end
end

return jobs
