-- The tasks that run in this Lua state, and the subtasks that they fork.
--
-- A task is a node of the cancellation tree, so the children of its scopes are in it too.
-- It holds one of its executor's places, but lends it from when it waits for a subtask until that
-- has an outcome. So the subtask has somewhere to run, and mere forking adds no place.
local core = require('fiber.core')
local shared = require('fiber.internal.shared')

---@class fiber.RunningTask
---@field executor fiber.Executor
---@field token? fiber.CancelScope What it runs under. Nil once it has ended.
---@field loans? integer The unfinished subtasks that it lends its place to.
---@field subtasks? table<fiber.Job, true>

local family = {}

local function find_enclosing(values, token)
    if token then
        token = token:parent()
    else
        token = core.current_scope()
    end
    while token and not values[token] do
        token = token:parent()
    end
    return token and values[token]
end

---@type table<lightuserdata, fiber.RunningTask>
local running = shared('executor_tasks', {})

---@return fiber.Executor?
function family.current_executor()
    local task = find_enclosing(running)
    return task and task.executor
end

---The task of `executor` that the caller is in.
---@param executor fiber.Executor
---@return fiber.RunningTask?
function family.find(executor)
    local task = find_enclosing(running)
    while task and task.executor ~= executor do
        task = find_enclosing(running, task.token)
    end
    return task
end

---@param executor? fiber.Executor All, by default.
---@return fiber.RunningTask[]
function family.list(executor)
    local tasks = {}
    for _, task in pairs(running) do
        tasks[#tasks + 1] = task.executor == (executor or task.executor) and task or nil
    end
    return tasks
end

---Begins a task, which must then run under its `token`. Its place is counted in `_busy` already.
---@param task fiber.RunningTask
function family.enter(task)
    task.token, task.loans = core.cancel_scope(), 0
    running[task.token] = task
end

---Ends a task and frees its place.
---@param task fiber.RunningTask
function family.leave(task)
    running[task.token], task.token = nil, nil
    if task.loans == 0 then
        task.executor._busy = task.executor._busy - 1
    end
end

---@param job fiber.Job
---@param parent fiber.RunningTask? Nil if a worker's fiber forks it outside any task.
function family.fork(job, parent)
    job.is_subtask, job.parent = true, parent
    if parent then
        parent.subtasks = parent.subtasks or {}
        parent.subtasks[job] = true
    end
end

---A fiber that is in no task may be waiting on behalf of one, unless it is the main fiber.
---@param job fiber.Job
---@return fiber.RunningTask[]
local function find_waiting_tasks(job)
    local own = family.find(job.executor)
    if own or core.is_in_main() then
        return {own}
    end
    return job.parent and {job.parent} or family.list(job.executor)
end

---For a subtask that the running fiber waits for.
---@param job fiber.Job
function family.lend(job)
    for _, task in ipairs(find_waiting_tasks(job)) do
        job.lenders = job.lenders or {}
        if task.token and not job.lenders[task] then
            job.lenders[task], task.loans = true, task.loans + 1
            if task.loans == 1 then
                task.executor._busy = task.executor._busy - 1
            end
        end
    end
end

---Undoes family.fork and family.lend, when the job has an outcome.
---@param job fiber.Job
function family.release(job)
    for task in pairs(job.lenders or {}) do
        task.loans = task.loans - 1
        if task.loans == 0 and task.token then
            task.executor._busy = task.executor._busy + 1
        end
    end
    if job.parent then
        job.parent.subtasks[job] = nil
    end
end

local function pass_on(ok, ...)
    if not ok then
        core.rethrow(...)
    end
    return ...
end

function family.under(fn, token)
    return pass_on(token:run(fn))
end

return family
