-- Futures, fiber.promise and fiber.async.
local check = require('fiber.base.check')
local core = require('fiber.core')
local errors = require('fiber.base.errors')
local failures = require('fiber.base.failures')
local vm = require('fiber.base.vm')

---The outcome of work that may not have ended yet.
---@class fiber.Future
---@field package _event? fiber.core.Event Happens once it is done. Made at the first look.
---@field package _fiber? fiber.Fiber The one whose end is that event at the latest.
---@field package _outcome? fiber.Packed|fiber.Failure Only results have `n`.
---@field package _guard? any Reports the failure if it is collected unseen.
---@field package _on_cancel? fun(subject: any)
---@field package _on_wait? fun(subject: any)
---@field package _subject? any
---@field package _marks? integer Of the work's exchanges, for the region of whoever awaits it.
local Future = {}

---A future that its holder settles.
---@class fiber.Promise: fiber.Future
local Promise = {}

local future_metatable = {__index = Future, __name = 'fiber.future'}
local promise_metatable = {__index = Promise, __name = 'fiber.promise'}

local FIBER_METATABLE = getmetatable(core.self())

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
    local event = self._event
    if not event then
        event = core.event()
        if self._fiber then
            event:follow(self._fiber)
        end
        self._event = event
        if self._outcome then
            event:set()
        end
    end
    return event
end

---@param self fiber.Future
---@return boolean ok
---@return any ...
local function outcome_of(self)
    local outcome = self._outcome
    if self._marks then
        core.mark(self._marks)
    end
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
    -- The work may be in the middle of an exchange, and cannot tell the caller's region itself.
    if not self._outcome and (self._fiber or self._on_wait) then
        core.mark('cancelled_part')
    end
    if self._fiber and not self._outcome then
        core.abort(self._fiber)
    elseif on_cancel then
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

---A future for its maker to settle. Until then cancel() calls `on_cancel(subject)`, and each look
---at it `on_wait(subject)`. Neither may wait.
---@generic T
---@param on_cancel? fun(subject: T)
---@param subject? T
---@param on_wait? fun(subject: T)
---@return fiber.Future
function future.new(on_cancel, subject, on_wait)
    -- The nils reserve room, which spares every future several rehashes.
    if on_cancel == nil and on_wait == nil then
        return setmetatable({_event = nil, _fiber = nil, _outcome = nil}, future_metatable)
    end
    check.optional('lowlevel.future', 'on_cancel', on_cancel, 'function')
    check.optional('lowlevel.future', 'on_wait', on_wait, 'function')
    return setmetatable({_on_cancel = on_cancel, _subject = subject, _on_wait = on_wait,
        _event = nil, _outcome = nil}, future_metatable)
end

---A finalizer may be settling it too, so one call of C both tests and sets the outcome.
---@param self fiber.Future
---@param outcome fiber.Packed|fiber.Failure
---@return boolean is_first
local function settle(self, outcome)
    if not core.settle(self, outcome) then
        return false
    elseif self._on_cancel or self._on_wait then
        self._on_cancel, self._on_wait, self._subject = nil, nil, nil
    end
    return true
end

---@param self fiber.Future
---@param ... any
---@return boolean is_first
function future.resolve(self, ...)
    if getmetatable(self) ~= future_metatable then
        check_self('promise:resolve', self)
    end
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

---Ties a new future to the fiber that will settle it as its last deed. cancel() cancels that fiber,
---and if it ends without an outcome, the future fails.
---@param self fiber.Future
---@param f fiber.Fiber
function future.attach(self, f)
    if getmetatable(self) ~= future_metatable or getmetatable(f) ~= FIBER_METATABLE then
        check_self('lowlevel.attach', self)
        core.event():follow(f)
    end
    if self._fiber then
        errors.misuse('lowlevel.attach: the future is in use already')
    elseif self._event then
        self._event:follow(f)
    end
    self._fiber = f
end

---@param self fiber.Future
---@param marks integer? From take_marks.
function future.pass_marks(self, marks)
    if marks ~= nil or getmetatable(self) ~= future_metatable then
        check_self('lowlevel.pass_marks', self)
        check.optional('lowlevel.pass_marks', 'marks', marks, 'number')
        self._marks = marks
    end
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
    local self = setmetatable(
        {_on_cancel = cancel_promise, _subject = nil, _event = nil, _outcome = nil},
        promise_metatable)
    self._subject = self
    return self
end

local function conclude(self, ok, ...)
    future.pass_marks(self, core.take_marks())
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
    local self = future.new()
    self._fiber = core.new(run, self, fn, ...)
    return self
end

return future
