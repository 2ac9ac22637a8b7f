-- scope:submit: a task, and a child of the scope that stands for it.
local base = require('fiber.executor.base')
local check = require('fiber.base.check')
local fiber = require('fiber')
local jobs = require('fiber.executor.job')
local lowlevel = require('fiber.lowlevel')

---@param job fiber.Job
---@param was_awaited boolean If not, the next two are the child's own error and its traceback.
local function end_with_task(job, was_awaited, ok, ...)
    jobs.cancel(job)
    fiber.shield(job.retired.await, job.retired)
    if job.late_failure then
        lowlevel.rethrow(job.late_failure.error, job.late_failure.traceback)
    elseif not was_awaited then
        lowlevel.rethrow(ok, ...)
    elseif not ok then
        lowlevel.rethrow((...), job.future:traceback())
    end
    return ...
end

---@param job fiber.Job
local function follow(job)
    return end_with_task(job, lowlevel.try(job.future.await, job.future))
end

---@param scope fiber.Scope
---@param executor fiber.Executor
---@param fn fiber.Task
---@return fiber.Future
return function(scope, executor, fn, ...)
    local call = 'scope:submit'
    if not base.is_executor(executor) then
        check.fail(call, 'executor', 'an executor', executor)
    end
    local job = base.new_job(call, executor, fn, ...)
    job.retired = lowlevel.future()
    jobs.submit(call, job)
    local has_spawned, child = pcall(scope.spawn, scope, follow, job)
    if not has_spawned then
        job.retired = nil
        jobs.cancel(job)
        error(child, 0)
    end
    return child
end
