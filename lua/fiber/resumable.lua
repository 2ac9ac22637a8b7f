-- A call stack that is driven by hand. Unlike a coroutine, it can suspend under C frames.
require('fiber')
local side_stacks = require('fiber.resumable.side_stacks')
local check = require('fiber.base.check')
local core = require('fiber.core')
local errors = require('fiber.base.errors')
local failures = require('fiber.base.failures')
local shutdown = require('fiber.base.shutdown')
local vm = require('fiber.base.vm')

-- One that is being closed and swallows the error this often is left where it is.
local MOST_REFUSALS = 100
-- Each level has a stack of its own, so no overflow would stop a runaway recursion.
local DEEPEST_NESTING = 10000
-- The collector cannot see a stack. Once this many are in use, each new one counts as so many KiB.
local UNCOUNTED_STACKS, STACK_WEIGHT = 256, 8

---@class fiber.Resumable
---@field package _fn? function
---@field package _status 'new'|'running'|'suspended'|'terminated'
---@field package _stack? fiber.core.SideStack
---@field package _outcome? fiber.Packed What core.try gave for `_fn`.
---@field package _closing? fiber.Error The error that unwinds it.
---@field package _refusals integer
---@field package _depth integer How many resumables it ran in when it was last driven, plus 1.
---@field package _guard? any
local Resumable = {}

local metatable = {__index = Resumable, __name = 'fiber.resumable'}

local state = {
    -- The values are alive on the fibers' stacks, and the keys are while they run.
    running_in = setmetatable({}, {__mode = 'kv'}),
    started = setmetatable({}, {__mode = 'k'}),
    start_count = 0,
    end_count = 0,
    -- Collected while suspended, and yet to be unwound.
    dropped = {},
    is_unwinding_dropped = false,
    is_unwinding_queued = false,
}

---@param call string
---@param self fiber.Resumable
---@param wanted string
local function check_status(call, self, wanted)
    check.self(call, self, metatable, 'resumable')
    if self._status ~= wanted then
        errors.raise('FiberError', '%s: the resumable must be %s, but is %s',
            call, wanted, self._status)
    end
end

---Returns or raises, for a flag and values as core.try gives them.
---@param ok boolean
local function deliver(ok, ...)
    if not ok then
        core.rethrow(...)
    end
    return ...
end

---@param self fiber.Resumable
local function terminate(self)
    self._status, self._fn, self._stack = 'terminated', nil, nil
    state.started[self], state.end_count = nil, state.end_count + 1
    core.shutdown.count_duties(-1)
end

---@param self fiber.Resumable
---@param driver fiber.Fiber
---@param outer fiber.Resumable?
---@param is_stack_alive boolean
local function come_back(self, driver, outer, is_stack_alive, ...)
    state.running_in[driver] = outer
    if is_stack_alive and not self._outcome then
        self._status = 'suspended'
        return ...
    end
    local stack = self._stack
    terminate(self)
    if is_stack_alive then
        side_stacks.give_back(stack)
    end
    self._outcome = self._outcome or vm.pack(false, ...)
    deliver(vm.unpack(self._outcome, 1, 3))
end

---Runs it until it suspends or ends. The other arguments are for its side stack.
---@param self fiber.Resumable
local function drive(self, ...)
    local driver = core.self()
    local outer = state.running_in[driver]
    state.running_in[driver] = self
    self._status, self._depth = 'running', outer and outer._depth + 1 or 1
    return come_back(self, driver, outer, core.side_stack.enter(self._stack, ...))
end

local function close_reporting(self)
    if self._status == 'suspended' then
        local ok, err, traceback = core.try(self.close, self)
        if not ok then
            failures.report(err, core.self(), traceback)
        end
    end
end

---Each gets a fiber of its own, since its clean-up may wait.
local function unwind_dropped()
    -- Clean-up that starts a resumable comes here again.
    if state.is_unwinding_dropped then
        return
    end
    state.is_unwinding_dropped = true
    while #state.dropped > 0 do
        local self = vm.pop(state.dropped)
        if not pcall(core.create, close_reporting, self) then
            -- There is no fiber to be had. The next call will do, or the script's end.
            vm.append(state.dropped, self)
            break
        end
    end
    state.is_unwinding_dropped = false
end

---Called by a finalizer, which must not switch.
---@param self fiber.Resumable
local function note_dropped(self)
    if self._status ~= 'suspended' then
        return
    end
    vm.append(state.dropped, self)
    if not state.is_unwinding_queued then
        state.is_unwinding_queued = pcall(core.new, function()
            state.is_unwinding_queued = false
            unwind_dropped()
        end)
    end
end

---Or a program that drops many, and never waits, would pile up their stacks.
local function reclaim_stacks()
    core.check_can_wait()
    if state.start_count - state.end_count > UNCOUNTED_STACKS and collectgarbage('isrunning') then
        vm.charge_collector(STACK_WEIGHT)
    end
    unwind_dropped()
end

---@param self fiber.Resumable
---@param context fiber.Context? The starter's.
local function run(self, context, ...)
    core.set_context(context)
    self._outcome = vm.pack(core.try(self._fn, ...))
    core.set_context(nil)
