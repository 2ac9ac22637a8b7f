-- The part of the fiber API that the random programs use, in plain Lua. One result per function.
local scheduler = require('spec.support.model.scheduler')

local check_cancelled, park = scheduler.check_cancelled, scheduler.park
local wake_all = scheduler.wake_all

local TIMED_OUT = {type = 'TimedOut'}

local model = {run = scheduler.run}

local function class()
    local methods = {}
    methods.__index = methods
    return methods
end

local function is_cancellation(err)
    return type(err) == 'table' and err.type == 'FiberIsCancelled'
end

local on_error

function model.configure(settings)
    on_error = settings.on_error
end

-- Select, of which put, get and await are special cases.

local function is_ready(case)
    local ch = case.get or case.put
    if case.get then
        return ch.closed or #ch.buffer > 0 or #ch.writers > 0
    elseif case.put then
        return ch.closed or #ch.buffer < ch.capacity or #ch.readers > 0
    end
    return case.await ~= nil and case.await.is_settled
end

local function perform(case)
    local ch = case.get or case.put
    if case.get then
        local writer = scheduler.wake_one(ch.writers, 'done')
        ch.buffer[#ch.buffer + 1] = writer and writer.value
        return #ch.buffer > 0, table.remove(ch.buffer, 1)
    elseif case.put and not ch.closed then
        local reader = scheduler.wake_one(ch.readers, 'done')
        if reader then
            reader.received = case.value
        else
            table.insert(ch.buffer, case.value)
        end
        return true
    end
    return false
end

local function would_fail(case)
    return case.put and case.put.closed or case.get and case.get.closed and #case.get.buffer == 0
end

-- The model has no dice: `hint` is what the real select chose, and counts only if it is ready.
-- There is none if it raised, as a cancelled one does when it picks a closed channel.
local function choose(cases)
    local first
    for index, case in ipairs(cases) do
        if is_ready(case) then
            if cases.priority or index == cases.hint or (not cases.hint and would_fail(case)) then
                return index
            end
            first = first or index
        end
    end
    return first
end

local function waiters_for(cases)
    local waiters = {}
    for index, case in ipairs(cases) do
        local queue = case.get and case.get.readers or case.put and case.put.writers
            or (case.wait or case.await).waiters
        waiters[index] = {index = index, queue = queue, value = case.value}
    end
    return waiters
end

function model.select(cases, timeout)
    local index, ok, value, status, winner = choose(cases), false, nil, nil, nil
    if not index and timeout ~= 0 then
        status, winner = park({waiters = waiters_for(cases), timeout = timeout})
        -- One that was timed out or cancelled tries once more on its turn.
        index = winner and winner.index or choose(cases)
    end
    if winner then
        ok, value = status == 'done', winner.received
    elseif index then
        ok, value = perform(cases[index])
    end
    local future = index and cases[index].await
    if future then
        return index, future.ok, future.result
    elseif not ok then
        check_cancelled()
    end
    return index, index and ok, value
end

local Channel = class()

function model.channel(capacity)
    return setmetatable({capacity = capacity, buffer = {}, readers = {}, writers = {}}, Channel)
end

function Channel:put(value, timeout)
    return select(2, model.select({{put = self, value = value}}, timeout)) == true
end

function Channel:get(timeout)
    return (select(3, model.select({{get = self}}, timeout)))
end

function Channel:recv(timeout)
    local value = self:get(timeout)
    return value ~= nil, value or (self.closed and 'closed' or 'timeout')
end

function Channel:close()
    self.closed = true
    wake_all(self.readers, 'closed')
    wake_all(self.writers, 'closed')
end

function Channel:count() return #self.buffer end
function Channel:has_readers() return #self.readers > 0 end
function Channel:has_writers() return #self.writers > 0 end

local Cond = class()

function model.cond()
    return setmetatable({waiters = {}}, Cond)
end

function Cond:wait(timeout)
    if park({waiters = {{queue = self.waiters}}, timeout = timeout, is_sleep = true}) == 'done' then
        return true
    end
    check_cancelled()
    return false
end

function Cond:signal() scheduler.wake_one(self.waiters, 'done') end
function Cond:broadcast() wake_all(self.waiters, 'done') end

function model.sleep(seconds)
    park({waiters = {}, timeout = seconds, is_sleep = true})
    check_cancelled()
end

model.testcancel = check_cancelled

-- Fibers. All are joinable.

local Fiber = class()

function model.new(fn)
    return setmetatable(scheduler.spawn(function(f) f.ok, f.result = pcall(fn) end), Fiber)
end

function Fiber.set_joinable() end

local function check_present(f)
    if f.is_joined then
        scheduler.fail('IllegalParams')
    end
end

function Fiber:cancel()
    check_present(self)
    scheduler.cancel(self.root, 'fiber')
    check_cancelled()
end

function Fiber:wakeup()
    check_present(self)
    if self.wait and self.wait.is_sleep then
        scheduler.wake(self, 'done')
    end
end

function Fiber:join(timeout)
    check_present(self)
    if not self.has_ended then
        park({waiters = {{queue = self.joiners}}, timeout = timeout, causes = {'scope'}})
    end
    if self.has_ended and not self.is_joined then
        self.is_joined = true
        return self.ok, self.result
    end
    check_cancelled({'scope'})
    check_present(self)
    return false, TIMED_OUT
end

local Future = class()

local function start_future(fn, parent, on_failure)
    local future = setmetatable({}, Future)
    future.fiber = scheduler.spawn(function()
        future.ok, future.result = pcall(fn)
        future.is_settled = true
        if on_failure and not future.ok then
            on_failure(future.result)
        end
    end, parent)
    future.waiters = future.fiber.joiners
    return future
end

function model.async(fn)
    return start_future(fn)
end

function Future:await(timeout)
    if model.select({{await = self}}, timeout) then
        return self.ok, self.result
    end
    return false, TIMED_OUT
end

function Future:cancel()
    scheduler.cancel(self.fiber.root, 'scope')
end

-- Deadlines, shields and scopes.

function model.with_timeout(timeout, fn)
    local node = {}
    local ok, result = scheduler.call_under(node, timeout, fn)
    if ok then
        return true, result
    elseif is_cancellation(result) and node.causes.scope
        and not scheduler.is_cancelled(node.parent) then
        return false, TIMED_OUT
    end
    error(result, 0)
end

function model.shield(fn)
    local ok, result = scheduler.call_under({is_shield = true}, nil, fn)
    if not ok then
        error(result, 0)
    end
    return result
end

local Scope = class()

function Scope:note_error(err)
    if not self.is_over and is_cancellation(err)
        and scheduler.is_cancelled(scheduler.current().node) then
        self.was_cut_short = true
    elseif self.failure then
        on_error(err)
    else
        self.failure = err
        self:cancel()
    end
end

function Scope:spawn(fn)
    return start_future(fn, self.node, function(err) self:note_error(err) end)
end

function Scope:defer(fn) table.insert(self.deferred, 1, fn) end
function Scope:cancel() scheduler.cancel(self.node, 'scope') end

function model.scope(fn)
    local self = setmetatable({node = {}, deferred = {}}, Scope)
    local _, result = assert(scheduler.call_under(self.node, nil, function()
        local ok, outcome = pcall(fn, self)
        if not ok then
            self:note_error(outcome)
        end
        local children = self.node.children
        check_cancelled({})
        while children[1] do
            park({waiters = {{queue = children[#children].owner.joiners}}, causes = {}})
            check_cancelled({})
        end
        return ok and outcome or nil
    end))
    self.is_over = true
    for _, deferred in ipairs(self.deferred) do
        local ok, err = pcall(model.shield, deferred)
        if not ok then
            self:note_error(err)
        end
    end
    if self.failure then
        error(self.failure, 0)
    elseif self.was_cut_short then
        model.testcancel()
    end
    return result
end

return model
