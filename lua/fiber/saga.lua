-- Steps that are undone, in reverse order, if a later one fails. State is in memory only.
local errors = require('fiber.base.errors')
local fiber = require('fiber')
local lowlevel = require('fiber.lowlevel')
local make_plan = require('fiber.saga.plan')

---@class fiber.saga.Context
---@field key string The same for every attempt of a step's action and of its compensation.
---@field name string The step's.
---@field attempt integer From 1.
---@field results table<string, any> Of the steps that have succeeded, by name.

---@class fiber.saga.Step
---@field name? string Required, except in a parallel group.
---@field action? fun(ctx: fiber.saga.Context): any, any Required, except in a parallel group.
---@field compensate? fun(ctx: fiber.saga.Context): any, any
---@field timeout? number Seconds for each attempt.
---@field retries? integer Attempts after the first.
---@field retry_if? fun(err: any): any Whether the action's failure is worth another attempt.
---@field compensation_timeout? number
---@field compensation_retries? integer
---@field parallel? fiber.saga.Step[] Makes this a group of steps that run at once.

---@class fiber.saga.Options
---@field id? string|integer What the keys derive from; by default unique to this run.
---@field backoff? number Seconds before the first retry.
---@field compensation_timeout? number
---@field compensation_retries? integer

---@class fiber.saga.Report
---@field step string The name of the step that failed.
---@field error any
---@field traceback? string Where `error` was raised, if it was.
---@field compensated string[] In the order in which they were undone.
---@field compensation_errors table<string, any> By name.

---@alias fiber.saga.Failure {error: any, traceback: string?, fiber: fiber.Fiber}

---@class fiber.saga.Run
---@field results table<string, any>
---@field may_have_acted table<fiber.saga.Task, boolean>
---@field failure? fiber.saga.Failure
---@field failed_step? string
---@field interruption? any To be raised again after the compensations.

---Whether the call was given up on or lost its reply, so that nobody knows what it did.
local function is_inconclusive(err)
    if lowlevel.is_cancellation(err) or lowlevel.is_interruption(err)
        or errors.is_error(err) and err.type == 'TimedOut' then
        return true
    end
    -- The user's own errors may have these fields too, and may form a cycle.
    local seen = {}
    while type(err) == 'table' and not seen[err] and not rawget(err, 'may_have_arrived') do
        seen[err], err = true, rawget(err, 'prev')
    end
    return type(err) == 'table' and not seen[err]
end

---Calls the function. Returns its result, or raises for each of the ways in which it can fail.
---@param task fiber.saga.Task
---@param run fiber.saga.Run
---@param attempt integer
local function call(task, run, attempt)
    local context = {key = task.key, name = task.name, attempt = attempt, results = run.results}
    local ok, result, detail = lowlevel.try(task.fn, context)
    local has_failed, err, traceback = lowlevel.has_failed(ok, result, detail)
    if not (has_failed or result == false) then
        return result
    end
    -- A function that was cut short may have put that in its own words.
    if lowlevel.is_cancelled() or lowlevel.has_mark('cut_short') or is_inconclusive(err) then
        run.may_have_acted[task] = true
    end
    if err == nil then
        err = errors.new('FiberError', "step '%s' %s", task.name,
            ok and 'returned false' or 'raised nil')
    end
    lowlevel.rethrow(err, traceback)
end

local function call_in_time(task, run, attempt)
    local is_in_time, result = fiber.with_timeout(task.timeout, call, task, run, attempt)
    if not is_in_time then
        lowlevel.rethrow(result)
    end
    return result
end

---Returns the result of the first attempt that succeeds, or raises the error of the last.
---@param task fiber.saga.Task
---@param run fiber.saga.Run
local function call_with_retries(task, run)
    local ok, result, traceback
    local has_returned, interruption = pcall(fiber.retry, function(attempt)
        ok, result, traceback = lowlevel.try(call_in_time, task, run, attempt)
        return ok, result
    end, task.retrying)
    if not has_returned then
        -- It counts as a cancelled step, but its last error must not be lost.
        run.may_have_acted[task] = true
        result = lowlevel.is_cancellation(interruption) and result or interruption
    end
    if not ok then
        lowlevel.rethrow(result, traceback)
    end
    return result
end

