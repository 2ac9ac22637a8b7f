-- The model's fibers, waits and cancellation tree, on coroutines and with no clock.
-- A timeout is 0, nil or LONG (never reached) or SHORT (reached at the next poll).
local scheduler = {SHORT = 1e-9, LONG = 1000}

-- The real scheduler also polls after this many switches, which the model leaves out.
local SWITCHES_PER_POLL = 256

local ready, yielders, timers, current

local function remove(list, item)
    for i = 1, #list do
        if list[i] == item then
            return table.remove(list, i)
        end
    end
end

function scheduler.current()
    return current
end

function scheduler.fail(kind)
    error({type = kind})
end

-- The tree. A cause is 'fiber' (f:cancel(), which does not end a join) or 'scope'.

local function has_cause(node, cause)
    if node.causes[cause] then
        return true
    elseif node.is_shield or not node.parent then
        return false
    elseif node.is_root and cause == 'scope' and has_cause(node.parent, 'fiber') then
        return true
    end
    return has_cause(node.parent, cause)
end

-- Whether a wait that yields to `causes`, or else to any, is cancelled under `node`.
function scheduler.is_cancelled(node, causes)
    for _, cause in ipairs(causes or {'fiber', 'scope'}) do
        if has_cause(node, cause) then
            return true
        end
    end
    return false
end

function scheduler.check_cancelled(causes)
    scheduler.expire_deadlines(current.node)
    if scheduler.is_cancelled(current.node, causes) then
        scheduler.fail('FiberIsCancelled')
    end
end

local function notice_cancellation(node)
    local f = node.owner
    if f.node == node and f.wait and scheduler.is_cancelled(node, f.wait.causes) then
        scheduler.wake(f, 'cancelled')
    end
    for _, child in ipairs(node.children) do
        notice_cancellation(child)
    end
end

function scheduler.cancel(node, cause)
    node.causes[cause] = true
    notice_cancellation(node)
end

local function attach(node, owner, parent)
    node.owner, node.parent, node.causes, node.children = owner, parent, {}, {}
    if parent then
        table.insert(parent.children, node)
    end
    return node
end

local function start_timer(timeout, fire)
    if timeout == scheduler.SHORT then
        table.insert(timers, fire)
        return fire
    end
end

-- pcall(fn), under a new node that `timeout` cancels.
function scheduler.call_under(node, timeout, fn)
    local self = current
    self.node = attach(node, self, self.node)
    local function expire() scheduler.cancel(node, 'scope') end
    node.timer = start_timer(timeout, expire)
    if timeout == 0 then
        expire()
    end
    local ok, result = pcall(fn)
    remove(timers, node.timer)
    remove(node.parent.children, node)
    self.node = node.parent
    return ok, result
end

function scheduler.expire_deadlines(node)
    if node.timer and remove(timers, node.timer) then
        node.timer()
    end
    if node.parent then
        scheduler.expire_deadlines(node.parent)
    end
end

-- Waits.

local function withdraw(f)
    for _, waiter in ipairs(f.wait.waiters) do
        remove(waiter.queue, waiter)
    end
    remove(timers, f.wait.timer)
    f.wait = nil
end

function scheduler.wake(f, status, winner)
    local is_yielding = f.wait.timeout == 0
    withdraw(f)
    f.status, f.winner = status, winner
    if not is_yielding or remove(yielders, f) then
        table.insert(ready, f)
    end
end

function scheduler.wake_one(queue, status)
    local waiter = queue[1]
    if waiter then
        scheduler.wake(waiter.fiber, status, waiter)
    end
    return waiter
end

function scheduler.wake_all(queue, status)
    while scheduler.wake_one(queue, status) do end -- luacheck: ignore 542
end

-- `wait` has `waiters`, each with a `queue`, and may have `timeout`, `causes` and `is_sleep`.
-- Returns 'done', 'closed', 'timeout' or 'cancelled', and the waiter that was served.
function scheduler.park(wait)
    local self = current
    if scheduler.is_cancelled(self.node, wait.causes) then
        if wait.is_sleep then
            scheduler.park({waiters = {}, timeout = 0, causes = {}})
        end
        return 'cancelled'
    end
    self.wait, self.status, self.winner = wait, 'timeout', nil
    for _, waiter in ipairs(wait.waiters) do
        waiter.fiber = self
        table.insert(waiter.queue, waiter)
    end
    wait.timer = start_timer(wait.timeout, function() scheduler.wake(self, 'timeout') end)
    if wait.timeout == 0 then
        table.insert(yielders, self)
    end
    coroutine.yield()
    if self.wait then
        withdraw(self)
    end
    return self.status, self.winner
end

-- Fibers.

function scheduler.spawn(fn, parent)
    local f = {joiners = {}}
    f.root = attach({is_root = true}, f, parent)
    f.node = f.root
    f.thread = coroutine.create(function()
        fn(f)
        f.has_ended = true
        if parent then
            remove(parent.children, f.root)
        end
        scheduler.wake_all(f.joiners, 'done')
    end)
    table.insert(ready, f)
    return f
end

local function poll()
    ready, yielders = yielders, {}
    while timers[1] do
        table.remove(timers, 1)()
    end
    assert(ready[1], 'the model is deadlocked')
end

function scheduler.run(fn)
    ready, yielders, timers = {}, {}, {}
    local main, switches = scheduler.spawn(fn), 0
    while not main.has_ended do
        if not ready[1] then
            poll()
            switches = 0
        end
        switches = switches + 1
        assert(switches < SWITCHES_PER_POLL, 'the program is too long for the model')
        current = table.remove(ready, 1)
        assert(coroutine.resume(current.thread))
    end
end

return scheduler
