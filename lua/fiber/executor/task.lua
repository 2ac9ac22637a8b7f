-- The tasks that run in this Lua state, and their places.
--
-- A task is a cancel scope, so the children of its own scopes are in it too. It holds one of its
-- executor's places, but gives it up from when it waits for a subtask until that has an outcome. So
-- the subtask has somewhere to run, and mere forking adds no place.
local lowlevel = require('fiber.lowlevel')

---@class fiber.RunningTask
---@field executor fiber.Executor
---@field scope? fiber.CancelScope
---@field outer? fiber.RunningTask The one that it runs within, as an inline task may.
---@field awaited? integer The unfinished subtasks that have its place, and 1 more once it has
---ended.
---@field subtasks? table<fiber.Job, fiber.Job> Those that have no outcome yet.

local tasks = {}

---@type fun(): fiber.RunningTask? The innermost task that the caller is in.
tasks.current = lowlevel.current_label

---The task of `executor` that the caller is in. A finalizer is in none, whichever it interrupts.
---@param executor fiber.Executor
---@return fiber.RunningTask?
function tasks.find(executor)
    local task = tasks.current()
    while task and task.executor ~= executor do
        task = task.outer
    end
    return task and lowlevel.can_wait() and task or nil
end

---@param task fiber.RunningTask
local function count_awaited(task, change)
    local had_place = task.awaited == 0
    task.awaited = task.awaited + change
    task.executor._busy = task.executor._busy + (had_place and -1 or task.awaited == 0 and 1 or 0)
end

---Gives a task a place.
---@param executor fiber.Executor
---@param task fiber.RunningTask
function tasks.begin(executor, task)
    task.awaited, executor._running[task], executor._busy = 0, true, executor._busy + 1
end

---@param executor fiber.Executor
---@param task fiber.RunningTask
function tasks.finish(executor, task)
    executor._running[task] = nil
    count_awaited(task, 1)
end

local function merge_outcomes(has_returned, ...)
    if has_returned then
        return ...
    end
    return false, ...
end

---@param task fiber.RunningTask
---@param fn function
---@return boolean ok
---@return any ... The results, or the error and its traceback.
function tasks.call(task, fn, ...)
    task.outer = tasks.current()
    return merge_outcomes(lowlevel.try(task.scope.run, task.scope, fn, ...))
end

---@param job fiber.Job
---@param task fiber.RunningTask
local function step_aside(job, task)
    local waiters = job.waiters or {}
    if not waiters[task] then
        job.waiters, waiters[task], waiters[#waiters + 1] = waiters, true, task
        count_awaited(task, 1)
    end
end

---For a subtask that the running fiber waits for. If that is in no task, and is not the main fiber,
---it may be waiting on behalf of the parent; or of any task, if there is no parent.
---@param job fiber.Job
---@param waiter fiber.RunningTask?
function tasks.step_aside(job, waiter)
    if waiter or lowlevel.is_main() then
        return waiter and step_aside(job, waiter)
    elseif job.parent then
        return step_aside(job, job.parent)
    end
    for task in pairs(job.executor._running) do
        step_aside(job, task)
    end
end

---For a subtask that has its outcome: gives back the places that were given up for it.
---@param job fiber.Job
function tasks.release(_, job)
    for _, task in ipairs(job.waiters or {}) do
        count_awaited(task, -1)
    end
    job.waiters = nil
    if job.parent and job.parent.subtasks then
        job.parent.subtasks[job] = nil
    end
end

return tasks
