-- The tasks that run in this Lua state, and the subtasks that they fork.
--
-- A task holds one of its executor's places, but lends it from when it waits for a subtask until
-- that has an outcome. So the subtask has somewhere to run, and mere forking adds no place.
local core = require('fiber.core')
local shared = require('fiber.internal.shared')

---@class fiber.RunningTask
---@field executor fiber.Executor
---@field fiber? fiber.Fiber Nil once it has ended.
---@field outer? fiber.RunningTask The one that it runs inside, on the same fiber.
---@field loans? integer The unfinished subtasks that it lends its place to.
---@field subtasks? table<fiber.Job, true> Those that are known to be its own.

local family = {}

---The innermost task of each fiber.
---@type table<fiber.Fiber, fiber.RunningTask>
local running = shared('executor_tasks', {})

---@return fiber.Executor?
function family.current_executor()
    local task = running[core.self()]
    return task and task.executor
end

---The task of `executor` that the running fiber is in.
---@param executor fiber.Executor
---@return fiber.RunningTask?
function family.find(executor)
    local task = running[core.self()]
    while task and task.executor ~= executor do
        task = task.outer
    end
    return task
end

---@param executor fiber.Executor
---@return fiber.RunningTask[]
function family.list(executor)
    local tasks = {}
    for _, innermost in pairs(running) do
        local task = innermost ---@type fiber.RunningTask?
        while task do
            tasks[#tasks + 1] = task.executor == executor and task or nil
            task = task.outer
        end
    end
    return tasks
end

---Begins a task in the running fiber. Its place is counted in `_busy` already.
---@param task fiber.RunningTask
function family.enter(task)
    local self = core.self()
    task.fiber, task.outer, task.loans = self, running[self], 0
    running[self] = task
end

---Ends a task and frees its place.
---@param task fiber.RunningTask
function family.leave(task)
    running[task.fiber], task.fiber = task.outer, nil
    if task.loans == 0 then
        task.executor._busy = task.executor._busy - 1
    end
end

---@param job fiber.Job
---@param parents fiber.RunningTask[] The task that forks it, or else all that it may come from.
function family.fork(job, parents)
    job.parents = parents
    if #parents == 1 then
        parents[1].subtasks = parents[1].subtasks or {}
        parents[1].subtasks[job] = true
    end
end

---For a subtask that the running fiber waits for. A fiber that is in no task may be waiting on the
---parent's behalf, unless it is the main one.
---@param job fiber.Job
function family.lend(job)
    local own = family.find(job.executor)
    for _, task in ipairs(own and {own} or not core.is_in_main() and job.parents or {}) do
        job.lenders = job.lenders or {}
        if task.fiber and not job.lenders[task] then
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
        if task.loans == 0 and task.fiber then
            task.executor._busy = task.executor._busy + 1
        end
    end
    if #job.parents == 1 then
        job.parents[1].subtasks[job] = nil
    end
end

return family
