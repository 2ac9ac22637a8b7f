-- The methods of a socket that open, describe and close it.
local arguments = require('fiber.io.arguments')
local check = require('fiber.base.check')
local native = require('fiber.core').io
local errno = require('fiber.tarantool.errno')
local object = require('fiber.tarantool.socket.object')
local printable = require('fiber.io.stream').printable

local Socket, metatable, define = object.methods, object.metatable, object.define

local DEFAULT_BACKLOG = 256
local SIDES = {
    r = 'r', read = 'r', receive = 'r', [0] = 'r', w = 'w', write = 'w', send = 'w', [1] = 'w',
}

---The host and the port as the C calls take them. As in Tarantool, a port that is no number is 0.
---@param call string
---@return string host
---@return string port
function object.read_address(call, host, port)
    host = arguments.text(call, 'host', tostring(host))
    if host == 'unix/' then
        return host, arguments.text(call, 'path', tostring(port))
    end
    return host, ('%d'):format(check.count(call, 'port', tonumber(port or 0) or 0, 0, 65535))
end

define('sysconnect', false, function(stream, host, port)
    return native.socket_connect(stream, object.read_address('socket:sysconnect', host, port))
end)

define('bind', false, function(stream, host, port)
    return native.socket_bind(stream, object.read_address('socket:bind', host, port))
end)

define('listen', false, function(stream, backlog)
    return native.socket_listen(stream,
        check.count('socket:listen', 'backlog', backlog or DEFAULT_BACKLOG, -2 ^ 31, 2 ^ 31 - 1))
end)

define('accept', nil, function(stream)
    local accepted, from = native.socket_accept(stream)
    return accepted and object.new(accepted), from
end)

define('nonblock', nil, native.socket_nonblock)

-- As in Tarantool, any other `how` means both sides.
define('shutdown', false, function(stream, how)
    local side = SIDES[type(how) == 'string' and how:lower() or how]
    return native.socket_shutdown(stream, side ~= 'w', side ~= 'r')
end)

define('close', false, function(stream)
    -- Another owner of the descriptor may have closed it.
    local _, failure = native.socket_nonblock(stream)
    local _, loss = stream:close()
    if failure or loss then
        return nil, failure or loss
    end
    return true
end)

for name, is_peers in pairs({name = false, peer = true}) do
    define(name, nil, function(stream)
        local address, err = native.socket_address(stream, is_peers)
        -- Some families have no hosts.
        if not address or address.host == '' then
            return nil, err or errno.EAFNOSUPPORT
        end
        return (printable(address))
    end)
end

---Closes the object, and leaves its descriptor open.
function Socket:detach()
    if object.stream_of(self) then
        native.socket_disown(self[0])
        self[0]:close()
    end
end

function Socket:fd()
    local stream = object.stream_of(self)
    return stream and stream:fd() or self._fd
end

function Socket:errno()
    object.stream_of(self)
    return self._errno or 0
end

function Socket:error()
    object.stream_of(self)
    return self._errno and errno.strerror(self._errno)
end

function metatable.__tostring(self)
    return self._refusal and 'fd ' .. self._fd
        or native.socket_fd(self) and tostring(self[0]) or 'closed socket'
end

function metatable.__serialize(self)
    return {fd = Socket.fd(self), peer = Socket.peer(self), name = Socket.name(self)}
end

-- A result would be lost here, so a failure is raised.
function metatable.__close(self)
    if native.socket_fd(self) and not self:close() then
        error('socket:close: ' .. errno.strerror(self._errno), 0)
    end
end
