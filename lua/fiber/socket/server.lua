-- socket.tcp_server: a fiber that accepts on each address, and a fiber for each connection. They
-- all belong to one cancel scope, which the fiber of the first address runs.
local arguments = require('fiber.io.arguments')
local check = require('fiber.base.check')
local native = require('fiber.core').io
local errors = require('fiber.base.errors')
local fiber = require('fiber')
local listen = require('fiber.socket.listen')
local lowlevel = require('fiber.lowlevel')
local stream = require('fiber.io.stream')

local errno = native.constants.errno

local CALL = 'socket.tcp_server'
local OPTIONS = {handler = true, name = true, prepare = true, max_connections = true}
local TRUNCATE = {truncate = true}

-- Without descriptors, fibers or memory to spare the listener stays ready, so the server pauses.
local PAUSE_SECONDS = 0.05
local SECONDS_BETWEEN_REPORTS = 60
-- A listener that is ready needs no wait, so a flood of connections would starve the other fibers.
local ACCEPTS_PER_TURN = 64
local LONGEST_BACKLOG = 4096
-- A drain empties the backlog, so that it can refuse new clients. Past max_connections it takes no
-- more than this many at a time, since the handlers need descriptors too.
local MOST_WAITING = 256
-- The failures of accept after which the socket will never give a connection.
local IS_FINAL = {
    [errno.EBADF] = true, [errno.EINVAL] = true, [errno.ENOTSOCK] = true, [errno.EOPNOTSUPP] = true,
}

---@alias fiber.ConnectionHandler fun(connection: fiber.Stream, from: fiber.Address)

---@class fiber.ServerOptions
---@field handler fiber.ConnectionHandler
---@field name? string What the names of its fibers begin with.
---@field prepare? fun(server: fiber.Server): integer? Called before bind; may return the backlog.
---@field max_connections? integer Past it, clients wait in the backlog.

---@class fiber.Server
---@field package _listeners fiber.Listeners
---@field package _handler fiber.ConnectionHandler
---@field package _name string
---@field package _scope fiber.CancelScope Nil under accept_on, which nobody can drain.
---@field package _max_connections number
---@field package _turns? fiber.Channel Under max_connections, a message for each running handler.
---@field package _acceptors integer Listeners that still have their fiber.
---@field package _count integer Connections of the scope's.
---@field package _closing integer Those of them whose handler has ended.
---@field package _draining fiber.Channel It is closed when a drain begins.
---@field package _cases table[] For select: some stream's input, or the drain.
---@field package _is_closed? boolean
---@field package _has_ended? boolean Whether the scope has, or has never begun.
---@field package _change fiber.Cond Tells that one of the above has changed.
---@field package _next_report number
---@field name fun(self: fiber.Server): fiber.Address
---@field fd fun(self: fiber.Server): integer
---@field setsockopt fun(self, level: string, option: string, value: any): true?, fiber.Error?
---@field getsockopt fun(self: fiber.Server, level: string, option: string): integer?, fiber.Error?
local Server = {}

local metatable = {__index = Server, __name = 'fiber.server'}

---Stops accepting. Connections that are open go on.
---@return true
function Server:close()
    check.self('server:close', self, metatable, 'server')
    self._is_closed = true
    listen.close(self._listeners)
    self._change:broadcast()
    return true
end

metatable.__close = Server.close

function metatable.__tostring(self)
    return self._is_closed and 'closed server' or tostring(self._listeners[1])
end

for _, name in ipairs({'name', 'fd', 'errno', 'error', 'setsockopt', 'getsockopt', 'linger'}) do
    local is_for_all = name == 'setsockopt' or name == 'linger'
    Server[name] = function(self, ...)
        check.self('server:' .. name, self, metatable, 'server')
        local listeners = self._listeners
        for position = is_for_all and #listeners or 1, 2, -1 do
            listeners[position][name](listeners[position], ...)
        end
        return listeners[1][name](listeners[1], ...)
    end
end

local function await_input(self, connection, time_left)
    while true do
        -- select reads its cases before it waits, so all fibers share them, and none allocates.
        self._cases[1].wait = connection
        local index = fiber.select(self._cases, time_left and time_left())
        if not native.socket_fd(connection) then
            return false, errors.new('Closed', 'server:await_input: closed by another fiber')
        -- What woke it may not be data, and data may have come since the drain woke it.
        elseif connection:readable(0) then
            return true
        elseif index == 2 then
            return false, errors.new('Closed', 'server:await_input: the server is draining')
        elseif not index then
            return false, errors.timed_out()
        end
    end
