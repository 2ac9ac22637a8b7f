-- One run of a test. The caller supervises: it gets a turn whenever all other fibers wait.
local Clock = require('fiber.test.clock')
local core = require('fiber.core')
local errors = require('fiber.base.errors')
local failures = require('fiber.base.failures')
local lowlevel = require('fiber.lowlevel')
local report = require('fiber.base.report')
local settings = require('fiber.base.settings')
local vm = require('fiber.base.vm')

local simulation = core.simulation

-- In turns, of which a yield counts for 64. Fibers that use up the first without a pause are taken
-- to be waiting for time to pass; while they go on so, the second will do.
local BUDGET, SPINNERS_BUDGET = 2 ^ 24, 2 ^ 16
local MOST_IDLE_SPINS = 5000
-- Jumps of the clock after which daemons, or a clean-up, are taken to go on for ever.
local MOST_JUMPS, MOST_CLEAN_UP_JUMPS = 100000, 20000
-- What a run, a fiber and a turn take on a typical machine, in seconds.
local RUN_COST, FIBER_COST, TURN_COST = 20e-6, 8e-6, 2e-6
-- 2000-01-01, so that a seed gives the same run on any day.
local SEEDED_WALL = 946684800

---@class fiber.test.Plan
---@field seed? integer
---@field patience number
---@field cancel_at? integer Which wait of the function is cancelled.
---@field check? function Called once the function has ended.

---@class fiber.test.Run
---@field plan fiber.test.Plan
---@field clock fiber.test.Clock
---@field first_id integer
---@field body fiber.Fiber
---@field settlers fiber.Channel
---@field has_ended? boolean
---@field results? fiber.Packed
---@field failure? {error: any, traceback: string?} The first.
---@field cancelled_in? string
---@field cancelled_at? string
---@field alternatives integer The departures that could have followed its last one.
---@field cost number Seconds. Counted and not measured, unless the run has waited for the outside.

---@type {current: fiber.test.Run?}
local state = {}

local runs = {}

---@param run fiber.test.Run
local function fail(run, err, traceback)
    run.failure = run.failure or {error = err, traceback = traceback}
    simulation.summon()
end

---@param run fiber.test.Run
local function call(run, fn)
    local outcome = vm.pack(core.try(fn))
    run.has_ended = true
    if outcome[1] then
        run.results = outcome
    elseif not (run.cancelled_in and core.is_cancellation(outcome[2]) and core.is_cancelled()) then
        fail(run, outcome[2], outcome[3])
    end
end

---@param run fiber.test.Run
local function start(run, fn, name)
    run.has_ended = false
    run.body = core.new(call, run, fn)
    run.body:name(name)
end

---@param run fiber.test.Run
---@param f fiber.Fiber
local function cancel_at_wait(run, f)
    local facts = core.inspection.facts(f)
    run.cancelled_in = facts and facts.waits_for or 'a wait'
    run.cancelled_at = report.locate(f) or report.locate(run.body)
    core.abort(run.body)
end

---@param run fiber.test.Run
---@param headline string
local function fail_as_deadlock(run, headline)
    fail(run, errors.new('Deadlock', report.describe_waits(headline, function(f)
        return f:id() >= run.first_id
    end)))
end

---Lets the fibers run until all wait, or seem to spin. Returns what `Clock:look` finds then.
---@param run fiber.test.Run
---@param budget number
---@return string? awaited
---@return boolean is_spinning
local function let_run(run, budget)
    local event = simulation.await_idle(budget)
    if type(event) ~= 'string' then
        cancel_at_wait(run, event)
        return 'again', false
    end
    local awaited = run.clock:look()
    if awaited ~= 'again' and run.settlers:has_readers() then
        run.settlers:put(true, 0)
        awaited = 'again'
    end
    return awaited, event == 'busy'
end

---Drives the fibers and the clock until the function has ended and all others wait.
---@param run fiber.test.Run
local function drive(run)
    local is_spinning, idle_spins, jumps, checked_at = false, 0, 0, core.now()
    while true do
        local awaited
        awaited, is_spinning = let_run(run, is_spinning and SPINNERS_BUDGET or BUDGET)
        if run.failure or run.has_ended and awaited ~= 'again' then
            return
        elseif is_spinning and not awaited and not simulation.next_timer() then
            idle_spins = idle_spins + 1
        elseif awaited ~= 'again' then
            local step = run.clock:go_on(awaited)
            if step == 'stuck' then
                return fail_as_deadlock(run, report.DEADLOCK)
            end
            idle_spins, jumps = 0, jumps + (step == 'jumped' and 1 or 0)
        end
        if idle_spins > MOST_IDLE_SPINS then
            return fail_as_deadlock(run, 'livelock: fibers keep yielding, and no timer is left')
        elseif jumps > MOST_JUMPS then
            if simulation.is_stuck_since(checked_at) then
                return fail_as_deadlock(run, 'deadlock: time goes on, but only daemons ever run')
            end
            jumps, checked_at = 0, core.now()
        end
    end
