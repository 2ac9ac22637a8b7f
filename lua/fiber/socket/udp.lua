-- socket.udp
local arguments = require('fiber.io.arguments')
local check = require('fiber.base.check')
local native = require('fiber.core').io
local errors = require('fiber.base.errors')
local lookup = require('fiber.socket.lookup')
local lowlevel = require('fiber.lowlevel')
local stream = require('fiber.io.stream')

local EADDRINUSE = native.constants.errno.EADDRINUSE
local LARGEST_DATAGRAM = 65535
local FAMILIES = {AF_INET = 'AF_INET', AF_INET6 = 'AF_INET6'}

---A UDP socket. It is opened at its first use, so that the first address can decide its family.
---@class fiber.Udp
---@field package _socket? fiber.Stream
---@field package _family? string
---@field package _is_closed? boolean
---@field name fun(self: fiber.Udp): fiber.Address?, fiber.Error?
---@field fd fun(self: fiber.Udp): integer
---@field readable fun(self: fiber.Udp, timeout?: number): boolean
---@field writable fun(self: fiber.Udp, timeout?: number): boolean
---@field setsockopt fun(self, level: string, option: string, value: any): true?, fiber.Error?
---@field getsockopt fun(self: fiber.Udp, level: string, option: string): integer?, fiber.Error?
local Udp = {}

local metatable = {__index = Udp, __name = 'fiber.udp'}

---@param ... any The arguments past those that the method takes.
local function check_open(call, self, ...)
    check.self(call, self, metatable, 'UDP socket')
    check.no_more(call, ...)
    if self._is_closed then
        errors.misuse('%s: attempt to use closed socket', call)
    end
end

---@return fiber.Stream? socket
---@return fiber.Error? err
local function open(self, family, host)
    if self._socket then
        return self._socket
    end
    family = self._family or family or 'AF_INET'
    local socket, err = stream.open_socket(family, 'SOCK_DGRAM')
    if not socket then
        return nil, err
    end
    -- As for a server, '::' is every IPv6 interface and no other.
    if family == 'AF_INET6' and not (host or ''):find('^::ffff:') then
        socket:setsockopt('IPPROTO_IPV6', 'IPV6_V6ONLY', true)
    end
    -- A finalizer may have used or closed this object meanwhile.
    if not self._socket then
        self._socket, self._family = socket, family
    end
    if self._socket ~= socket or self._is_closed then
        socket:close()
    end
    return self._socket
end

---Tries the host's addresses in turn, until `use(socket, address, ...)` does not fail at once.
---@return any result
---@return fiber.Error? err
local function try_addresses(call, self, host, port, time_left, use, ...)
    if host == 'unix/' then
        check.fail(call, 'host', 'a name or an IP address', host)
    end
    local addresses, err = lookup.endpoints(call, host, port, time_left, 'SOCK_DGRAM', self._family)
    for position, address in ipairs(addresses or {}) do
        if self._is_closed then
            return nil, errors.new('Closed', '%s: closed by another fiber', call)
        end
        local is_new, family, ok = not self._socket, self._family, nil
        local socket, failure = open(self, address.family, address.host)
        err = failure
        if socket then
            ok, err = use(socket, address, time_left, ...)
        end
        -- The next address may be of another family than a socket that was opened for this one.
        if socket and not ok and is_new and position < #addresses then
            self._socket, self._family = nil, family
            socket:close()
        end
        -- Whoever has taken the port at one address would get the datagrams that are meant for us.
        if not err or err.type ~= 'SystemError' or err.errno == EADDRINUSE then
            return ok, err
        end
    end
    return nil, err
end

---Calls `transfer(socket, ...)` until it does not have to wait.
---@param wait 'readable'|'writable'
---@return any result
---@return any other
local function patiently(call, socket, time_left, wait, transfer, ...)
    -- A socket that is always ready would starve the other fibers.
    if time_left() ~= 0 then
        lowlevel.share_thread()
    end
    while native.socket_fd(socket) do
        local result, other = transfer(socket, ...)
        if result ~= false then
            return result, other
        end
        local _, err = socket[wait](socket, time_left())
        if err and err.type ~= 'Closed' then
            return nil, err
        end
    end
    return nil, errors.new('Closed', '%s: closed by another fiber', call)
end

local function bind(socket, address)
    local ok, err = native.socket_bind(socket, address.host, address.port)
    return ok, err and stream.blame(err, 'bind to', address)
end

local function send(socket, address, time_left, data)
    return patiently('udp:sendto', socket, time_left, 'writable', native.socket_send, data, 0,
        address.host, address.port)
end

---@param host string? Nil for every interface.
---@param port integer|string 0 lets the system pick.
---@param timeout? number For the name lookup.
---@return true? ok
---@return fiber.Error? err
function Udp:bind(host, port, timeout, ...)
    local call = 'udp:bind'
    check_open(call, self, ...)
    return try_addresses(call, self, host, port, arguments.countdown(call, timeout), bind)
end

---Sends one datagram.
---@param host string
---@param port integer|string
---@param data string
---@param timeout? number
---@return integer? size
---@return fiber.Error? err
function Udp:sendto(host, port, data, timeout, ...)
    local call = 'udp:sendto'
    check_open(call, self, ...)
    check.type(call, 'host', host, 'string')
    check.type(call, 'data', data, 'string')
    return try_addresses(call, self, host, port, arguments.countdown(call, timeout), send, data)
end

---Waits for one datagram.
---@param size? integer Cuts it to this many bytes.
---@param timeout? number
---@return string? data
---@return fiber.Address|fiber.Error from_or_error
function Udp:recvfrom(size, timeout, ...)
    local call = 'udp:recvfrom'
    check_open(call, self, ...)
    size = math.min(check.count(call, 'size', size or LARGEST_DATAGRAM, 1), LARGEST_DATAGRAM)
    local socket, err = open(self)
    if not socket then
        return nil, err --[[@as fiber.Error]]
    end
    local data, from = patiently(call, socket, arguments.countdown(call, timeout), 'readable',
        native.socket_receive, size, 0)
    return data, data and stream.printable(from) or from
end

---@return true?
function Udp:close()
    check.self('udp:close', self, metatable, 'UDP socket')
    self._is_closed = true
    return not self._socket or self._socket:close()
end

metatable.__close = Udp.close

---The errno of the last call, or 0.
---@return integer
function Udp:errno()
    check.self('udp:errno', self, metatable, 'UDP socket')
    return self._socket and self._socket:errno() or 0
end

---@return string? text
function Udp:error()
    check.self('udp:error', self, metatable, 'UDP socket')
    return self._socket and self._socket:error()
end

for _, name in ipairs({'name', 'fd', 'readable', 'writable', 'setsockopt', 'getsockopt'}) do
    Udp[name] = function(self, ...)
        check_open('udp:' .. name, self)
        local socket, err = open(self)
        if not socket then
            return nil, err
        end
        return socket[name](socket, ...)
    end
end

---@param family? 'AF_INET'|'AF_INET6' By default, that of the first address that it is given.
---@return fiber.Udp
return function(family, ...)
    check.no_more('socket.udp', ...)
    if family ~= nil then
        family = arguments.choice('socket.udp', 'family', family, FAMILIES)
    end
    return setmetatable({_family = family}, metatable)
end