end

---Waits as `readable` does, but gives up if a drain has begun and no input is there.
---@param connection fiber.Stream
---@param timeout? number
---@return boolean is_ready
---@return fiber.Error? err 'TimedOut', or 'Closed' for the drain.
function Server:await_input(connection, timeout, ...)
    local call = 'server:await_input'
    check.self(call, self, metatable, 'server')
    check.no_more(call, ...)
    if not rawequal(getmetatable(connection), native.stream_metatable) then
        check.fail(call, 'connection', 'a stream', connection)
    end
    return await_input(self, connection, timeout and arguments.countdown(call, timeout))
end

local function name_fiber(self, address)
    local place = address and address.host .. ':' .. address.port or '?'
    fiber.self():name(self._name .. '/' .. place, TRUNCATE)
end

local function spawn(self, ...)
    if not self._scope then
        return fiber.new(...)
    end
    -- The scope's own fiber becomes a daemon, and its children would follow it.
    self._scope:spawn(...):set_daemon(false)
end

---Makes room for another connection.
local function release(self)
    self._count = self._count - 1
    if self._turns and not self._turns:is_empty() then
        self._turns:get(0)
    end
    self._change:broadcast()
end

local function handle(self, connection, from)
    if self._turns then
        self._turns:put(true)
    end
    name_fiber(self, from)
    return self._handler(connection, stream.printable(from))
end

local function serve(self, connection, from)
    local ok, err, traceback = lowlevel.try(handle, self, connection, from)
    connection:close()
    -- A handler that has called drain has left the scope, and was released then.
    local share = lowlevel.current_scope() == self._scope and 1 or 0
    self._closing = self._closing + share
    -- The script must not end before the reply is out. A cancellation cuts that short.
    pcall(native.await_close, connection)
    self._closing = self._closing - share
    if share > 0 then
        release(self)
    end
    if not ok and not (lowlevel.is_cancellation(err) and lowlevel.is_cancelled()) then
        lowlevel.report(err, nil, traceback, true)
    end
end

local function pause(self, err)
    if fiber.now() >= self._next_report then
        self._next_report = fiber.now() + SECONDS_BETWEEN_REPORTS
        lowlevel.report(err, nil, nil, true)
    end
    if not self._is_closed then
        self._change:wait(PAUSE_SECONDS)
    end
end

---@return 'accepted'|'over'|nil outcome
---@return any err
local function accept_one(self, listener)
    if not await_input(self, listener) then
        return 'over'
    elseif self._count >= self._max_connections + (self._draining:is_closed() and MOST_WAITING or 0)
    then
        self._change:wait()
        return
    end
    local connection, from = native.socket_accept(listener)
    if connection == false then
        return
    elseif not connection and IS_FINAL[from.errno] then
        lowlevel.report(from, nil, nil, true)
        return 'over'
    elseif not connection then
        return nil, from
    end
    local has_started, err = pcall(spawn, self, serve, self, connection, from)
    if not has_started then
        connection:close()
        return nil, err
    end
    self._count = self._count + 1
    return 'accepted'
end

---Closing resets the clients in the backlog, who may have sent their requests by now. So in a drain
---it goes on until the backlog is empty, or all who were in it must have been taken.
local function accept_until_over(self, listener)
    local rounds, left = 0, (self._listeners.backlog or LONGEST_BACKLOG) + 1
    while left > 0 and not self._is_closed do
        local ok, outcome, err = pcall(accept_one, self, listener)
        if outcome == 'over' then
            return
        elseif not ok and lowlevel.is_interruption(outcome) then
            lowlevel.rethrow(outcome)
        elseif outcome == 'accepted' then
            left = left - (self._draining:is_closed() and 1 or 0)
        elseif (err or not ok) and not self._is_closed then
            fiber.testcancel()
            -- Even the report can run out of memory, and that too may pass.
            pcall(pause, self, err or outcome)
        end
        rounds = rounds + 1
        if rounds % ACCEPTS_PER_TURN == 0 then
            fiber.yield()
        end
    end
end

local function accept(self, listener, address)
    pcall(name_fiber, self, address)
    local ok, err, traceback = lowlevel.try(accept_until_over, self, listener)
    self._acceptors = self._acceptors - 1
    if self._acceptors == 0 then
        self:close()
    end
    listener:close()
    if not ok and not lowlevel.is_cancellation(err) then
        lowlevel.report(err, nil, traceback)
    end
end

