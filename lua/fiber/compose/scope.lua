-- fiber.scope: fibers that cannot outlive the call that started them.
local check = require('fiber.base.check')
local errors = require('fiber.base.errors')
local fiber = require('fiber')
local lowlevel = require('fiber.lowlevel')
local stages = require('fiber.compose.stages')
local vm = require('fiber.base.vm')

---@class fiber.Scope
---@field package _region fiber.CancelScope
---@field package _state 'open'|'deferring'|'ended'
---@field package _deferred function[]
---@field package _results? fiber.Packed The body's.
---@field package _failure? fiber.Failure The first one.
---@field package _interruption? fiber.Failure Ctrl-C, or the closing of the resumable around it.
---@field package _was_cut_short boolean Whether a cancellation ended the body or a child.
---@field package _has_lost_child boolean Whether one ended without an outcome.
local Scope = {}

local metatable = {__index = Scope, __name = 'fiber.scope'}

---Called in the fiber that met the error.
---@param self fiber.Scope
---@param err any
---@param traceback string?
local function note_error(self, err, traceback)
    if self._state == 'open' and lowlevel.is_cancellation(err) and lowlevel.is_cancelled() then
        self._was_cut_short = true
        return
    end
    local failure = {error = err, traceback = traceback, fiber = fiber.self()}
    if lowlevel.is_interruption(err) then
        self._interruption = failure
    elseif not self._failure then
        self._failure = failure
    else
        return lowlevel.report(err, failure.fiber, traceback)
    end
    self._region:cancel()
end

---@param self fiber.Scope
---@param future fiber.Future
---@param ok boolean
local function end_child(self, future, ok, ...)
    if ok then
        return lowlevel.resolve(future, ...)
    end
    local err, traceback = ...
    lowlevel.reject(future, err, traceback, true)
    note_error(self, err, traceback)
end

local function run_child(self, future, fn, ...)
    return end_child(self, future, lowlevel.try(fn, ...))
end

---@param call string
---@param self fiber.Scope
local function check_open(call, self)
    check.self(call, self, metatable, 'scope')
    if self._state ~= 'open' then
        errors.misuse('%s: the scope has ended', call)
    end
end

---Starts a child, which is queued as by fiber.new.
---@param fn function
---@param ... any
---@return fiber.Future
function Scope:spawn(fn, ...)
    if getmetatable(self) ~= metatable or self._state ~= 'open' or type(fn) ~= 'function' then
        check_open('scope:spawn', self)
        check.type('scope:spawn', 'fn', fn, 'function')
    end
    local future = lowlevel.future()
    lowlevel.attach(future, self._region:spawn(run_child, self, future, fn, ...))
    return future
end

---Starts a child that is cancelled once the body and the other children have ended.
---@param fn function
---@param ... any
---@return fiber.Future
function Scope:background(fn, ...)
    check_open('scope:background', self)
    check.type('scope:background', 'fn', fn, 'function')
    local future = lowlevel.future()
    lowlevel.attach(future, self._region:background(run_child, self, future, fn, ...))
    return future
end

---Submits a task that is a child: it is cancelled with the scope, and waited for.
---@param executor fiber.Executor
---@param fn fiber.Task
---@param ... any
---@return fiber.Future
function Scope:submit(executor, fn, ...)
    check_open('scope:submit', self)
    check.executor('scope:submit', executor)
    return executor:_submit_in(self, fn, ...)
end

---A channel of what `iterator()` gives. It takes no more once `stop` is closed.
---@param iterator fun(): any
---@param options? {stop: fiber.Channel?}
---@return fiber.Channel
function Scope:source(iterator, options)
    check_open('scope:source', self)
    return stages.source(self, self._region, iterator, options)
end

---A channel of the first results of `fn(item)`. A lone nil leaves the item out.
---@param input fiber.Channel|any[]|fun(): any
---@param fn fiber.Task
---@param options? fiber.StageOptions
---@return fiber.Channel
function Scope:map(input, fn, options)
    check_open('scope:map', self)
    return stages.map(self, self._region, input, fn, options)
end

