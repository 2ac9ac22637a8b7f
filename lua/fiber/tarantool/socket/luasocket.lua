-- Tarantool's imitation of LuaSocket's TCP objects: socket.tcp, socket.connect and socket.bind.
local arguments = require('fiber.io.arguments')
local connect = require('fiber.socket.connect')
local native = require('fiber.core').io
local errno = require('fiber.tarantool.errno')
local object = require('fiber.tarantool.socket.object')
local open = require('fiber.tarantool.socket.open')
local server = require('fiber.tarantool.socket.server')

local Socket = object.methods

local OPTIONS = {
    reuseaddr = {'socket', 'SO_REUSEADDR'},
    keepalive = {'socket', 'SO_KEEPALIVE'},
    ['tcp-nodelay'] = {'tcp', 'TCP_NODELAY'},
}

local Tcp, metatables = {}, {}

local function conclude(self, ok)
    if ok then
        return 1
    end
    return nil, Socket.error(self)
end

function Tcp:close()
    if Socket.close(self) then
        return 1
    end
    return nil, errno.strerror(self._errno)
end

for name, get in pairs({getsockname = Socket.name, getpeername = Socket.peer}) do
    Tcp[name] = function(self)
        local address = get(self)
        if not address then
            return conclude(self, false)
        end
        return address.host, tostring(address.port), address.family:sub(#'AF_' + 1):lower()
    end
end

function Tcp:settimeout(seconds)
    object.stream_of(self)
    self.timeout = seconds
    return 1
end

function Tcp:setoption(name, value)
    if name == 'linger' then
        if type(value) == 'table' then
            value = value.on
        end
        return conclude(self, Socket.linger(self, value) ~= nil)
    end
    local option = OPTIONS[name] or error('Unknown socket option name: ' .. tostring(name), 0)
    return conclude(self, Socket.setsockopt(self, option[1], option[2], value))
end

function Tcp:bind(host, port)
    return conclude(self, Socket.bind(self, host, port))
end

function Tcp:listen(backlog)
    return conclude(self, Socket.listen(self, backlog) and setmetatable(self, metatables.server))
end

function Tcp:shutdown(how)
    return conclude(self, Socket.shutdown(self, how))
end

function Tcp:connect(host, port)
    object.stream_of(self)
    local time_left = arguments.countdown('tcp:connect', self.timeout)
    local addresses, message =
        open.getaddrinfo(host, port, time_left(), {family = 'AF_INET', type = 'SOCK_STREAM'})
    if not addresses then
        return object.fail(self, errno.EINVAL), message
    end
    for _, address in ipairs(addresses) do
        local err = connect.to_address(object.stream_of(self), address, time_left)
        self._errno = err and object.to_errno(err)
        if not err then
            return 1
        end
    end
    object.fail(self, self._errno)
    return conclude(self, false)
end

function Tcp:accept()
    object.stream_of(self)
    local time_left = arguments.countdown('tcp:accept', self.timeout)
    repeat
        local client = Socket.accept(self)
        if client then
            return setmetatable(client, metatables.client)
        end
    until self._errno ~= errno.EAGAIN or not Socket.readable(self, time_left())
    return conclude(self, false)
end

---As in Tarantool, the timeout ends it with what has come, unless that is nothing.
local function receive_all(self, prefix)
    local parts, time_left = {prefix}, arguments.countdown('tcp:receive', self.timeout)
    while Socket.readable(self, time_left()) do
        local data = Socket.sysread(self)
        if data == '' then
            break
        elseif not data and self._errno ~= errno.EAGAIN then
            return conclude(self, false)
        end
        parts[#parts + 1] = data
        if time_left() == 0 then
            break
        end
    end
    if #parts > 1 then
        return table.concat(parts)
    elseif self._errno then
        return conclude(self, false)
    end
    return nil, 'closed', prefix
end

function Tcp:receive(pattern, prefix)
    object.stream_of(self)
    prefix = prefix or ''
    local is_line = pattern == nil or pattern == '*l'
    if pattern == '*a' then
        return receive_all(self, prefix)
    elseif not is_line and type(pattern) ~= 'number' then
        error('Usage: socket:receive(pattern, [, prefix])', 0)
    end
    local data = Socket.read(self, is_line and '\n' or pattern, self.timeout)
    if not data then
        return conclude(self, false)
    elseif is_line and data:sub(-1) == '\n' then
        return prefix .. data:sub(1, -2)
    elseif is_line or #data < pattern then
        return nil, 'closed', prefix .. data
    end
    return prefix .. data
end

function Tcp:send(data, first, last)
    local count = Socket.write(self, first and data:sub(first, last) or data, self.timeout)
    if not count then
        return conclude(self, false)
    end
    return (first or 1) + count - 1
end

for kind, names in pairs({
    master = 'bind listen connect receive send',
    server = 'accept',
    client = 'receive send shutdown',
}) do
    local methods = {}
    for name in (names .. ' close getsockname getpeername settimeout setoption'):gmatch('%S+') do
        methods[name] = Tcp[name]
    end
    local function describe(self)
        return ('tcp{%s}: fd=%d'):format(kind, native.socket_fd(self) or -1)
    end
    metatables[kind] = {
        __index = methods,
        __tostring = describe,
        __serialize = describe,
        __close = object.metatable.__close,
    }
end

local function convert(kind, socket, message)
    if not socket then
        return nil, message or errno.strerror()
    end
    -- A bare object, since a server's socket has methods of its own.
    return setmetatable({[0] = socket[0], itype = socket.itype}, metatables[kind])
end

local luasocket = {}

function luasocket.tcp()
    return convert('master', open.socket('AF_INET', 'SOCK_STREAM', 'tcp'))
end

function luasocket.connect(host, port)
    if host == nil or port == nil then
        error('Usage: luasocket.connect(host, port)', 0)
    end
    return convert('client', open.tcp_connect(host, port))
end

function luasocket.bind(host, port, backlog)
    if host == nil or port == nil then
        error('Usage: luasocket.bind(host, port [, backlog])', 0)
    end
    return convert('server', server.tcp_server_create(host, port, function() return backlog end))
end

return luasocket