end

---Calls the function with these arguments.
---@param ... any
---@return any ... What it passes to `suspend`, or nothing if it has ended.
function Resumable:start(...)
    reclaim_stacks()
    check_status('resumable:start', self, 'new')
    local outer = state.running_in[core.self()]
    if outer and outer._depth >= DEEPEST_NESTING then
        errors.raise('FiberError', 'resumable:start: more than %d are nested', DEEPEST_NESTING)
    end
    self._guard = vm.on_collect(function() note_dropped(self) end)
    local stack = side_stacks.take()
    if self._status ~= 'new' then
        -- A finalizer has closed it meanwhile.
        side_stacks.give_back(stack)
        check_status('resumable:start', self, 'new')
    end
    self._stack = stack
    core.shutdown.count_duties(1)
    state.start_count = state.start_count + 1
    state.started[self] = state.start_count
    return drive(self, run, self, core.context(), ...)
end

---Makes `suspend` return these values.
---@param ... any
---@return any ... What it passes to the next `suspend`, or nothing if it has ended.
function Resumable:resume(...)
    check_status('resumable:resume', self, 'suspended')
    core.side_stack.check_can_enter(self._stack)
    return drive(self, true, ...)
end

---Makes `suspend` raise `err`.
---@param err any
---@return any ... What it passes to the next `suspend`, or nothing if it has ended.
function Resumable:throw(err)
    check_status('resumable:throw', self, 'suspended')
    core.side_stack.check_can_enter(self._stack)
    return drive(self, false, err)
end

---@return 'new'|'running'|'suspended'|'terminated'
function Resumable:status()
    check.self('resumable:status', self, metatable, 'resumable')
    return self._status
end

---What the function returned.
---@return any ...
function Resumable:result()
    check_status('resumable:result', self, 'terminated')
    local outcome = self._outcome or {}
    if not outcome[1] then
        errors.raise('FiberError', 'resumable:result: the function did not return, but %s',
            self._closing and 'was closed' or 'raised an error')
    end
    return vm.unpack(outcome, 2, outcome.n)
end

---Unwinds a suspended resumable, so that its clean-up runs, and raises any error of that.
function Resumable:close()
    check.self('resumable:close', self, metatable, 'resumable')
    if self._status == 'terminated' then
        return
    end
    local closing = errors.new('FiberError', core.closing_message)
    if self._status == 'new' then
        self._status, self._fn, self._closing = 'terminated', nil, closing
        return
    end
    check_status('resumable:close', self, 'suspended')
    core.side_stack.check_can_enter(self._stack)
    self._closing = closing
    local ok, err, traceback = core.try(drive, self, false, closing)
    if self._status == 'suspended' then
        terminate(self)
        errors.raise('FiberError', 'resumable:close: the function keeps suspending')
    elseif not ok and not rawequal(err, closing) then
        core.rethrow(err, traceback)
    end
end

metatable.__close = Resumable.close

---@class fiber.resumable
local resumable = {}

---@param fn function
---@return fiber.Resumable
function resumable.new(fn)
    check.type('resumable.new', 'fn', fn, 'function')
    return setmetatable({_fn = fn, _status = 'new', _refusals = 0, _depth = 0}, metatable)
end

---The resumable that the caller runs in, if any.
---@return fiber.Resumable?
function resumable.current()
    return state.running_in[core.self()]
end

---Returns these values to whoever started or resumed the current resumable.
---@param ... any
---@return any ... What `resume` passes.
function resumable.suspend(...)
    local self = resumable.current()
    if not self then
        return errors.raise('FiberError', 'resumable.suspend: not inside a resumable')
    elseif self._closing and self._refusals < MOST_REFUSALS then
        self._refusals = self._refusals + 1
        core.raise(self._closing)
    end
    return deliver(core.side_stack.suspend(self._stack, ...))
end

---An iterator: each call starts or resumes `fn`, and gives what it passes to `suspend`. On Lua
---5.4 a `for` loop that is left early closes it.
---@param fn function
---@return function iterator
---@return nil
---@return nil
---@return fiber.Resumable closing_value
function resumable.wrap(fn)
    check.type('resumable.wrap', 'fn', fn, 'function')
    local self = resumable.new(fn)
    local function iterator(...)
        if self._status == 'new' then
            return self:start(...)
        elseif self._status ~= 'terminated' then
            return self:resume(...)
        end
    end
    return iterator, nil, nil, self
end

-- LuaJIT's traces keep the first few closures of a function alive, so let those be nobody's.
for _ = 1, 3 do
    resumable.wrap(print)
end

function shutdown.resumables.find_dropped()
    if state.start_count > state.end_count then
        collectgarbage()
    end
end

-- At the end of the script: the newest first, as finalizers go.
function shutdown.resumables.close_all()
    local list = {}
    for self in pairs(state.started) do
        if self._status == 'suspended' then
            list[#list + 1] = self
        end
    end
    table.sort(list, function(a, b) return state.started[a] > state.started[b] end)
    for _, self in ipairs(list) do
        core.create(close_reporting, self)
    end
end

return require('fiber.base.modules').publish('fiber.resumable', resumable)
