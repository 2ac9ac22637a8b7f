-- socket.tcp_server: a fiber that accepts on each address, and a fiber for each connection.
local arguments = require('fiber.internal.io.arguments')
local check = require('fiber.internal.check')
local core = require('fiber.core')
local errors = require('fiber.internal.errors')
local fiber = require('fiber')
local listen = require('fiber.internal.io.listen')
local lookup = require('fiber.internal.io.lookup')
local lowlevel = require('fiber.lowlevel')
local stream = require('fiber.internal.io.stream')

local CALL = 'socket.tcp_server'
local OPTIONS = {handler = true, name = true, prepare = true, max_connections = true}
local TRUNCATE = {truncate = true}

-- Without descriptors, fibers or memory to spare the listener stays ready, so the server pauses.
local PAUSE_SECONDS = 0.05
local SECONDS_BETWEEN_REPORTS = 60
-- fiber.create comes straight back, so a flood of connections would starve the other fibers.
local ACCEPTS_PER_TURN = 64
local LONGEST_BACKLOG = 4096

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
---@field package _context any That of the code that made it.
---@field package _max_connections number
---@field package _count integer Connections that are open.
---@field package _stages table<fiber.Fiber, 'handling'|'draining'|'closing'> Their fibers.
---@field package _drainers integer How many of those are at the stage 'draining'.
---@field package _is_closed? boolean
---@field package _change fiber.Cond Tells that a connection has ended, or the server has closed.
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

stream.leave_out(Server, 'server:',
    {'accept', 'bind', 'listen', 'nonblock', 'peer', 'readable', 'shutdown'},
    'the server accepts by itself until it is closed')

local function name_fiber(self, address)
    fiber.self():name(self._name .. '/' .. address.host .. ':' .. address.port, TRUNCATE)
end

local function handle(self, connection, from)
    self._stages[fiber.self()] = 'handling'
    name_fiber(self, from)
    return self._handler(connection, stream.printable(from))
end

local function linger(self, connection)
    self._stages[fiber.self()] = 'closing'
    core.await_close(connection)
end

local function finish(self, connection, ok, err, traceback)
    connection:close()
    -- The script must not end before the reply is out. A cancellation cuts that short.
    pcall(linger, self, connection)
    self._stages[fiber.self()] = nil
    self._count = self._count - 1
    self._change:broadcast()
    if not ok then
        lowlevel.rethrow(err, traceback)
    end
end

local function serve(self, connection, from)
    local ok, err, traceback = lowlevel.try(handle, self, connection, from)
    return finish(self, connection, ok, err, traceback)
end

---Returns an error, if there is one.
local function start_serving(self, connection, from)
    self._count = self._count + 1
    local has_started, err = pcall(fiber.create, serve, self, connection, from)
    if not has_started then
        self._count = self._count - 1
        connection:close()
        return err
    end
end

local function pause(self, err)
    if fiber.now() >= self._next_report then
        self._next_report = fiber.now() + SECONDS_BETWEEN_REPORTS
        lowlevel.report(err)
    end
    if not self._is_closed then
        self._change:wait(PAUSE_SECONDS)
    end
end

---Returns an error, if there is one.
local function accept_one(self, listener)
    local is_limited = self._max_connections < math.huge
    -- It waits apart from accepting, since another listener may take the last place meanwhile.
    if is_limited and not listener:readable() then
        return
    elseif self._count >= self._max_connections then
        self._change:wait()
        return
    end
    local connection, from = core.socket_accept(listener, is_limited and 0 or nil)
    if connection then
        return start_serving(self, connection, from)
    end
    return from.type ~= 'TimedOut' and from or nil
end

local function accept_until_closed(self, listener)
    local count = 0
    while not self._is_closed do
        local _, err = pcall(accept_one, self, listener)
        if err and not self._is_closed then
            fiber.testcancel()
            -- Even the report can run out of memory, and that too may pass.
            pcall(pause, self, err)
        end
        count = count + 1
        if count % ACCEPTS_PER_TURN == 0 then
            fiber.yield()
        end
    end
end

