-- The methods of a socket that open, describe and close it.
local arguments = require('fiber.io.arguments')
local check = require('fiber.base.check')
local native = require('fiber.core').io
local errno = require('fiber.tarantool.errno')
local object = require('fiber.tarantool.socket.object')
local printable = require('fiber.io.stream').printable

local Socket, metatable = object.methods, object.metatable
local begin, conclude, fail = object.begin, object.conclude, object.fail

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

function Socket:sysconnect(host, port)
    return conclude(self,
        native.socket_connect(begin(self), object.read_address('socket:sysconnect', host, port)))
end

function Socket:bind(host, port)
    return conclude(self,
        native.socket_bind(begin(self), object.read_address('socket:bind', host, port)))
end

function Socket:listen(backlog)
    return conclude(self, native.socket_listen(begin(self),
        check.count('socket:listen', 'backlog', backlog or DEFAULT_BACKLOG, -2 ^ 31, 2 ^ 31 - 1)))
end

function Socket:accept()
    local stream, from = native.socket_accept(begin(self))
    if not stream then
        return fail(self, from)
    end
    return object.new(stream, self.itype), from
end

function Socket:nonblock(is_on)
    local result, failure = native.socket_nonblock(begin(self), is_on)
    if failure then
        return fail(self, failure)
    end
    return result
end

---As in Tarantool, any other `how` means both sides.
function Socket:shutdown(how)
    local side = SIDES[type(how) == 'string' and how:lower() or how]
    return conclude(self, native.socket_shutdown(begin(self), side ~= 'w', side ~= 'r'))
end

function Socket:close()
    local stream = begin(self)
    -- Another owner of the descriptor may have closed it.
    local _, failure = native.socket_nonblock(stream)
    stream:close()
    return conclude(self, not failure, failure)
end

---Closes the object, and leaves its descriptor open.
function Socket:detach()
    local stream = begin(self)
    native.socket_disown(stream)
    stream:close()
end

function Socket:fd()
    return object.stream_of(self):fd()
end

function Socket:errno()
    object.stream_of(self)
    return self._errno or 0
end

function Socket:error()
    object.stream_of(self)
    return self._errno and errno.strerror(self._errno)
end

for name, is_peers in pairs({name = false, peer = true}) do
    Socket[name] = function(self)
        local address, err = native.socket_address(begin(self), is_peers)
        if not address then
            return fail(self, err --[[@as fiber.Error]])
        -- Its family has no hosts.
        elseif address.host == '' then
            return fail(self, errno.EAFNOSUPPORT)
        end
        return (printable(address))
    end
end

function metatable.__tostring(self)
    return native.socket_fd(self) and tostring(self[0]) or 'closed socket'
end

function metatable.__serialize(self)
    return {fd = Socket.fd(self), peer = Socket.peer(self), name = Socket.name(self)}
end

function metatable.__close(self)
    if native.socket_fd(self) then
        self:close()
    end
end
