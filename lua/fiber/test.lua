-- Tests of concurrent code: on a virtual clock, in many orders, and cancelled at every wait.
local check = require('fiber.base.check')
local core = require('fiber.core')
local errors = require('fiber.base.errors')
local report = require('fiber.base.report')
local runs = require('fiber.test.run')
local search = require('fiber.test.search')
local vm = require('fiber.base.vm')
require('fiber')

local LARGEST_SEED = 2 ^ 53
local PATIENCE = 2
-- A function that never ends unless it is cancelled would have no last wait. The time that it takes
-- to find that out grows with the square of this.
local MOST_WAITS = 1000

---@class fiber.test
local test = {settle = runs.settle}

---@class fiber.test.Options
---@field seed? integer Decides the order of the fibers and timers, and select's choices.
---@field patience? number Real seconds that another process is given to answer.

---@class fiber.test.ExploreOptions
---@field seconds? number Scales the amount of work, which takes about that long. By default 1.
---@field runs? integer The number of runs, in place of that.
---@field patience? number

local function read_patience(call, options)
    return check.timeout(call, 'patience', options.patience) or PATIENCE
end

---Returns a function that makes a run, and one that tells which share of the budget is spent.
---@return fun(fn: function, plan: table): fiber.test.Run, integer
---@return fun(): number
local function read_budget(call, options)
    options = check.options(call, options, {seconds = true, runs = true, patience = true})
    local most_runs = options.runs ~= nil and check.count(call, 'runs', options.runs, 1)
    local seconds = check.timeout(call, 'seconds', options.seconds) or most_runs and math.huge or 1
    local patience, count, cost = read_patience(call, options), 0, 0
    return function(fn, plan)
        plan.patience = patience
        local run = runs.perform(call, fn, plan)
        count, cost = count + 1, cost + run.cost
        return run, count
    end, function()
        return math.max(cost / seconds, count / (most_runs or math.huge))
    end
end

---That of the last run.
local function describe_schedule()
    local lines = core.simulation.schedule()
    for position, line in ipairs(lines) do
        lines[position] = report.on_one_line(line)
    end
    return lines[1] and table.concat(lines, '\n') or 'the usual order'
end

---Raises an error that says under which circumstances the run failed.
---@param run fiber.test.Run
---@param circumstances string
local function raise_failure(run, circumstances)
    local cause, traceback = run.failure.error, run.failure.traceback
    local schedule, seed = describe_schedule(), run.plan.seed
    ---@type table
    local err = errors.new(errors.is_error(cause) and cause.type or 'TestFailed', '%s: %s%s',
        circumstances, errors.explain(cause),
        seed == 0 and '' or '\nschedule:\n\t' .. schedule:gsub('\n', '\n\t'))
    err.cause, err.seed, err.schedule = cause, seed, schedule
    err.wait = run.cancelled_in and run.plan.cancel_at
    -- busted tells a failed assertion and `pending` from an error by their metatables.
    local class = type(getmetatable(cause)) == 'table' and getmetatable(cause) or {}
    local verdict = rawget(class, '__type')
    if verdict == 'failure' and rawget(class, '__tostring') then
        setmetatable(err, class)
    elseif verdict == 'failure' or verdict == 'pending' then
        err = cause
    end
    core.rethrow(err, traceback)
end

---Calls `fn` on a fiber, with virtual clocks. Raises for an error that nobody caught in any fiber,
---for a deadlock, and for a fiber other than a daemon that is left over.
---@param fn function
---@param options? fiber.test.Options
---@return any ... What `fn` returned.
function test.run(fn, options)
    local call = 'test.run'
    check.type(call, 'fn', fn, 'function')
    options = check.options(call, options, {seed = true, patience = true})
    local seed = options.seed ~= nil
        and check.count(call, 'seed', options.seed, -LARGEST_SEED, LARGEST_SEED)
    local run = runs.perform(call, fn,
        {seed = seed or nil, patience = read_patience(call, options)})
    if run.failure then
        core.rethrow(run.failure.error, run.failure.traceback)
    end
    return vm.unpack(run.results, 2, run.results.n)
end

---test.run under many orders, the usual one first. A failure has the `seed` that replays it, and
---its `schedule`.
---@param fn function
---@param options? fiber.test.ExploreOptions
---@return any ... What `fn` returned last.
function test.explore(fn, options)
    local call = 'test.explore'
    check.type(call, 'fn', fn, 'function')
    local perform, spent = read_budget(call, options)
    local results = {n = 0}
    search(function(seed)
        local run, number = perform(fn, {seed = seed})
        if run.failure then
            raise_failure(run,
                ('run %d failed, and test.run(fn, {seed = %d}) replays it'):format(number, seed))
        end
        results = assert(run.results)
        return run.alternatives
    end, spent)
    return vm.unpack(results, 2, results.n)
end

---Runs `fn` cancelled at its first wait, then at its second, and so on, and last to its end. Then
---it does the same in other orders, if there are any.
---@param fn function
---@param check_state? function Called after each run, still on that run's clock.
---@param options? fiber.test.ExploreOptions
---@return integer runs
function test.cancel_each_wait(fn, check_state, options)
    local call = 'test.cancel_each_wait'
    check.type(call, 'fn', fn, 'function')
    check.optional(call, 'check', check_state, 'function')
    local perform, spent = read_budget(call, options)
    local count, has_other_orders = 0, false
    search(function(seed)
        local alternatives = 0
        for wait = 1, MOST_WAITS do
            local run
            run, count = perform(fn, {seed = seed, cancel_at = wait, check = check_state})
            if run.failure then
                raise_failure(run, not run.cancelled_in and 'failed without being cancelled'
                    or ('cancelled at wait %d, in %s%s'):format(wait, run.cancelled_in,
                        run.cancelled_at and ' at ' .. run.cancelled_at or ''))
            end
            alternatives = math.max(alternatives, run.alternatives)
            if not run.cancelled_in or seed ~= 0 and spent() >= 1 then
                break
            elseif wait == MOST_WAITS and seed == 0 then
                errors.misuse('%s: fn must end by itself within %d waits', call, MOST_WAITS)
            end
        end
        has_other_orders = has_other_orders or alternatives > 0
        return alternatives
    end, function() return has_other_orders and spent() or 1 end)
    return count
end

return require('fiber.base.modules').publish('fiber.test', test)
