-- The building blocks on which scopes, sagas, executors and the rest stand, for users' own
-- combinators. docs/lowlevel.md describes them.
local check = require('fiber.base.check')
local core = require('fiber.core')
local errors = require('fiber.base.errors')
local failures = require('fiber.base.failures')
local future = require('fiber.base.future')
local context = require('fiber.base.context')
local shutdown = require('fiber.base.shutdown')
require('fiber.base.runtime')

---@class fiber.lowlevel
local lowlevel = {
    try = core.try,
    rethrow = core.rethrow,
    is_cancellation = core.is_cancellation,
    is_interruption = core.is_interruption,

    cancel_scope = core.cancel_scope,
    background = core.background,
    current_scope = core.current_scope,
    current_label = core.current_label,
    is_cancelled = core.is_cancelled,
    mark = core.mark,
    has_mark = core.has_mark,
    take_marks = core.take_marks,
    pass_marks = future.pass_marks,

    future = future.new,
    resolve = future.resolve,
    reject = future.reject,
    attach = future.attach,

    pause = core.pause,
    share_thread = core.share_thread,
    can_wait = core.can_wait,
    check_can_wait = core.check_can_wait,
    name_waits = core.name_waits,
    was_read = core.was_read,
    resize_if_idle = core.resize_if_idle,

    is_main = core.shutdown.is_in_main,
    is_daemon = core.is_daemon,
    clear_storage = core.clear_storage,
    next_task = core.next_task,
    capture_context = context.capture,
    with_context = context.with_captured,

    on_idle = shutdown.on_idle,
    on_cancel_all = shutdown.on_cancel_all,
    on_shutdown = shutdown.on_shutdown,
}

---The library's one definition of failure: a task has failed if it raised, or returned nil or false
---and then an error.
---@param ok boolean With the rest, what `try` gave for the task.
---@return boolean has_failed
---@return any err
---@return string? traceback
function lowlevel.has_failed(ok, first, second)
    if not ok then
        return true, first, second
    elseif first or not second then
        return false
    end
    return true, second
end

local function clean_up_and_pass_on(clean_up, subject, ok, ...)
    clean_up(subject)
    if not ok then
        core.rethrow(...)
    end
    return ...
end

---Calls `fn(...)`, and then `clean_up(subject)`, however that ends. Returns or raises as `fn` did.
---@generic T
---@param clean_up fun(subject: T)
---@param subject T
---@param fn function
---@param ... any
---@return any ...
function lowlevel.finally(clean_up, subject, fn, ...)
    check.type('lowlevel.finally', 'clean_up', clean_up, 'function')
    return clean_up_and_pass_on(clean_up, subject, core.try(fn, ...))
end

---An error object like the module's own.
---@param kind string Its `type`.
---@param message string
---@return fiber.Error
function lowlevel.new_error(kind, message)
    check.type('lowlevel.new_error', 'type', kind, 'string')
    check.type('lowlevel.new_error', 'message', message, 'string')
    return errors.new(kind, message)
end

---Gives an error that no caller will get to `on_error`, which may wait.
---@param err any
---@param f? fiber.Fiber Where it happened; by default the caller.
---@param traceback? string
---@param is_harmless? boolean If so, it leaves the exit status alone.
function lowlevel.report(err, f, traceback, is_harmless)
    if traceback ~= nil then
        check.type('lowlevel.report', 'traceback', traceback, 'string')
    end
    failures.report(err, f or core.self(), traceback, is_harmless)
end

---Calls `fn` when the running fiber ends, or clears its storage for another task. `fn` is told
---whether the fiber has raised or was itself cancelled, and must neither wait nor raise.
---@param fn fun(was_cut_short: boolean)
function lowlevel.on_end(fn)
    check.type('lowlevel.on_end', 'fn', fn, 'function')
    core.append(core.end_callbacks(), fn)
end

---A number from 0 up to 1 that leaves math.random alone, and that a test's seed replays.
---@return number
function lowlevel.random()
    -- The scheduler's numbers are the same in every process, so the clock is stirred in; but not
    -- one that stands still, as a test's does.
    local now = core.now()
    local noise = now ~= core.now() and now % 1 * 1e6 or 0
    return (core.random(2 ^ 30) / 2 ^ 30 + noise) % 1
end

return require('fiber.base.modules').publish('fiber.lowlevel', lowlevel)