end

---@param run fiber.test.Run
local function check_none_left(run)
    -- A cancelled task, or a handler whose peer has hung up, needs a moment to end.
    while select(2, simulation.count_fibers()) > 0 and not run.failure do
        local awaited = let_run(run, SPINNERS_BUDGET)
        if awaited ~= 'again' and not (awaited and run.clock:wait_for_answer()) then
            break
        end
    end
    if select(2, simulation.count_fibers()) > 0 then
        fail(run, errors.new('FiberError', report.describe_waits(
            'the test has ended, and left fibers behind that are not daemons', function(f)
                return f:id() >= run.first_id and not core.is_daemon(f)
            end)))
    end
end

---@param run fiber.test.Run
---@param fn function
local function supervise(run, fn)
    start(run, fn, 'test')
    simulation.trap(run.body, run.plan.cancel_at or 0)
    drive(run)
    if run.plan.check and not run.failure then
        start(run, run.plan.check, 'check')
        drive(run)
    end
    check_none_left(run)
end

---Ends the fibers that are left, as a shutdown would.
---@param run fiber.test.Run
local function clear_away(run)
    local steps, is_hopeless = 0, false
    simulation.trap(core.self(), 0)
    while simulation.count_fibers() > 0 do
        simulation.dismiss(is_hopeless)
        local awaited, is_spinning = let_run(run, SPINNERS_BUDGET)
        is_hopeless = false
        if awaited ~= 'again' and simulation.count_fibers() > 0 then
            steps = steps + (is_spinning and 100 or 1)
            if steps > MOST_CLEAN_UP_JUMPS then
                is_hopeless = true
            elseif awaited and awaited ~= 'work' and not simulation.next_timer() then
                is_hopeless = not run.clock:wait_for_answer()
            elseif not is_spinning or simulation.next_timer() then
                is_hopeless = run.clock:go_on(awaited) == 'stuck'
            end
        end
    end
end

---@param run fiber.test.Run
---@return fun() undo
local function catch_errors(run)
    local current = settings.current
    local on_error, fail_fast = current.on_error --[[@as fiber.ErrorHandler]], current.fail_fast
    local take_unseen = failures.keep_unseen()
    current.on_error = function(err, f, traceback)
        if state.current == run then
            return fail(run, err, traceback)
        end
        return on_error(err, f, traceback)
    end
    current.fail_fast = false
    -- What would make the exit status 1, such as an abandoned fiber, fails the test instead.
    local report_loss = core.report_loss
    rawset(core, 'report_loss', function(text)
        core.write_error(text)
        fail(run, errors.new('FiberError', (text:gsub('\n$', ''))))
    end)
    return function()
        current.on_error, current.fail_fast = on_error, fail_fast
        rawset(core, 'report_loss', report_loss)
        local unseen = take_unseen()
        run.failure = run.failure or unseen[1]
    end
end

---Raises only for what ends the caller's own wait: its cancellation, or Ctrl-C.
---@param call_name string
---@param fn function
---@param plan fiber.test.Plan
---@return fiber.test.Run
function runs.perform(call_name, fn, plan)
    if state.current then
        errors.misuse('%s: a test is running already', call_name)
    elseif settings.current.clock == 'manual' then
        errors.misuse("%s: a test has a clock of its own, and the setting must be 'real'",
            call_name)
    end
    core.check_can_wait()
    local run = {plan = plan, clock = Clock.new(plan.patience)}
    run.settlers = core.channel()
    core.name_waits(run.settlers, 'test.settle')
    local stop_catching, real_start = catch_errors(run), core.now()
    run.first_id = simulation.begin(plan.seed or 0,
        plan.seed and SEEDED_WALL or core.read_clock('realtime') + 1)
    state.current = run
    local ok, err, traceback = core.try(supervise, run, fn)
    local is_clear, late_error = pcall(core.shield, clear_away, run)
    state.current = nil
    local alternatives, turns, fibers, has_waited_outside = simulation.finish()
    run.alternatives = alternatives
    run.cost = has_waited_outside and core.now() - real_start
        or RUN_COST + fibers * FIBER_COST + turns * TURN_COST
    stop_catching()
    if not ok then
        core.rethrow(err, traceback)
    elseif not is_clear then
        core.rethrow(late_error)
    end
    -- Real timers get their turn between runs: one yield fires them, the next runs their fibers.
    if core.host.next_timeout() == 0 then
        core.yield()
        core.yield()
    end
    return run
end

---Returns when every other fiber waits.
function runs.settle()
    local run = state.current
    if not run then
        return errors.misuse('test.settle can be called only under test.run')
    end
    simulation.count_settlers(1)
    lowlevel.finally(simulation.count_settlers, -1, run.settlers.get, run.settlers)
end

return runs
