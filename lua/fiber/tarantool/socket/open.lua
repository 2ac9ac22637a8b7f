-- The functions that make a socket, other than a server.
local arguments = require('fiber.io.arguments')
local check = require('fiber.base.check')
local native = require('fiber.core').io
local errno = require('fiber.tarantool.errno')
local lookup = require('fiber.socket.lookup')
local object = require('fiber.tarantool.socket.object')
local tcp_connect = require('fiber.socket.connect').tcp_connect
local with_descriptors = require('fiber.io.system').with_descriptors

local constants = native.constants
local constant, fail = object.constant, object.fail

local open = {}

local function protocol_failure(protocol)
    return type(protocol) == 'string' and errno.EPROTOTYPE or errno.EINVAL
end

local function open_with(call, family, kind, protocol)
    family, kind = constant(constants.family, family), constant(constants.type, kind)
    local number = constant(constants.protocol, protocol)
    if not (family and kind and number) then
        return nil, family and kind and protocol_failure(protocol) or errno.EINVAL
    end
    return with_descriptors(call, family, kind, number)
end

---socket(family, type, protocol)
---@return fiber.tarantool.Socket?
function open.socket(family, kind, protocol)
    local stream, failure = open_with(native.socket_open, family, kind, protocol)
    return stream and object.new(stream) or fail(nil, failure)
end

---@return fiber.tarantool.Socket?
---@return fiber.tarantool.Socket?
function open.socketpair(family, kind, protocol)
    local first, second = open_with(native.socket_pair, family, kind, protocol)
    if not first then
        return fail(nil, second)
    end
    return object.new(first), object.new(second --[[@as fiber.Stream]])
end

---The socket owns the descriptor, and leaves its flags as they are.
---@param fd integer
---@return fiber.tarantool.Socket
function open.from_fd(fd)
    if type(fd) ~= 'number' then
        error('fd must be a number', 0)
    end
    fd = check.count('socket.from_fd', 'fd', fd, -2 ^ 31, 2 ^ 31 - 1)
    local stream, failure = native.socket_adopt(fd)
    -- Tarantool wraps any number, and leaves it to each call to fail.
    return stream and object.new(stream)
        or setmetatable({itype = 0, _fd = fd, _refusal = failure.errno}, object.metatable)
end

---@return table? hints Nil if one is unknown.
---@return integer? errno
local function read_hints(options)
    ---@type table<string, any>
    local hints = {}
    for _, name in ipairs({'type', 'family', 'protocol'}) do
        hints[name] = constant(constants[name], options[name] or 0)
        if not hints[name] then
            return nil, name == 'protocol' and protocol_failure(options[name]) or errno.EINVAL
        end
    end
    hints.flags = arguments.flags('socket.getaddrinfo', options.flags, function(flag)
        return constant(constants.flags, flag)
    end)
    return hints.flags and hints, errno.EINVAL
end

---@return fiber.Address[]? addresses
---@return string? message
function open.getaddrinfo(host, port, timeout, options)
    local call = 'socket.getaddrinfo'
    if type(timeout) == 'table' and options == nil then
        timeout, options = nil, timeout
    end
    check.type(call, 'options', options or {}, 'table')
    local hints, failure = read_hints(options or {})
    if not hints then
        return object.fail_with_text(failure --[[@as integer]])
    end
    local addresses, err = lookup.resolve(call, type(host) == 'number' and tostring(host) or host,
        port or 0, arguments.countdown(call, timeout), hints)
    if not addresses then
        return object.fail_with_text(err --[[@as fiber.Error]])
    end
    return addresses
end

---@return fiber.tarantool.Socket? socket
---@return string? message
function open.tcp_connect(host, port, timeout, options)
    local stream, err = tcp_connect(host == nil and 'localhost' or host, port or 0, timeout or nil,
        type(options) == 'table' and options or nil)
    if not stream then
        return object.fail_with_text(err --[[@as fiber.Error]])
    end
    local socket = object.new(stream)
    -- fiber.socket turns it on, and Tarantool does not.
    if host ~= 'unix/' then
        socket:setsockopt('tcp', 'TCP_NODELAY', false)
    end
    errno(0)
    return socket
end

return open
