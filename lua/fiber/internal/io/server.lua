-- socket.tcp_server: a fiber that accepts, and a fiber for each connection.
local arguments = require('fiber.internal.io.arguments')
local check = require('fiber.internal.check')
local core = require('fiber.core')
local failures = require('fiber.internal.failures')
local lookup = require('fiber.internal.io.lookup')
local stream = require('fiber.internal.io.stream')

local CALL = 'socket.tcp_server'
local OPTIONS = {handler = true, name = true, prepare = true}
local TRUNCATE = {truncate = true}

-- Without descriptors, fibers or memory to spare the listener stays ready, so the server pauses.
local PAUSE_SECONDS = 0.05
local SECONDS_BETWEEN_REPORTS = 60
-- fiber.create comes straight back, so a flood of connections would starve the other fibers.
local ACCEPTS_PER_TURN = 64

---@alias fiber.ConnectionHandler fun(connection: fiber.Stream, from: fiber.Address)

---@class fiber.ServerOptions
---@field handler fiber.ConnectionHandler
---@field name? string What the names of its fibers begin with.
---@field prepare? fun(server: fiber.Server): integer? Called before bind; may return the backlog.

---@class fiber.Server
---@field package _socket fiber.Stream
---@field package _handler fiber.ConnectionHandler
---@field package _name string
---@field package _address? fiber.Address Where it listens.
---@field package _path? string The socket file that it made.
---@field package _is_closed? boolean
---@field package _relief fiber.Cond Ends a pause.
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
    -- The file goes first, while no other server can have taken its name.
    if self._path then
        os.remove(self._path)
    end
    self._path, self._is_closed = nil, true
    self._relief:signal()
    return self._socket:close()
end

metatable.__close = Server.close

function metatable.__tostring(self)
    return self._is_closed and 'closed server' or tostring(self._socket)
end

for _, name in ipairs({'name', 'fd', 'errno', 'error', 'setsockopt', 'getsockopt', 'linger'}) do
    Server[name] = function(self, ...)
        check.self('server:' .. name, self, metatable, 'server')
        return self._socket[name](self._socket, ...)
    end
end

stream.leave_out(Server, 'server:',
    {'accept', 'bind', 'listen', 'nonblock', 'peer', 'readable', 'shutdown'},
    'the server accepts by itself until it is closed')

local function name_fiber(self, address)
    core.self():name(self._name .. '/' .. address.host .. ':' .. address.port, TRUNCATE)
end

local function handle(self, connection, from)
    name_fiber(self, from)
    return self._handler(connection, stream.printable(from))
end

local function serve(self, connection, from)
    local ok, err, traceback = core.try(handle, self, connection, from)
    connection:close()
    -- The script must not end before the reply is out. A cancellation cuts that short.
    pcall(core.await_close, connection)
    self._relief:signal()
    if not ok then
        core.rethrow(err, traceback)
    end
end

local function pause(self, err)
    if core.now() >= self._next_report then
        self._next_report = core.now() + SECONDS_BETWEEN_REPORTS
        failures.report(err, core.self())
    end
    if not self._is_closed then
        self._relief:wait(PAUSE_SECONDS)
    end
end

-- Returns the error, if there is one.
local function accept_one(self)
    local connection, from = core.socket_accept(self._socket)
    if not connection then
        return from
    end
    local has_started, err = pcall(core.create, serve, self, connection, from)
    if not has_started then
        connection:close()
        return err
    end
end

local function accept_until_closed(self)
    local count = 0
    while not self._is_closed do
        local _, err = pcall(accept_one, self)
        if err and not self._is_closed then
            core.testcancel()
            core.forward_interrupt(err)
            -- Even the report can run out of memory, and that too may pass.
            pcall(pause, self, err)
        end
        count = count + 1
        if count % ACCEPTS_PER_TURN == 0 then
            core.yield()
        end
    end
end

local function run(self, address)
    pcall(name_fiber, self, address)
    local ok, err, traceback = core.try(accept_until_closed, self)
    self:close()
    if not ok then
        core.rethrow(err, traceback)
    end
end

local function listen(self, address, prepare)
    local socket = self._socket
    socket:setsockopt('SOL_SOCKET', 'SO_REUSEADDR', true)
    local backlog = prepare and prepare(self)
    backlog = type(backlog) == 'number' and check.count(CALL, 'backlog', backlog, 0, 2 ^ 31 - 1)
    local ok, err = core.socket_bind(socket, address.host, address.port)
    if ok then
        self._path = address.family == 'AF_UNIX' and address.port or nil
        ok, err = core.socket_listen(socket, backlog or nil)
    end
    if not ok then
        return nil, stream.blame(err, 'listen on', address)
    end
    self._address = socket:name()
    -- Last, so that no error leaves a server that nobody can close. Queued, so that no handler runs
    -- before the caller has the server.
    core.new(run, self, socket:name())
    return true
end

local function read_options(handler)
    local options = type(handler) == 'table' and check.options(CALL, handler, OPTIONS)
        or {handler = handler}
    check.type(CALL, 'handler', options.handler, 'function')
    check.type(CALL, 'name', options.name or '', 'string')
    if options.prepare ~= nil then
        check.type(CALL, 'prepare', options.prepare, 'function')
    end
    return options
end

---Listens, and calls `handler(connection, from)` on a new fiber for each connection, which is
---closed when the handler ends.
---@param host string? A name, an address or 'unix/'; nil for every IPv4 interface.
---@param port integer|string 0 lets the system pick. The path, for a Unix socket.
---@param handler fiber.ConnectionHandler|fiber.ServerOptions
---@param timeout? number For the name lookup.
---@return fiber.Server? server
---@return fiber.Address|fiber.Error|nil address_or_error
return function(host, port, handler, timeout)
    local options = read_options(handler)
    local addresses, err = lookup.resolve(CALL, host, port, arguments.countdown(CALL, timeout),
        {type = 'SOCK_STREAM', flags = 'AI_PASSIVE'})
    for _, address in ipairs(addresses or {}) do
        local socket
        socket, err = stream.open_socket(address.family, 'SOCK_STREAM')
        if socket then
            local self = setmetatable({
                _socket = socket,
                _handler = options.handler,
                _name = options.name or 'server',
                _relief = core.cond(),
                _next_report = 0,
            }, metatable)
            local ok, failure = stream.set_up(self, listen, address, options.prepare)
            return ok and self, failure or self._address
        end
    end
    return nil, err
end