local function run(self, listener, address)
    pcall(name_fiber, self, address)
    local ok, err, traceback = lowlevel.try(accept_until_closed, self, listener)
    self:close()
    if not ok then
        lowlevel.rethrow(err, traceback)
    end
end

---Closes the server. Closing resets the clients in the backlog, who may have sent their requests
---by now, so it serves those as far as there is room.
local function close_serving_backlog(self)
    local accepted = {}
    local room = math.min(self._max_connections - self._count, LONGEST_BACKLOG * #self._listeners)
    for _, listener in ipairs(self._listeners) do
        while #accepted < room and not self._is_closed do
            local connection, from = core.socket_accept(listener, 0)
            if not connection then
                break
            end
            accepted[#accepted + 1] = {connection, from}
        end
    end
    self:close()
    for _, client in ipairs(accepted) do
        start_serving(self, client[1], client[2])
    end
end

---Returns whether the handlers have ended in time. Those that are draining too are left out, or
---they would wait for themselves.
local function await_handlers(self, time_left)
    while self._count > self._drainers and time_left() ~= 0 do
        self._change:wait(time_left())
    end
    return self._count <= self._drainers
end

local function await_or_cancel(self, time_left)
    if await_handlers(self, time_left) then
        return true
    end
    local have_all_ended, handlers = true, {}
    for f, stage in pairs(self._stages) do
        if stage ~= 'draining' then
            have_all_ended = have_all_ended and stage == 'closing'
            handlers[#handlers + 1] = f
        end
    end
    -- The order of a table's keys would differ from one run of a test to the next.
    table.sort(handlers, function(a, b) return a:id() < b:id() end)
    for _, f in ipairs(handlers) do
        f:cancel()
    end
    await_handlers(self, arguments.countdown(CALL, nil))
    return have_all_ended
end

---Stops accepting, and waits for the handlers. At `timeout` it cancels them, and waits for their
---clean-up.
---@param timeout? number
---@return boolean have_all_ended By themselves.
---@return fiber.Error? err
function Server:drain(timeout)
    local call = 'server:drain'
    check.self(call, self, metatable, 'server')
    local time_left, caller = arguments.countdown(call, timeout), fiber.self()
    lowlevel.check_can_wait()
    fiber.shield(lowlevel.with_context, self._context, close_serving_backlog, self)
    local is_handler = self._stages[caller] == 'handling'
    if is_handler then
        self._stages[caller], self._drainers = 'draining', self._drainers + 1
        self._change:broadcast()
    end
    local ok, result, traceback = lowlevel.try(await_or_cancel, self, time_left)
    if is_handler then
        self._stages[caller], self._drainers = 'handling', self._drainers - 1
    end
    if not ok then
        lowlevel.rethrow(result, traceback)
    elseif result then
        return true
    end
    return false, errors.timed_out()
end

local function start(self, addresses, prepare)
    local err = listen.open(self._listeners, addresses, function()
        return prepare and prepare(self)
    end)
    if err then
        return nil, err
    end
    -- Queued, so that no handler runs before the caller has the server.
    for _, listener in ipairs(self._listeners) do
        fiber.new(run, self, listener, listener:name())
    end
    return self:name()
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
    local self = setmetatable({
        _listeners = {},
        _handler = options.handler,
        _name = options.name or 'server',
        _context = lowlevel.capture_context(),
        _max_connections =
            check.count(CALL, 'max_connections', options.max_connections or math.huge, 1),
        _count = 0,
        _stages = {},
        _drainers = 0,
        _change = fiber.cond(),
        _next_report = 0,
    }, metatable)
    local addresses, err = lookup.resolve(CALL, host, port, arguments.countdown(CALL, timeout),
        {type = 'SOCK_STREAM', flags = 'AI_PASSIVE', family = host == nil and 'AF_INET' or nil})
    if not addresses then
        return nil, err
    end
    local has_returned, result, detail = lowlevel.try(start, self, addresses, options.prepare)
    if has_returned and result then
        return self, result
    end
    self:close()
    if not has_returned then
        lowlevel.rethrow(result, detail)
    end
    return nil, detail
end
