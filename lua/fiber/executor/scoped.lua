-- scope:submit: a task, and a child of the scope that stands for it.
local fiber = require('fiber')
local jobs = require('fiber.executor.job')
local lowlevel = require('fiber.lowlevel')

---@class fiber.Job
---@field retired? fiber.Future
---@field late_failure? {error: any, traceback: string?}

---@param job fiber.Job
local function note_retired(job)
    lowlevel.resolve(job.retired)
end

---@param job fiber.Job
local function note_failure(job, _, err, traceback)
    if not lowlevel.is_cancellation(err) then
        job.late_failure = {error = err, traceback = traceback}
    end
end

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
---@param job fiber.Job
---@return fiber.Future
return function(scope, job)
    job.retired, job.on_retired, job.on_late_failure = lowlevel.future(), note_retired, note_failure
    jobs.submit('scope:submit', job)
    local has_spawned, child = pcall(scope.spawn, scope, follow, job)
    if not has_spawned then
        job.on_late_failure = nil
        jobs.cancel(job)
        error(child, 0)
    end
    return child
end