---@param failure fiber.saga.Failure
local function report_if_real(failure)
    if not (lowlevel.is_cancellation(failure.error) or lowlevel.is_interruption(failure.error)) then
        lowlevel.report(failure.error, failure.fiber, failure.traceback)
    end
end

---@param run fiber.saga.Run
---@return fiber.saga.Failure
local function capture(run, err, traceback)
    if lowlevel.is_interruption(err) then
        run.interruption = err
    end
    return {error = err, traceback = traceback, fiber = fiber.self()}
end

---The first failure is the saga's, but a cancellation gives way to what caused it.
---@param run fiber.saga.Run
---@param task fiber.saga.Task
local function note_failure(run, task, err, traceback)
    local failure = capture(run, err, traceback)
    local is_cause = run.failure and lowlevel.is_cancellation(run.failure.error)
        and not lowlevel.is_cancellation(err)
    if not run.failure or is_cause then
        run.failure, run.failed_step = failure, task.name
    else
        report_if_real(failure)
    end
end

---@param run fiber.saga.Run
---@param task fiber.saga.Task
---@return boolean ok
local function act(run, task)
    local ok, result, traceback = lowlevel.try(fiber.testcancel)
    if ok then
        ok, result, traceback = lowlevel.try(call_with_retries, task, run)
        if ok or lowlevel.is_cancellation(result) then
            run.may_have_acted[task] = true
        end
    end
    if ok then
        run.results[task.name] = result
    else
        note_failure(run, task, result, traceback)
    end
    return ok
end

---@param run fiber.saga.Run
---@param stage fiber.saga.Stage
local function act_in_parallel(run, stage)
    local function take_part(group, task)
        if act(run, task) then
            return
        end
        -- The others start first, so that the order within a group does not decide which run.
        if not lowlevel.is_cancelled() then
            fiber.yield()
        end
        group:cancel()
    end
    local ok, err, traceback = lowlevel.try(fiber.scope, function(group)
        for _, task in ipairs(stage) do
            group:spawn(take_part, group, task)
        end
    end)
    if not ok then
        note_failure(run, stage[1], err, traceback)
    end
end

---@param run fiber.saga.Run
---@param stages fiber.saga.Stage[]
---@return fiber.saga.Report
---@return fiber.saga.Failure[] all Everything that went wrong.
local function compensate(run, stages)
    local report = {
        step = run.failed_step,
        error = run.failure.error,
        traceback = run.failure.traceback,
        compensated = {},
        compensation_errors = {},
    }
    local all = {run.failure}

    local function undo(task)
        local ok, err, traceback =
            lowlevel.try(fiber.shield, call_with_retries, task.compensation, run)
        if ok then
            table.insert(report.compensated, task.name)
        else
            report.compensation_errors[task.name] = err
            table.insert(all, capture(run, err, traceback))
        end
    end

    for number = #stages, 1, -1 do
        for position = #stages[number], 1, -1 do
            local task = stages[number][position]
            if run.may_have_acted[task] and task.compensation then
                undo(task)
            end
        end
    end
    return report, all
end

---@class fiber.saga
local saga = {}

---Runs the steps in order. If one fails, or the caller is cancelled, compensates those that took
---effect or may have, in reverse order. A cancellation is then raised again.
---@param steps fiber.saga.Step[]
---@param options? fiber.saga.Options
---@return boolean ok
---@return table<string, any>|fiber.saga.Report outcome The results by name, or the report.
function saga.run(steps, options)
    local stages = make_plan(steps, options)
    ---@type fiber.saga.Run
    local run = {results = {}, may_have_acted = {}}
    for _, stage in ipairs(stages) do
        if #stage == 1 then
            act(run, stage[1])
        else
            act_in_parallel(run, stage)
        end
        if run.failure then
            break
        end
    end
    if not run.failure then
        return true, run.results
    end

    local report, all = compensate(run, stages)
    -- An interruption, or the caller's cancellation, goes on its way. The report reaches nobody.
    local is_wanted, cancellation = pcall(fiber.testcancel)
    if run.interruption or not is_wanted then
        for _, failure in ipairs(all) do
            report_if_real(failure)
        end
        lowlevel.rethrow(run.interruption or cancellation)
    end
    return false, report
end

return require('fiber.base.modules').publish('fiber.saga', saga)