---The last stage: calls `fn(item)` for each. The scope waits for it.
---@param input fiber.Channel|any[]|fun(): any
---@param fn fiber.Task
---@param options? fiber.StageOptions
---@return fiber.Future
function Scope:each(input, fn, options)
    check_open('scope:each', self)
    return stages.each(self, input, fn, options)
end

---Has `fn` called, shielded, after the last child has ended. Last in, first out.
---@param fn function
function Scope:defer(fn)
    check.self('scope:defer', self, metatable, 'scope')
    check.type('scope:defer', 'fn', fn, 'function')
    if self._state == 'ended' then
        errors.misuse('scope:defer: the scope has ended')
    end
    vm.append(self._deferred, fn)
end

---Cancels the body and the children. The scope then ends without an error.
function Scope:cancel()
    check.self('scope:cancel', self, metatable, 'scope')
    self._region:cancel()
end

---@param self fiber.Scope
---@param fn function
---@return boolean ok
local function try(self, fn, ...)
    local ok, err, traceback = lowlevel.try(fn, ...)
    if not ok then
        note_error(self, err, traceback)
    end
    return ok
end

---@param self fiber.Scope
---@param fn function
local function call_body(self, fn, ...)
    self._results = vm.pack(fn(self, ...))
end

---`assert` and `error` put a position before a string.
local function is_raised_again(err, original)
    return rawequal(err, original) or type(err) == 'string' and type(original) == 'string'
        and err:match('^[^\n]-:%d+: (.*)$') == original
end

---A finalizer may spawn a child at any time while the scope is open, so it is closed first and
---joined last.
---@param self fiber.Scope
local function join(self)
    self._region:join()
    self._state = 'deferring'
    self._has_lost_child = not self._region:join()
end

---@param self fiber.Scope
---@param fn function
local function run_body(self, fn, ...)
    local ok, err, traceback = lowlevel.try(call_body, self, fn, ...)
    -- A body that awaited the failed child and raised its error again adds no second failure.
    if not ok and not (self._failure and is_raised_again(err, self._failure.error)) then
        note_error(self, err, traceback)
    end
    -- Only a deadlock or Ctrl-C ends the wait early, and that failure cancels the children.
    if not try(self, join, self) then
        join(self)
    end
end

local scope = {}

---Calls `fn(scope, ...)` and returns its results once every child has ended. The first failure
---cancels the body and the other children, and is raised.
---@param fn fun(scope: fiber.Scope, ...: any): ...
---@param ... any
---@return any ...
function scope.run(fn, ...)
    check.type('fiber.scope', 'fn', fn, 'function')
    -- Where it could not wait for its children, they would outlive it.
    lowlevel.check_can_wait()
    local region = lowlevel.cancel_scope()
    ---@type fiber.Scope
    local self = setmetatable({
        _region = region,
        _state = 'open',
        _deferred = {},
        _was_cut_short = false,
        _has_lost_child = false,
    }, metatable)
    try(self, region.run, region, run_body, self, fn, ...)
    self._state = 'deferring'
    while #self._deferred > 0 do
        try(self, fiber.shield, vm.pop(self._deferred))
    end
    self._state = 'ended'

    local failure, interruption = self._failure, self._interruption
    -- A failure unwinds a resumable as well as its closing does, but must not hide Ctrl-C.
    if failure and interruption and type(interruption.error) == 'string' then
        lowlevel.report(failure.error, failure.fiber, failure.traceback)
        failure = nil
    end
    failure = failure or interruption
    if failure then
        lowlevel.rethrow(failure.error, failure.traceback)
    elseif self._was_cut_short or self._has_lost_child then
        -- Raises if the cancellation came from outside.
        fiber.testcancel()
    end
    if self._has_lost_child then
        lowlevel.rethrow(errors.lost_outcome())
    elseif self._results then
        return vm.unpack(self._results, 1, self._results.n)
    end
end

---@param self fiber.Scope
local function call_with_region(self, fn)
    fn(self._region)
end

---A scope whose body gets the bare cancel scope: for children that need no future, as they catch
---their own errors.
---@param fn fun(region: fiber.CancelScope)
function scope.run_bare(fn)
    scope.run(call_with_region, fn)
end

return scope
