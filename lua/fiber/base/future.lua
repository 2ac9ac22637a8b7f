-- Futures, fiber.promise and fiber.async.
local check = require('fiber.base.check')
local core = require('fiber.core')
local errors = require('fiber.base.errors')
local failures = require('fiber.base.failures')
local vm = require('fiber.base.vm')

---The outcome of work that may not have ended yet.
---@class fiber.Future
---@field package _event fiber.core.Event Happens once it is done.
---@field package _fiber? fiber.Fiber The one whose end is that event at the latest.
---@field package _outcome? fiber.Packed|fiber.Failure Only results have `n`.
---@field package _guard? any Reports the failure if it is collected unseen.
---@field package _on_cancel? fun(subject: any)
---@field package _on_wait? fun(subject: any)
---@field package _subject? any
local Future = {}

---A future that its holder settles.
---@class fiber.Promise: fiber.Future
local Promise = {}

local future_metatable = {__index = Future, __name = 'fiber.future'}
local promise_metatable = {__index = Promise, __name = 'fiber.promise'}

local function check_self(call, self)
    if not rawequal(getmetatable(self), promise_metatable) then
        check.self(call, self, future_metatable, 'future')
    end
end

---Looking at a future is a way to wait for it.
---@param self fiber.Future
---@return fiber.core.Event
local function event_of(self)
    local on_wait, subject = self._on_wait, self._subject
    if on_wait then
        on_wait(subject)
    end
    return self._event
end

---@param self fiber.Future
---@return boolean ok
---@return any ...
local function outcome_of(self)
    local outcome = self._outcome
    if not outcome then
        return false, errors.lost_outcome()
    elseif outcome.n then
        return true, vm.unpack(outcome, 1, outcome.n)
    end
    failures.mark_seen(outcome --[[@as fiber.Failure]])
    return false, outcome.error
end

-- For fiber.select.
future_metatable.event_of, future_metatable.outcome_of = event_of, outcome_of
promise_metatable.event_of, promise_metatable.outcome_of = event_of, outcome_of

---Waits for the outcome. A cancellation point, unless the future is done already.
---@param timeout? number
---@return boolean ok False if the work failed, or the timeout passed.
---@return any ... The results, or the error.
function Future:await(timeout)
    check_self('future:await', self)
    if not event_of(self):wait(timeout) then
        return false, errors.timed_out()
    end
    return outcome_of(self)
end

---Asks the work to stop. Never waits, and does nothing to a future that is done.
function Future:cancel()
    check_self('future:cancel', self)
    local on_cancel, subject = self._on_cancel, self._subject
    if on_cancel then
        on_cancel(subject)
    end
end

---@return boolean
function Future:is_done()
    check_self('future:is_done', self)
    return event_of(self):has_happened()
end

---Where the work raised its error; nil if it has not, or was cancelled.
---@return string?
function Future:traceback()
    check_self('future:traceback', self)
    return self._outcome and self._outcome.traceback
end

local future = {}

local function new(metatable, on_cancel, subject)
    -- The nils reserve room, which spares every future several rehashes.
    return setmetatable({
        _event = core.event(), _on_cancel = on_cancel, _subject = subject, _fiber = nil,
        _outcome = nil,
    }, metatable)
end

---A future for its maker to settle. Until then cancel() calls `on_cancel(subject)`, and each look
---at it `on_wait(subject)`. Neither may wait.
---@generic T
---@param on_cancel? fun(subject: T)
---@param subject? T
---@param on_wait? fun(subject: T)
---@return fiber.Future
function future.new(on_cancel, subject, on_wait)
    local self = new(future_metatable, on_cancel, subject)
    if on_cancel ~= nil then
        check.type('lowlevel.future', 'on_cancel', on_cancel, 'function')
    end
    if on_wait ~= nil then
        check.type('lowlevel.future', 'on_wait', on_wait, 'function')
        self._on_wait = on_wait
    end
    return self
end

---A finalizer may be settling it too, so one call of C both tests and sets the outcome.
---@param self fiber.Future
---@param outcome fiber.Packed|fiber.Failure
---@return boolean is_first
local function settle(self, outcome)
    if not self._event:set(self, '_outcome', outcome) then
        return false
    end
    self._on_cancel = nil
    if self._on_wait then
        self._on_wait = nil
    end
    self._subject = nil
    return true
end

---@param self fiber.Future
---@param ... any
---@return boolean is_first
function future.resolve(self, ...)
    check_self('promise:resolve', self)
    return settle(self, {n = select('#', ...), ...})
end

---@param self fiber.Future
---@param err any
---@param traceback? string
---@param is_handled? boolean If not, the error goes to `on_error` unless it is awaited.
---@return boolean is_first
function future.reject(self, err, traceback, is_handled)
    check_self('promise:reject', self)
    if traceback ~= nil then
        check.type('lowlevel.reject', 'traceback', traceback, 'string')
    end
    -- What unwinds an abandoned fiber is no outcome of its work.
    if self._fiber and core.is_abandoned() and self._fiber == core.self() then
        return false
    end
    local failure = {error = err, traceback = traceback, fiber = core.self()}
    if not settle(self, failure) then
        return false
    elseif not is_handled then
        self._guard = failures.hold(failure)
    end
    return true
end

---@param self fiber.Future
---@param f fiber.Fiber
local function attach(self, f)
    self._event:follow(f)
    self._fiber, self._subject, self._on_cancel = f, f, core.abort
end

---Ties a new future to the fiber that will settle it as its last deed. cancel() cancels that fiber,
---and if it ends without an outcome, the future fails.
---@param self fiber.Future
---@param f fiber.Fiber
function future.attach(self, f)
    check_self('lowlevel.attach', self)
    attach(self, f)
end

for name, method in pairs(Future) do
    Promise[name] = method
end

---Only the first of `resolve`, `reject` and `cancel` counts.
---@param ... any
---@return boolean is_first
function Promise:resolve(...)
    check.self('promise:resolve', self, promise_metatable, 'promise')
    return future.resolve(self, ...)
end

---@param err any
---@return boolean is_first
function Promise:reject(err)
    check.self('promise:reject', self, promise_metatable, 'promise')
    return future.reject(self, err, nil, core.is_cancellation(err))
end

---@param self fiber.Promise
local function cancel_promise(self)
    self:reject(errors.cancelled())
end

---@return fiber.Promise
function future.promise()
    local self = new(promise_metatable, cancel_promise)
    self._subject = self
    return self
end

local function conclude(self, ok, ...)
    if ok then
        settle(self, {n = select('#', ...), ...})
    else
        local err, traceback = ...
        future.reject(self, err, traceback, core.is_cancellation(err) and core.is_cancelled())
    end
end

local function run(self, fn, ...)
    return conclude(self, core.try(fn, ...))
end

---Calls `fn` on a new fiber, which is queued as by fiber.new.
---@param fn function
---@param ... any
---@return fiber.Future
function future.async(fn, ...)
    check.type('fiber.async', 'fn', fn, 'function')
    local self = new(future_metatable)
    attach(self, core.new(run, self, fn, ...))
    return self
end

return future
