-- Getting errors that nobody caught to `on_error`, so that none is dropped silently.
local core = require('fiber.core')
local errors = require('fiber.base.errors')
local settings = require('fiber.base.settings')
local vm = require('fiber.base.vm')

local failures = {
    ---In a pool's thread: gives a failure to the pool's owner, and returns whether it could.
    ---@type (fun(err: any, f: fiber.Fiber, traceback: string?, is_harmless: boolean?): boolean)?
    pass_on = nil,
}

---@class fiber.Failure
---@field error any
---@field traceback? string
---@field fiber fiber.Fiber
---@field unjoined? table<fiber.Fiber, true> In place of `fiber`, which it must not keep alive.
---@field number? integer Its place among the unseen ones.

local WEAK = {__mode = 'k'}

local state = {unseen = {}, count = 0}

local function cancel_everything()
    -- A host has no script, and its main fiber must stay usable.
    (core.script.fail or core.shutdown.dismiss_all)()
end

---Calls `on_error`, which may wait. If that fails, both errors are printed.
---@param err any
---@param f fiber.Fiber
---@param traceback string?
---@param is_harmless? boolean If so, it leaves the exit status alone.
function failures.report(err, f, traceback, is_harmless)
    core.keep_name(f)
    -- It has been named already, and its errors come from the force that unwinds it.
    if core.is_abandoned() then
        return
    end
    local on_error = settings.current.on_error
    if on_error == settings.report_error then
        if failures.pass_on and failures.pass_on(err, f, traceback, is_harmless) then
            return
        end
        on_error = is_harmless and settings.print_error or on_error
    end
    local ok, own_error = pcall(core.shield, on_error, err, f, traceback)
    if not ok then
        settings.report_error(err, f, traceback)
        if core.is_interruption(own_error) then
            core.raise(own_error)
        end
        core.write_error('fiber: on_error failed too: ' .. errors.to_text(own_error) .. '\n')
    end
    if settings.current.fail_fast then
        cancel_everything()
    end
end

---Takes a failure off the unseen ones, and returns whether it was one.
---@param failure fiber.Failure
---@return boolean
function failures.mark_seen(failure)
    if not core.take(state.unseen, failure) then
        return false
    end
    core.shutdown.count_duties(-1)
    return true
end

local function report_if_unseen(failure)
    if failures.mark_seen(failure) then
        local f = failure.fiber or next(failure.unjoined) or core.self()
        failures.report(failure.error, f, failure.traceback)
    end
end

local function report_from_finalizer(failure)
    -- A finalizer cannot wait, and `on_error` may. If there is no fiber to be had, the end of the
    -- script will do.
    local has_started, reporter = pcall(core.new, report_if_unseen, failure)
    if has_started then
        reporter:set_daemon(true)
    end
end

---Reports `failure` when the returned value is collected, or at the end of the script or of
---fiber.run, unless mark_seen comes first.
---@param failure fiber.Failure
---@param f? fiber.Fiber For an `unjoined` one.
---@return any sentinel
function failures.hold(failure, f)
    core.shutdown.count_duties(1)
    state.count = state.count + 1
    failure.number = state.count
    state.unseen[failure] = true
    return vm.on_collect(function()
        failure.fiber = failure.fiber or f
        if state.unseen[failure] and not state.is_keeping then
            report_from_finalizer(failure)
        end
    end)
end

---Holds the failure of a joinable fiber, whose handle keeps the result and calls it at a join.
---@param err any
---@param f fiber.Fiber
---@param traceback string?
---@return function mark_seen
function failures.keep_unjoined(err, f, traceback)
    core.keep_name(f)
    local failure =
        {error = err, traceback = traceback, unjoined = setmetatable({[f] = true}, WEAK)}
    -- A weak key lasts while a finalizer can still reach it, so the sentinel refers to the handle.
    local sentinel = failures.hold(failure, f)
    return function()
        failures.mark_seen(failure)
        return sentinel
    end
end

---@return fiber.Failure[] unseen Oldest first.
function failures.list_unseen()
    -- This also runs in a finalizer, where a compiled pairs() loop can spin for ever on LuaJIT.
    local list, next_one = {}, next(state.unseen)
    while next_one do
        list[#list + 1], next_one = next_one, next(state.unseen, next_one)
    end
    table.sort(list, function(a, b) return a.number < b.number end)
    return list
end

---Reports those that are held, oldest first.
---@param may_join_later? boolean If so, the failures of joinable fibers are left.
function failures.report_unseen(may_join_later)
    for _, failure in ipairs(failures.list_unseen()) do
        if not (may_join_later and failure.unjoined) then
            report_if_unseen(failure)
        end
    end
end

---For a test, in which nothing may hang on the collector: stops it from reporting failures. The
---function that is returned ends that, and takes those that have come since and are still unseen.
---@return fun(): fiber.Failure[]
function failures.keep_unseen()
    local count_before = state.count
    state.is_keeping = true
    return function()
        local taken = {}
        for _, failure in ipairs(failures.list_unseen()) do
            if failure.number > count_before and failures.mark_seen(failure) then
                taken[#taken + 1] = failure
            end
        end
        state.is_keeping = false
        return taken
    end
end

return failures