local function accept_and_join(self, addresses)
    self._scope:isolate_children()
    for position = 2, #addresses do
        spawn(self, accept, self, self._listeners[position], addresses[position])
    end
    accept(self, self._listeners[1], addresses[1])
    -- Whether a handler keeps the script running is that handler's own choice.
    fiber.self():set_daemon(true)
    self._scope:join()
end

local function mark_ended(self)
    self._has_ended = true
    self:close()
end

---Whether the server has work left, other than sending the replies of handlers that have ended.
local function is_busy(self)
    for _, listener in ipairs(self._listeners) do
        if native.socket_fd(listener) and listener:readable(0) then
            return true
        end
    end
    return self._count > self._closing
end

---Serves the backlog, stops accepting, and waits for the handlers. At `timeout` it cancels them,
---and waits for their clean-up.
---@param timeout? number
---@return boolean have_all_ended By themselves.
---@return fiber.Error? err
function Server:drain(timeout, ...)
    local call = 'server:drain'
    check.self(call, self, metatable, 'server')
    check.no_more(call, ...)
    local time_left = arguments.countdown(call, timeout)
    lowlevel.check_can_wait()
    self._draining:close()
    self._change:broadcast()
    -- A handler that drains would otherwise wait for itself.
    if self._scope:disown_caller() then
        release(self)
    end
    -- Even with no time left, the clients in the backlog get a turn.
    fiber.shield(lowlevel.pause, 0)
    while not self._has_ended and time_left() ~= 0 do
        self._change:wait(time_left())
    end
    local is_late = not self._has_ended and is_busy(self)
    self:close()
    self._scope:cancel()
    while not self._has_ended do
        self._change:wait()
    end
    if is_late then
        return false, errors.timed_out()
    end
    return true
end

local function start(self, addresses, prepare)
    local address, err = listen.open(self._listeners, addresses, function()
        return prepare and prepare(self)
    end)
    if not address then
        return nil, err
    end
    local bound = {}
    for position, listener in ipairs(self._listeners) do
        bound[position] = listener:name()
    end
    self._acceptors, self._has_ended = #bound, false
    -- Queued, so that no handler runs before the caller has the server.
    fiber.new(lowlevel.finally, mark_ended, self, self._scope.run, self._scope, accept_and_join,
        self, bound)
    return address
end

---@param handler fiber.ConnectionHandler|fiber.ServerOptions
---@return fiber.Server
---@return function? prepare
local function new_server(handler, scope)
    local options = type(handler) == 'table' and check.options(CALL, handler, OPTIONS)
        or {handler = handler}
    check.type(CALL, 'handler', options.handler, 'function')
    check.type(CALL, 'name', options.name or '', 'string')
    check.optional(CALL, 'prepare', options.prepare, 'function')
    local most = check.count(CALL, 'max_connections', options.max_connections or math.huge, 1)
    local draining = fiber.channel()
    return setmetatable({
        _listeners = {},
        _handler = options.handler,
        _name = options.name or 'server',
        _scope = scope,
        _max_connections = most,
        _turns = most < 2 ^ 31 and fiber.channel(most) or nil,
        _has_ended = true,
        _count = 0,
        _closing = 0,
        _draining = draining,
        _cases = {{}, {get = draining}},
        _change = fiber.cond(),
        _next_report = 0,
    }, metatable), options.prepare
end

local server = {}

---Listens, and calls `handler(connection, from)` on a new fiber for each connection, which is
---closed when the handler ends.
---@param host string? A name, an address or 'unix/'; nil for every IPv4 interface.
---@param port integer|string 0 lets the system pick. The path, for a Unix socket.
---@param handler fiber.ConnectionHandler|fiber.ServerOptions
---@param timeout? number For the name lookup.
---@return fiber.Server? server
---@return fiber.Address|fiber.Error|nil address_or_error
function server.tcp_server(host, port, handler, timeout, ...)
    check.no_more(CALL, ...)
    local self, prepare = new_server(handler, lowlevel.cancel_scope())
    local addresses, err = listen.resolve(CALL, host, port, timeout)
    if not addresses then
        return nil, err
    end
    local address, failure = errors.or_close(self, start, self, addresses, prepare)
    return address and self, address or failure
end

---Accepts on the caller's fiber, from a socket that stays the caller's, until that is closed.
---@param listener fiber.Stream
---@param options fiber.ServerOptions
function server.accept_on(listener, options)
    local self = new_server(options)
    name_fiber(self, (listener:name()))
    accept_until_over(self, listener)
end

return server
