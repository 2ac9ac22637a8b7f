-- What fiber.run, fiber.shutdown and the end of the script do, in order.
local check = require('fiber.base.check')
local core = require('fiber.core')
local errors = require('fiber.base.errors')
local failures = require('fiber.base.failures')
local report = require('fiber.base.report')
local settings = require('fiber.base.settings')

local native = core.shutdown

local shutdown = {}

-- A handler is the key of its set, with the number of its registration for its value. So a
-- finalizer can add or withdraw one at any time.
local state = {
    on_idle = {}, on_cancel_all = {}, on_shutdown = {}, last_number = 0, abandoned_count = 0,
}

---What fiber.resumable adds, once it is loaded.
---@type {find_dropped: fun()?, close_all: fun()?}
shutdown.resumables = {}

---@alias fiber.Handler {fn: function}

---@param handlers table<fiber.Handler, integer>
---@param fn function
---@return fiber.Handler
local function add(handlers, fn)
    local handler = {fn = fn}
    state.last_number = state.last_number + 1
    handlers[handler] = state.last_number
    return handler
end

---@param handlers table<fiber.Handler, integer>
---@return fiber.Handler[]
local function list_newest_first(handlers)
    local list, numbers = {}, {}
    for handler, number in pairs(handlers) do
        list[#list + 1], numbers[handler] = handler, number
    end
    table.sort(list, function(a, b) return numbers[a] > numbers[b] end)
    return list
end

---@param handler fiber.Handler
local function call(handler, ...)
    local ok, err, traceback = core.try(core.shield, handler.fn, ...)
    if not ok and core.is_interruption(err) then
        core.rethrow(err, traceback)
    elseif not ok then
        failures.report(err, core.self(), traceback)
    end
end

---@param handler fiber.Handler
---@return boolean was_due
local function withdraw(handler)
    local was_due = core.take(state.on_shutdown, handler) ~= nil
    if was_due then
        native.count_duties(-1)
    end
    return was_due
end

---Has `fn` called once, when the fibers have ended. Last in, first out.
---@param fn function
---@return fun(): boolean withdraw
function shutdown.on_shutdown(fn)
    check.type('lowlevel.on_shutdown', 'fn', fn, 'function')
    native.count_duties(1)
    local handler = add(state.on_shutdown, fn)
    return function() return withdraw(handler) end
end

---Has `fn` called whenever a shutdown is about to cancel the fibers that are left.
---@param fn function
---@return fun() withdraw
function shutdown.on_idle(fn)
    check.type('lowlevel.on_idle', 'fn', fn, 'function')
    local handler = add(state.on_idle, fn)
    return function() state.on_idle[handler] = nil end
end

---Has `fn` called whenever a shutdown begins by cancelling every fiber.
---@param fn fun(is_final: boolean) Is told whether the script has ended.
---@return fun() withdraw
function shutdown.on_cancel_all(fn)
    check.type('lowlevel.on_cancel_all', 'fn', fn, 'function')
    local handler = add(state.on_cancel_all, fn)
    return function() state.on_cancel_all[handler] = nil end
end

local function await_fibers(is_final)
    -- The children of a dropped resumable's scope would be waited for, and end only with it.
    local find_dropped = shutdown.resumables.find_dropped
    if find_dropped and native.count_fibers() > 0
        and (is_final or native.has_detached_fibers()) then
        find_dropped()
    end
    state.is_deadlocked = native.await_fibers(is_final)
    return false
end

local function call_idle_handlers()
    local count, awaited_count = native.count_fibers()
    for _, handler in ipairs(count > 0 and list_newest_first(state.on_idle) or {}) do
        call(handler)
    end
    return select(2, native.count_fibers()) > awaited_count
end

---Clean-up may sleep or have a timeout, and nobody would advance a manual clock for it.
local function set_clock_going(is_going)
    if settings.current.clock == 'manual' then
        core.host.set_manual_clock(not is_going)
    end
end

local function cancel_the_rest()
    if native.count_fibers() == 0 then
        return false
    end
    set_clock_going(true)
    report.print_stuck(state.is_deadlocked)
    if not native.dismiss_all() then
        native.abandon_parked()
    end
    return true
end

local function close_resumables(is_final)
    if is_final and shutdown.resumables.close_all then
        shutdown.resumables.close_all()
    end
    return native.count_fibers() > 0
end

local function call_shutdown_handlers()
    local last_number = state.last_number
    for _, handler in ipairs(list_newest_first(state.on_shutdown)) do
        if withdraw(handler) then
            set_clock_going(true)
            call(handler)
        end
        if native.count_fibers() > 0 or state.last_number ~= last_number then
            return true
        end
    end
    return false
end

local function report_unseen_failures(is_final)
    failures.report_unseen(not is_final)
    return native.count_fibers() > 0
end

---Each returns whether it has made new work. If so, the list begins again.
---@type (fun(is_final: boolean): boolean)[]
local STEPS = {
    await_fibers,
    call_idle_handlers,
    cancel_the_rest,
    close_resumables,
    call_shutdown_handlers,
    report_unseen_failures,
}

local function run_steps(is_final, cancels_first)
    if cancels_first then
        set_clock_going(true)
        for _, handler in ipairs(list_newest_first(state.on_cancel_all)) do
            call(handler, is_final)
        end
        native.dismiss_all()
    end
    local position = 1
    while STEPS[position] do
        position = STEPS[position](is_final) and 1 or position + 1
    end
end

---@param is_final boolean Whether the main fiber has ended too.
---@param cancels_first boolean
function shutdown.run(is_final, cancels_first)
    local ok, err, traceback = core.try(run_steps, is_final, cancels_first)
    set_clock_going(false)
    if not ok then
        core.rethrow(err, traceback)
    end
end

---For a fiber that a shutdown has given up on.
---@param f fiber.Fiber
---@param wait string
function shutdown.note_abandoned(f, wait)
    state.abandoned_count = state.abandoned_count + 1
    report.print_abandoned(f, wait)
end

---Cancels every other fiber, and waits for their clean-up.
---@param timeout? number
---@return boolean have_all_ended False if the timeout passed first, or a fiber was abandoned.
function shutdown.cancel_all(timeout)
    timeout = check.timeout('fiber.shutdown', 'timeout', timeout)
    if not native.is_in_main() then
        errors.misuse('fiber.shutdown can be called only from the main fiber')
    end
    core.check_can_wait()
    local abandoned_count = state.abandoned_count
    return core.with_timeout(timeout, shutdown.run, false, true)
        and state.abandoned_count == abandoned_count
end

return shutdown
