-- fiber.gather and fiber.race: a table of tasks, run in one scope.
local check = require('fiber.base.check')
local errors = require('fiber.base.errors')
local fiber = require('fiber')
local lowlevel = require('fiber.lowlevel')
local scope = require('fiber.compose.scope')
local vm = require('fiber.base.vm')

local try, has_failed, has_mark = lowlevel.try, lowlevel.has_failed, lowlevel.has_mark

local fan_out = {}

---@class fiber.Tasks
---@field call string
---@field keys any[] In the order of starting: the list part first.
---@field functions function[]
---@field failures table<integer, fiber.Failure> By position.

local KEY_RANKS = {number = 1, string = 2}

---The order of a table's keys differs from one process to the next, and a test's must not.
local function comes_first(a, b)
    local rank, other_rank = KEY_RANKS[type(a)] or 3, KEY_RANKS[type(b)] or 3
    return rank < other_rank or rank == other_rank and rank < 3 and a < b
end

---@param call string
---@param by_key any
---@return fiber.Tasks
local function read_tasks(call, by_key)
    check.type(call, 'tasks', by_key, 'table')
    local keys, functions, named, count = {}, {}, {}, 0
    while by_key[count + 1] do
        count = count + 1
        keys[count], functions[count] = count, by_key[count]
    end
    for key, fn in pairs(by_key) do
        if type(fn) ~= 'function' then
            check.fail(call, 'task ' .. check.describe(key), 'a function', fn)
        elseif not keys[key] then
            named[#named + 1] = key
        end
    end
    table.sort(named, comes_first)
    for _, key in ipairs(named) do
        keys[#keys + 1], functions[#keys + 1] = key, by_key[key]
    end
    return {call = call, keys = keys, functions = functions, failures = {}}
end

---@param tasks fiber.Tasks
---@param position integer
local function describe_task(tasks, position)
    local key = tasks.keys[position]
    return ('task %s of %s'):format(type(key) == 'string' and "'" .. key .. "'"
        or type(key) == 'boolean' and tostring(key) or check.describe(key), tasks.call)
end

---@param tasks fiber.Tasks
---@return table errors
---@return table tracebacks
local function failures_by_key(tasks)
    local by_key, tracebacks = {}, {}
    for position, failure in pairs(tasks.failures) do
        local key, err = tasks.keys[position], failure.error
        if err == nil then
            -- A nil would read as success.
            err = errors.new('FiberError', 'the task raised nil')
        end
        by_key[key], tracebacks[key] = err, failure.traceback
    end
    return by_key, tracebacks
end

---For when the caller will not get them.
---@param tasks fiber.Tasks
---@param is_harmless boolean
local function report_failures(tasks, is_harmless)
    for position = 1, #tasks.keys do
        local failure = tasks.failures[position]
        if failure and not lowlevel.is_cancellation(failure.error) then
            lowlevel.report(failure.error, failure.fiber, failure.traceback, is_harmless)
        end
    end
end

---For a task that has taken a message from a channel, and whose results the caller will not get.
---@param tasks fiber.Tasks
---@param position integer
---@param ... any
local function report_dropped(tasks, position, ...)
    local err = errors.new('FiberError', '%s took a message, but its result is not wanted any more',
        describe_task(tasks, position))
    rawset(err, 'results', vm.pack(...))
    lowlevel.report(err, nil, nil, true)
end

---In a child, the nearest cancel scope is that of its group.
local function is_group_cancelled()
    local region = lowlevel.current_scope()
    return region == nil or region:is_cancelled()
end

---@param tasks fiber.Tasks
---@param position integer
---@param on_success fun(position: integer, ...: any)
---@param ok boolean
local function end_task(tasks, position, on_success, ok, ...)
    if ok and ... then
        return on_success(position, ...)
    end
    local is_failure, err, traceback = has_failed(ok, ...)
    if not is_failure then
        on_success(position, ...)
    elseif not (lowlevel.is_cancellation(err) and is_group_cancelled()) then
        tasks.failures[position] = {error = err, traceback = traceback, fiber = fiber.self()}
    end
end

---@param tasks fiber.Tasks
---@param position integer
---@param on_success fun(position: integer, ...: any)
local function run_task(tasks, position, on_success)
    return end_task(tasks, position, on_success, try(tasks.functions[position]))
end

-- For dumps.
fan_out.run_task, fan_out.describe_task = run_task, describe_task

---@class fiber.GatherOptions
---@field timeout? number One deadline for all. Tasks that miss it get a TimedOut error.
---@field limit? integer The most tasks that run at once, and the most fibers made.

local GATHER_OPTIONS = {timeout = true, limit = true}

---Runs all tasks at once, and waits for them. One failure spares the others.
---@param by_key table<any, fun(): any>
---@param options? fiber.GatherOptions
---@return table results The first result of each task that succeeded, by key.
---@return table errors The error of each task that did not, by key.
---@return table tracebacks Where those errors were raised, by key.
function fan_out.gather(by_key, options)
    local call = 'fiber.gather'
    local tasks = read_tasks(call, by_key)
    options = check.options(call, options, GATHER_OPTIONS)
    local timeout = check.timeout(call, 'timeout', options.timeout)
    local limit = options.limit == nil and math.huge or check.count(call, 'limit', options.limit, 1)
    local keys, count, started = tasks.keys, #tasks.keys, 0
    -- For each task that has succeeded: whether its result may be a message.
    local results, is_message = {}, {}

    local function keep(position, result)
        results[keys[position]] = result
        is_message[position] = result ~= nil and has_mark('took_message')
    end

    local function work(region)
        while started < count do
            if not pcall(fiber.testcancel) then
                if not is_group_cancelled() then
                    -- A task cancelled its own fiber, which must not spoil those after it.
                    region:spawn(work, region)
                    return
                elseif started >= limit then
                    -- The first `limit` tasks start come what may, as all do without a limit.
                    return
                end
            end
            started = started + 1
            run_task(tasks, started, keep)
            lowlevel.clear_storage()
        end
    end

    local function start_all(region)
        for position = 1, math.min(limit, count) do
            if limit < count then
                region:spawn(work, region)
            else
                region:spawn(run_task, tasks, position, keep)
            end
        end
    end

    local function run_all()
        scope.run_bare(start_all)
        for position = 1, count do
            if is_message[position] == nil and not tasks.failures[position] then
                fiber.testcancel()
            end
        end
    end

    local ok, is_in_time, traceback = try(fiber.with_timeout, timeout, run_all)
    if not ok then
        report_failures(tasks, false)
        for position = 1, count do
            if is_message[position] then
                report_dropped(tasks, position, results[keys[position]])
            end
        end
        lowlevel.rethrow(is_in_time, traceback)
    end
    local errors_by_key, tracebacks = failures_by_key(tasks)
    for position = 1, is_in_time and 0 or count do
        if is_message[position] == nil and not tasks.failures[position] then
            errors_by_key[keys[position]] = errors.timed_out()
        end
    end
    return results, errors_by_key, tracebacks
end

---`assert(fiber.race(tasks))` raises the errors, or on LuaJIT the tracebacks. So both tables say as
---text what went wrong.
local function explain_all(by_key, tracebacks)
    local metatable = {__tostring = function()
        local lines = {}
        for key, err in next, by_key do
            lines[#lines + 1] = ('\n\t%s: %s'):format(check.describe(key), errors.explain(err))
        end
        table.sort(lines)
        return 'fiber.race: every task failed' .. table.concat(lines)
    end}
    return setmetatable(by_key, metatable), setmetatable(tracebacks, metatable)
end

---Runs the tasks side by side until one succeeds, and cancels the rest.
---@param by_key table<any, function>
---@return any key Of the first task to succeed; nil if all failed.
---@return any ... Its results; or the errors and the tracebacks, by key.
function fan_out.race(by_key, ...)
    local tasks = read_tasks('fiber.race', by_key)
    if ... ~= nil then
        errors.misuse('fiber.race takes no options; for a deadline, use fiber.with_timeout')
    end
    local group, winner, results

    local function finish(position, ...)
        if not winner then
            winner, results = position, vm.pack(...)
            group:cancel()
        elseif select('#', ...) > 0 and has_mark('took_message') then
            report_dropped(tasks, position, ...)
        end
    end

    local function compete(position)
        if not winner then
            run_task(tasks, position, finish)
        end
    end

    local ok, err, traceback = try(scope.run_bare, function(region)
        group = region
        for position = 1, #tasks.keys do
            region:spawn(compete, position)
        end
    end)
    for position = 1, ok and not winner and #tasks.keys or 0 do
        if ok and not tasks.failures[position] then
            ok, err, traceback = try(fiber.testcancel)
        end
    end
    if ok and not winner then
        return nil, explain_all(failures_by_key(tasks))
    end
    report_failures(tasks, true)
    if not ok then
        lowlevel.rethrow(err, traceback)
    end
    return tasks.keys[winner], vm.unpack(results, 1, results.n)
end

return fan_out
