-- Tests of concurrent code: on a virtual clock, in many orders, and cancelled at every wait.
local check = require('fiber.base.check')
local core = require('fiber.core')
local errors = require('fiber.base.errors')
local runs = require('fiber.test.run')
local vm = require('fiber.base.vm')
require('fiber')

local SEED_SCALES = core.simulation.SEED_SCALES
local LARGEST_SEED = 2 ^ 53
local PATIENCE = 2
-- A function that never ends unless it is cancelled would have no last wait. The time that it takes
-- to find that out grows with the square of this.
local MOST_WAITS = 1000

---@class fiber.test
local test = {settle = runs.settle}

---@class fiber.test.Options
---@field seed? integer Decides the order of the fibers, of select's cases and of gather's keys.
---@field patience? number Real seconds that another process is given to answer.

---@class fiber.test.ExploreOptions
---@field runs? integer
---@field patience? number

local function read_patience(call, options)
    return check.timeout(call, 'patience', options.patience) or PATIENCE
end

---Raises an error that says under which circumstances the run failed, and has `fields`.
---@param run fiber.test.Run
---@param circumstances string
---@param fields table
local function raise_failure(run, circumstances, fields)
    local cause, traceback = run.failure.error, run.failure.traceback
    local err = errors.new(errors.is_error(cause) and cause.type or 'TestFailed', '%s: %s',
        circumstances, errors.explain(cause))
    fields.cause = cause
    for key, value in pairs(fields) do
        err[key] = value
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
        and check.count(call, 'seed', options.seed, -LARGEST_SEED, LARGEST_SEED) % LARGEST_SEED
    local run = runs.perform(call, fn,
        {seed = seed or nil, patience = read_patience(call, options)})
    if run.failure then
        core.rethrow(run.failure.error, run.failure.traceback)
    end
    return vm.unpack(run.results, 2, run.results.n)
end

---A seed tells over how many choices its run spreads the changes of rank, so that it needs nothing
---else to be replayed.
---@param number integer
---@param choices integer The most that a run has had.
---@return integer
local function seed_for(number, choices)
    local scale = 0
    while scale < SEED_SCALES - 1 and 2 ^ (scale + 1) < choices do
        scale = scale + 1
    end
    return number == 1 and 0 or number * SEED_SCALES + scale
end

---test.run under many orders, the usual one first. A failure has the `seed` that replays it.
---@param fn function
---@param options? fiber.test.ExploreOptions
---@return any ... What `fn` returned last.
function test.explore(fn, options)
    local call = 'test.explore'
    check.type(call, 'fn', fn, 'function')
    options = check.options(call, options, {runs = true, patience = true})
    local count = options.runs == nil and 100 or check.count(call, 'runs', options.runs, 1)
    local patience, choices, results = read_patience(call, options), 0, {n = 0}
    for number = 1, count do
        local seed = seed_for(number, choices)
        local run = runs.perform(call, fn, {seed = seed, patience = patience})
        if run.failure then
            raise_failure(run, ('run %d failed, and test.run(fn, {seed = %d}) replays it')
                :format(number, seed), {seed = seed})
        end
        choices, results = math.max(choices, run.choices), assert(run.results)
    end
    return vm.unpack(results, 2, results.n)
end

---Runs `fn` cancelled at its first wait, then at its second, and so on, and last to its end.
---@param fn function
---@param check_state? function Called after each run, still on that run's clock.
---@return integer runs
function test.cancel_each_wait(fn, check_state)
    local call = 'test.cancel_each_wait'
    check.type(call, 'fn', fn, 'function')
    if check_state ~= nil then
        check.type(call, 'check', check_state, 'function')
    end
    for number = 1, MOST_WAITS do
        local run = runs.perform(call, fn,
            {cancel_at = number, check = check_state, patience = PATIENCE})
        if run.failure and run.cancelled_in then
            raise_failure(run, ('cancelled at wait %d, in %s%s'):format(number, run.cancelled_in,
                run.cancelled_at and ' at ' .. run.cancelled_at or ''), {wait = number})
        elseif run.failure then
            raise_failure(run, 'failed without being cancelled', {})
        elseif not run.cancelled_in then
            return number
        end
    end
    error(errors.new('IllegalParams', '%s: fn must end by itself within %d waits', call,
        MOST_WAITS))
end

return require('fiber.base.modules').publish('fiber.test', test)
