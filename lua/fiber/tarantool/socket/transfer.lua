-- The methods of a socket that read, write and wait.
local arguments = require('fiber.io.arguments')
local check = require('fiber.base.check')
local native = require('fiber.core').io
local errno = require('fiber.tarantool.errno')
local ffi = require('fiber.base.vm').ffi
local fiber = require('fiber')
local object = require('fiber.tarantool.socket.object')

local Socket, constants = object.methods, native.constants
local define = object.define

local DEFAULT_SYSREAD, DEFAULT_RECV = 16320, 512
-- Room is made before the call, and no system hands over more at once.
local LARGEST_RECEIVE = 64 * 1024 * 1024

local function read_limit(limit)
    if limit < 0 then
        error('socket:read(): limit can not be negative', 0)
    end
    return math.floor(math.min(limit, object.LONGEST_READ))
end

local function has_empty(delimiters)
    for _, delimiter in ipairs(check.items('socket:read', 'delimiter', delimiters)) do
        if delimiter == '' then
            return true
        end
    end
end

---What stream:read takes for the same request.
local function translate(what)
    if type(what) == 'number' then
        return read_limit(what)
    elseif type(what) == 'string' then
        return what == '' and 0 or what
    elseif type(what) ~= 'table' then
        error('Usage: s:read(delimiter|chunk|{delimiter = x, chunk = x}, timeout)', 0)
    end
    local chunk, delimiter = what.chunk or what.size, what.delimiter or what.line
    if chunk then
        chunk = read_limit(tonumber(chunk) or check.fail('socket:read', 'chunk', 'a number', chunk))
    end
    if type(delimiter) == 'table' and next(delimiter) == nil then
        delimiter = nil
    end
    return has_empty(delimiter) and 0 or {chunk = chunk, delimiter = delimiter}
end

define('read', nil, function(stream, what, timeout)
    return stream:read(translate(what), timeout or nil)
end)

define('write', nil, function(stream, data, timeout)
    return stream:write(data, timeout or nil)
end)

-- As in Tarantool, a close by another fiber counts as ready.
for _, name in ipairs({'readable', 'writable'}) do
    define(name, false, function(stream, timeout)
        local is_ready, err = stream[name](stream, timeout or nil)
        if is_ready or err.type == 'Closed' then
            return true
        end
        return nil, err
    end)
end

---fiber.wait_fd in Tarantool's notation: 'R', 'W', 'RW', or '' after the timeout.
---@param fd integer
---@param mode string
---@param timeout? number May be negative.
---@return string
function object.await(fd, mode, timeout)
    local seconds = check.to_number(timeout)
    local ready, err = fiber.wait_fd(fd, mode, seconds and math.max(seconds, 0) or timeout)
    -- A descriptor that is not open counts as ready, so that the next call on it fails.
    return (ready or err and err.type == 'TimedOut' and '' or mode):upper()
end

define('wait', 0, function(stream, timeout)
    -- The descriptor does not tell of what `read` has buffered.
    local ready = stream:readable(0) and (stream:writable(0) and 'RW' or 'R')
        or object.await(stream:fd(), 'rw', timeout)
    if ready == '' then
        return nil, errno.ETIMEDOUT
    end
    return ready
end)

local function read_size(call, size)
    local number = tonumber(size) or check.fail(call, 'size', 'a number', size)
    ---@cast number number
    if number < 0 then
        error(call .. '(): size can not be negative', 0)
    end
    return check.count(call, 'size', math.floor(math.min(number, LARGEST_RECEIVE)), 0)
end

local function check_pointer(call, pointer)
    if pointer == nil then
        check.fail(call, 'the buffer', 'a pointer that is not NULL', pointer)
    end
    return pointer
end

-- These two also take a buffer of the FFI and a size.
define('sysread', nil, function(stream, size, buffer_size)
    local call, buffer = 'socket:sysread', nil
    if type(size) == 'cdata' and buffer_size ~= nil then
        buffer, size = ffi.cast('char *', check_pointer(call, size)), buffer_size
    end
    local data, failure = native.socket_receive(stream, read_size(call, size or DEFAULT_SYSREAD))
    if not data then
        return nil, failure
    elseif buffer then
        ffi.copy(buffer, data, #data)
    end
    return buffer and #data or data
end)

define('syswrite', nil, function(stream, data, size)
    local call = 'socket:syswrite'
    if type(data) == 'cdata' and size ~= nil then
        size = read_size(call, size)
        data = size == 0 and '' or ffi.string(check_pointer(call, data), size)
    elseif type(data) ~= 'string' then
        error('Usage: socket:syswrite(data) or socket:syswrite(const char *, size)', 0)
    end
    local count, failure = native.socket_send(stream, data, 0)
    if count then
        return count
    elseif count == nil and failure.errno == errno.ENOTSOCK then
        return stream:syswrite(data)
    end
    return nil, failure
end)

local function read_flag(flag)
    return object.constant(constants.message_flags, flag)
end

---Calls one of the C calls that take flags.
local function with_flags(call, stream, subject, flags, ...)
    local bits = arguments.flags('socket', flags, read_flag)
    if not bits then
        return nil, errno.EINVAL
    end
    return call(stream, subject, bits, ...)
end

define('send', nil, function(stream, data, flags)
    if type(data) ~= 'number' then
        check.type('socket:send', 'data', data, 'string')
    end
    return with_flags(native.socket_send, stream, tostring(data), flags)
end)

define('sendto', nil, function(stream, host, port, data, flags)
    if data == nil or data == '' then
        return true
    end
    return with_flags(native.socket_send, stream, tostring(data), flags,
        object.read_address('socket:sendto', host, port))
end)

define('recvfrom', nil, function(stream, size, flags)
    -- With no size it takes a whole datagram.
    size = size ~= nil and read_size('socket:recv', size)
        or object.type_of(stream) ~= constants.type.SOCK_DGRAM and DEFAULT_RECV or nil
    return with_flags(native.socket_receive, stream, size, flags)
end)

function Socket:recv(size, flags)
    return (Socket.recvfrom(self, size, flags))
end

-- Tarantool lacks these, so their results are a stream's.
for _, name in ipairs({'read_exactly', 'lines', 'set_limit'}) do
    Socket[name] = function(self, ...)
        local stream = object.stream_of(self)
        self._errno = self._refusal
        if not stream then
            return nil
        end
        local result, err = stream[name](stream, ...)
        if err then
            return object.fail(self, stream:errno()), err
        end
        return result
    end
end
