-- fiber.scope: fibers that cannot outlive the call that started them.
local check = require('fiber.internal.check')
local core = require('fiber.core')
local errors = require('fiber.internal.errors')
local failures = require('fiber.internal.failures')
local future = require('fiber.internal.future')
local vm = require('fiber.internal.vm')

---@class fiber.Scope
---@field package _token fiber.core.Token Its node in the cancellation tree.
---@field package _state 'open'|'deferring'|'ended'
---@field package _deferred function[]
---@field package _results? fiber.Packed The body's.
---@field package _failure? fiber.Failure The first one.
---@field package _closing? fiber.Error Unwinds the resumable around it, unless a failure does.
---@field package _was_cut_short boolean Whether a cancellation ended the body or a child.
---@field package _has_lost_child boolean Whether one ended without an outcome.
local Scope = {}

local metatable = {__index = Scope, __name = 'fiber.scope'}

---Called in the fiber that met the error.
---@param self fiber.Scope
---@param err any
---@param traceback string?
local function note_error(self, err, traceback)
    if self._state == 'open' and failures.is_own_cancellation(err) then
        self._was_cut_short = true
    elseif failures.is_closing(err) then
        self._closing = err
        core.cancel_token(self._token)
    elseif not self._failure then
        self._failure = failures.capture(err, traceback)
        core.cancel_token(self._token)
    else
        failures.report(err, core.self(), traceback)
    end
end

---@param self fiber.Scope
---@param outcome fiber.Future
---@param ok boolean
local function end_child(self, outcome, ok, ...)
    if ok then
        future.succeed(outcome, ...)
    else
        local err, traceback = ...
        future.fail(outcome, err, traceback, true)
        note_error(self, err, traceback)
    end
    core.confirm_outcome()
end

local function run_child(self, outcome, fn, ...)
    end_child(self, outcome, core.try(fn, ...))
end

---Starts a child, which is queued as by fiber.new.
---@param fn function
---@param ... any
---@return fiber.Future
function Scope:spawn(fn, ...)
    check.self('scope:spawn', self, metatable, 'scope')
    check.type('scope:spawn', 'fn', fn, 'function')
    if self._state ~= 'open' then
        errors.misuse('scope:spawn: the scope has ended')
    end
    local outcome = future.new()
    local child = core.new(run_child, self, outcome, fn, ...)
    core.adopt(self._token, child)
    future.tie(outcome, child)
    return outcome
end

---Has `fn` called, shielded, after the last child has ended. Last in, first out.
---@param fn function
function Scope:defer(fn)
    check.self('scope:defer', self, metatable, 'scope')
    check.type('scope:defer', 'fn', fn, 'function')
    if self._state == 'ended' then
        errors.misuse('scope:defer: the scope has ended')
    end
    self._deferred[#self._deferred + 1] = fn
end

---Cancels the body and the children. The scope then ends without an error.
function Scope:cancel()
    check.self('scope:cancel', self, metatable, 'scope')
    core.cancel_token(self._token)
end

---@param self fiber.Scope
---@param fn function
local function try(self, fn, ...)
    local ok, err, traceback = core.try(fn, ...)
    if not ok then
        note_error(self, err, traceback)
    end
end

---@param self fiber.Scope
---@param fn function
local function call_body(self, fn)
    self._results = vm.pack(fn(self))
end

---`assert` and `error` put a position before a string.
local function is_raised_again(err, original)
    return rawequal(err, original) or type(err) == 'string' and type(original) == 'string'
        and err:match('^[^\n]-:%d+: (.*)$') == original
end

---@param self fiber.Scope
---@param fn function
local function run_body(self, fn)
    local ok, err, traceback = core.try(call_body, self, fn)
    -- A body that awaited the failed child and raised its error again adds no second failure.
    if not ok and not (self._failure and is_raised_again(err, self._failure.error)) then
        note_error(self, err, traceback)
    end
    -- Only a deadlock or Ctrl-C ends the wait early, and that failure cancels the children.
    try(self, core.join_children, self._token)
    self._has_lost_child = not core.join_children(self._token)
end

local scope = {}

---Calls `fn(scope)` and returns its results once every child has ended. The first failure cancels
---the body and the other children, and is raised.
---@param fn fun(scope: fiber.Scope): ...
---@return any ...
function scope.run(fn)
    check.type('fiber.scope', 'fn', fn, 'function')
    -- Where it could not wait for its children, they would outlive it.
    core.check_can_switch()
    ---@type fiber.Scope
    local self = setmetatable({
        _token = core.new_token(),
        _state = 'open',
        _deferred = {},
        _was_cut_short = false,
        _has_lost_child = false,
    }, metatable)
    try(self, core.under_token, function() run_body(self, fn) end, self._token)
    self._state = 'deferring'
    while #self._deferred > 0 do
        try(self, core.shield, table.remove(self._deferred))
    end
    self._state = 'ended'

    if self._failure then
        core.rethrow(self._failure.error, self._failure.traceback)
    elseif self._closing then
        core.raise(self._closing)
    elseif self._was_cut_short or self._has_lost_child then
        -- Raises if the cancellation came from outside.
        core.testcancel()
    end
    if self._has_lost_child then
        core.raise(future.lost_outcome())
    elseif self._results then
        return vm.unpack(self._results, 1, self._results.n)
    end
end

---Whether the scope, or anything around it, is cancelled.
---@param self fiber.Scope
---@return boolean
function scope.is_cancelled(self)
    return core.is_token_cancelled(self._token)
end

return scope
