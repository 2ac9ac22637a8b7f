-- fiber.gather and fiber.race: a table of tasks, run in one scope.
local check = require('fiber.internal.check')
local dump = require('fiber.internal.dump')
local errors = require('fiber.internal.errors')
local fiber = require('fiber.internal.basics')
local key_order = require('fiber.internal.key_order')
local lowlevel = require('fiber.lowlevel')
local run_scope = require('fiber.internal.scope')
local vm = require('fiber.internal.vm')

local fan_out = {}

---@class fiber.Batch
---@field call string
---@field keys any[] In the order of starting: the list part first.
---@field functions function[]
---@field failures table<integer, fiber.Failure> By position.

---@param call string
---@param tasks any
---@return fiber.Batch
local function read_tasks(call, tasks)
    check.type(call, 'tasks', tasks, 'table')
    local keys, functions = {}, {}
    for position, fn in ipairs(tasks) do
        keys[position], functions[position] = position, fn
    end
    local listed = #keys
    for key, fn in key_order.pairs(tasks) do
        if not (type(key) == 'number' and key <= listed and keys[key] == key) then
            local position = #keys + 1
            keys[position], functions[position] = key, fn
        end
    end
    for position, key in ipairs(keys) do
        if type(functions[position]) ~= 'function' then
            check.fail(call, 'task ' .. check.describe(key), 'a function', functions[position])
        end
    end
    return {call = call, keys = keys, functions = functions, failures = {}}
end

---@param batch fiber.Batch
---@return table errors
---@return table tracebacks
local function failures_by_key(batch)
    local by_key, tracebacks = {}, {}
    for position, failure in pairs(batch.failures) do
        local key, err = batch.keys[position], failure.error
        if err == nil then
            -- A nil would read as success.
            err = errors.new('FiberError', 'the task raised nil')
        end
        by_key[key], tracebacks[key] = err, failure.traceback
    end
    return by_key, tracebacks
end

---For when the caller will not get them.
---@param batch fiber.Batch
local function report_failures(batch)
    for position = 1, #batch.keys do
        local failure = batch.failures[position]
        if failure and not lowlevel.is_cancellation(failure.error) then
            lowlevel.report(failure.error, failure.fiber, failure.traceback)
        end
    end
end

---In a child, the nearest cancel scope is that of its group.
local function is_group_cancelled()
    local region = lowlevel.current_scope()
    return region == nil or region:is_cancelled()
end

---Runs one task in a child of the group. Returns what lowlevel.try did, if it succeeded.
---@param batch fiber.Batch
---@param position integer
---@return fiber.Packed?
local function run_task(batch, position)
    local outcome = vm.pack(lowlevel.try(batch.functions[position]))
    if outcome[1] then
        return outcome
    elseif lowlevel.is_cancellation(outcome[2]) and is_group_cancelled() then
        lowlevel.rethrow(outcome[2])
    end
    batch.failures[position] = {error = outcome[2], traceback = outcome[3], fiber = fiber.self()}
    return nil
end

dump.describe_calls(run_task, function(batch, position)
    local key = batch.keys[position]
    return ('as task %s of %s'):format(type(key) == 'string' and "'" .. key .. "'"
        or type(key) == 'boolean' and tostring(key) or check.describe(key), batch.call)
end)

---@class fiber.GatherOptions
---@field timeout? number One deadline for all. Tasks that miss it get a TimedOut error.
---@field limit? integer The most tasks that run at once, and the most fibers made.

---Runs all tasks at once, and waits for them. One failure spares the others.
---@param tasks table<any, fun(): any>
---@param options? fiber.GatherOptions
---@return table results The first result of each task that returned, by key.
---@return table errors The error of each task that did not, by key.
---@return table tracebacks Where those errors were raised, by key.
function fan_out.gather(tasks, options)
    local call = 'fiber.gather'
    local batch = read_tasks(call, tasks)
    options = check.options(call, options, {timeout = true, limit = true})
    local timeout = check.timeout(call, 'timeout', options.timeout)
    local limit = options.limit == nil and math.huge or check.count(call, 'limit', options.limit, 1)
    local results, has_returned, count, started = {}, {}, #batch.keys, 0

    local function run_next()
        started = started + 1
        local position = started
        local outcome = run_task(batch, position)
        if outcome then
            results[batch.keys[position]], has_returned[position] = outcome[2], true
        end
    end

    local function work(group)
        while started < count do
            if not pcall(fiber.testcancel) then
                if not is_group_cancelled() then
                    -- A task cancelled its own fiber, which must not spoil those after it.
                    group:spawn(work, group)
                    return
                elseif started >= limit then
                    -- The first `limit` tasks start come what may, as all do without a limit.
                    fiber.testcancel()
                end
            end
            run_next()
            lowlevel.clear_storage()
        end
    end

    local ok, err, traceback = lowlevel.try(fiber.with_timeout, timeout, run_scope, function(group)
        for _ = 1, math.min(limit, count) do
            group:spawn(limit < count and work or run_next, group)
        end
    end)
    if not ok then
        report_failures(batch)
        lowlevel.rethrow(err, traceback)
    end
    local by_key, tracebacks = failures_by_key(batch)
    for position, key in ipairs(batch.keys) do
        if not has_returned[position] and not batch.failures[position] then
            by_key[key] = errors.timed_out()
        end
    end
    return results, by_key, tracebacks
end

---Runs all tasks at once until one returns, and cancels the rest.
---@param tasks table<any, function>
---@return any key Of the first task to return; nil if all raised.
---@return any ... Its results; or the errors and the tracebacks, by key.
function fan_out.race(tasks, ...)
    local batch = read_tasks('fiber.race', tasks)
    if ... ~= nil then
        errors.misuse('fiber.race takes no options; for a deadline, use fiber.with_timeout')
    end
    local winner, results

    local function compete(group, position)
        local outcome = run_task(batch, position)
        if outcome and not winner then
            winner, results = position, outcome
            group:cancel()
        end
    end

    local ok, err, traceback = lowlevel.try(run_scope, function(group)
        for position = 1, #batch.keys do
            group:spawn(compete, group, position)
        end
    end)
    if ok and not winner then
        return nil, failures_by_key(batch)
    end
    report_failures(batch)
    if not ok and not (winner and lowlevel.is_cancellation(err)) then
        lowlevel.rethrow(err, traceback)
    end
    return batch.keys[winner], vm.unpack(results, 2, results.n)
end

return fan_out
