-- Futures, and fiber.async.
local check = require('fiber.internal.check')
local core = require('fiber.core')
local errors = require('fiber.internal.errors')
local failures = require('fiber.internal.failures')
local shared = require('fiber.internal.shared')
local vm = require('fiber.internal.vm')

---The outcome of work that may not have ended yet.
---@class fiber.Future
---@field package _latch fiber.core.Latch Open once it is done. fiber.select reads this field.
---@field package _fiber? fiber.Fiber The one whose end opens the latch at the latest.
---@field package _results? fiber.Packed
---@field package _failure? fiber.Failure
---@field package _guard? any Reports the failure if it is collected unseen.
---@field package _on_cancel? fun(subject: any)
---@field package _on_wait? fun(subject: any) While it is set, fiber.select calls is_done.
---@field package _subject? any
local Future = {}

local metatable = shared('future_metatable', {__index = Future, __name = 'fiber.future'})

---@param self fiber.Future
local function announce_wait(self)
    if self._on_wait then
        self._on_wait(self._subject)
    end
end

---@return fiber.Error
local function lost_outcome()
    return errors.new('FiberError', 'the fiber left no outcome: it had no memory or was abandoned')
end

---Waits for the outcome. A cancellation point, unless the future is done already.
---@param timeout? number
---@return boolean ok False if the work failed, or the timeout passed.
---@return any ... The results, or the error.
function Future:await(timeout)
    check.self('future:await', self, metatable, 'future')
    announce_wait(self)
    if not self._latch:wait(timeout) then
        return false, errors.timed_out()
    end
    local failure = self._failure
    if failure then
        failures.mark_seen(failure)
        return false, failure.error
    elseif not self._results then
        return false, lost_outcome()
    end
    return true, vm.unpack(self._results, 1, self._results.n)
end

---Asks the work to stop. Never waits, and does nothing to a future that is done.
function Future:cancel()
    check.self('future:cancel', self, metatable, 'future')
    if self._on_cancel then
        self._on_cancel(self._subject)
    end
end

---@return boolean
function Future:is_done()
    check.self('future:is_done', self, metatable, 'future')
    -- Polling is a way to wait.
    announce_wait(self)
    return self._latch:is_open()
end

---Where the work raised its error; nil if it has not, or was cancelled.
---@return string?
function Future:traceback()
    check.self('future:traceback', self, metatable, 'future')
    return self._failure and self._failure.traceback
end

local future = {}

---A future for its maker to settle, once, with `succeed` or `fail`.
---@return fiber.Future
function future.new()
    -- The nils reserve room, which spares every future several rehashes.
    return setmetatable({
        _latch = core.latch(), _fiber = nil, _results = nil, _on_cancel = nil, _subject = nil,
    }, metatable)
end

---Makes cancel() call `on_cancel(subject)` until the future is settled. That must not wait.
---@generic T
---@param self fiber.Future
---@param on_cancel fun(subject: T)
---@param subject T
function future.on_cancel(self, on_cancel, subject)
    self._on_cancel, self._subject = on_cancel, subject
end

---Makes each look at the future call `on_wait` with the subject of `on_cancel`, until it is
---settled. That must not wait.
---@param self fiber.Future
---@param on_wait fun(subject: any)
function future.on_wait(self, on_wait)
    self._on_wait = on_wait
end

---@param self fiber.Future
local function release_waiters(self)
    self._on_cancel, self._subject = nil, nil
    if self._on_wait then
        self._on_wait = nil
    end
    self._latch:open()
end

---@param self fiber.Future
---@param ... any
function future.succeed(self, ...)
    self._results = {n = select('#', ...), ...}
    release_waiters(self)
end

---@param self fiber.Future
---@param err any
---@param traceback string?
---@param is_accounted_for boolean If false, the error goes to `on_error` unless it is awaited.
function future.fail(self, err, traceback, is_accounted_for)
    self._failure = failures.capture(err, traceback)
    release_waiters(self)
    if not is_accounted_for then
        self._guard = failures.hold(self._failure)
    end
end

---Settles a future with what core.try returned in the running fiber.
---@param self fiber.Future
---@param ok boolean
---@param ... any
function future.settle(self, ok, ...)
    if ok then
        return future.succeed(self, ...)
    end
    local err, traceback = ...
    future.fail(self, err, traceback, failures.is_own_cancellation(err))
end

---Ties a future to the fiber that will settle it as its last deed. cancel() cancels that fiber.
---@param self fiber.Future
---@param f fiber.Fiber
function future.tie(self, f)
    self._fiber = f
    self._latch:follow(f)
    future.on_cancel(self, core.abort, f)
end

future.lost_outcome = lost_outcome

local function run(self, fn, ...)
    future.settle(self, core.try(fn, ...))
end

---Calls `fn` on a new fiber, which is queued as by fiber.new.
---@param fn function
---@param ... any
---@return fiber.Future
function future.async(fn, ...)
    check.type('fiber.async', 'fn', fn, 'function')
    local self = future.new()
    future.tie(self, core.new(run, self, fn, ...))
    return self
end

return future
