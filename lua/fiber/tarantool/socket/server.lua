-- tcp_server, and its two halves.
local native = require('fiber.core').io
local errors = require('fiber.base.errors')
local listen = require('fiber.socket.listen')
local object = require('fiber.tarantool.socket.object')
local open = require('fiber.tarantool.socket.open')
local servers = require('fiber.socket.server')

local Socket = object.methods

local server = {}

---@param main 'handler'|'prepare' The option that a bare function stands for.
local function read_options(usage, given, main)
    local options = type(given) == 'function' and {[main] = given} or given
    if type(options) ~= 'table' or main == 'handler' and type(options.handler) ~= 'function'
        or options.prepare ~= nil and type(options.prepare) ~= 'function' then
        error(('Usage: socket.%s, %s | opts)'):format(usage, main), 0)
    end
    return options
end

---The options as fiber.socket takes them.
local function translate(options, prepare)
    local handler = options.handler
    return {
        handler = function(stream, from) return handler(object.new(stream), from) end,
        name = options.name and tostring(options.name),
        max_connections = options.max_connections,
        prepare = prepare,
    }
end

---One socket that stands for the listeners on all of a name's addresses.
---@param listeners fiber.Listeners
---@param close fun() Closes them all, and removes a Unix socket's file.
local function front_of(listeners, close)
    local front, is_closed = object.new(listeners[1]), false
    function front:close()
        -- The listeners may be closed already: by drain, or as the fiber that accepts has ended.
        if is_closed or self ~= front then
            object.stream_of(self)
        end
        is_closed = true
        close()
        return front[0]:close()
    end
    function front:detach()
        native.socket_disown(object.stream_of(self))
        listeners.file = nil
        self:close()
    end
    for _, name in ipairs({'setsockopt', 'linger'}) do
        front[name] = function(self, ...)
            for position = 2, #listeners do
                Socket[name](object.new(listeners[position]), ...)
            end
            return Socket[name](self, ...)
        end
    end
    return front
end

---Turns off what fiber.socket has turned on and Tarantool does not, and calls `prepare`.
---@return any backlog
local function set_up(front, prepare)
    front:setsockopt('tcp', 'TCP_NODELAY', false)
    front:setsockopt('ipv6', 'IPV6_V6ONLY', false)
    front:setsockopt('socket', 'SO_REUSEADDR', prepare == nil)
    return prepare and prepare(front)
end

local function front_of_running(running)
    local front = front_of(running._listeners, function() running:close() end)
    function front.drain(_, timeout)
        return running:drain(timeout)
    end
    ---Nothing can be accepted afterwards, so the server stops, and the socket stays open.
    function front:shutdown(how)
        local fd = self:fd()
        local stream = native.socket_adopt(fd)
        if stream then
            native.socket_disown(self[0])
            self[0]:close()
            self[0] = stream
            running:close()
        end
        return Socket.shutdown(self, how)
    end
    return front
end

---@return fiber.tarantool.Socket? server
---@return fiber.Address|string address_or_message
function server.tcp_server(host, port, given, timeout)
    local options = read_options('tcp_server(host, port', given, 'handler')
    local front
    local running, address = servers.tcp_server(host, port or 0, translate(options, function(made)
        front = front_of_running(made)
        return set_up(front, options.prepare)
    end), timeout)
    if not running then
        return object.fail_with_text(address --[[@as fiber.Error]])
    end
    -- The first address may have been one that this machine lacks.
    front[0] = rawget(running, '_listeners')[1]
    return front, address --[[@as fiber.Address]]
end

---Listens on the first of the host's addresses that this machine has.
---@return fiber.tarantool.Socket? listener
---@return fiber.Address|string|nil address_or_message
function server.tcp_server_create(host, port, given, timeout)
    local prepare = read_options('tcp_server_create(host, port', given, 'prepare').prepare
    local addresses, err = listen.resolve('socket.tcp_server_create', host, port or 0, timeout)
    for _, address in ipairs(addresses or {}) do
        local listeners, front = {close = listen.close}, nil
        local bound
        bound, err = errors.or_close(listeners, listen.open, listeners, {address}, function()
            front = front_of(listeners, function() listen.close(listeners) end)
            return set_up(front, prepare)
        end)
        if bound then
            return front, bound
        elseif not listen.is_absent(err) then
            break
        end
    end
    return object.fail_with_text(err --[[@as fiber.Error]])
end

---Accepts on the caller's fiber, until the socket is closed.
---@param listener fiber.tarantool.Socket|integer
function server.tcp_server_loop(listener, given)
    local options = read_options('tcp_server_loop(socket', given, 'handler')
    if type(listener) == 'number' then
        listener = open.from_fd(listener)
    end
    servers.accept_on(object.stream_of(listener), translate(options))
end

return server
