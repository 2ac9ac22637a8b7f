-- The methods of a socket that read, write and wait.
local arguments = require('fiber.io.arguments')
local check = require('fiber.base.check')
local native = require('fiber.core').io
local errno = require('fiber.tarantool.errno')
local ffi = require('fiber.tarantool.cdata').ffi
local fiber = require('fiber')
local object = require('fiber.tarantool.socket.object')

local Socket, constants = object.methods, native.constants
local begin, fail = object.begin, object.fail

local DEFAULT_SYSREAD, DEFAULT_RECV = 16320, 512
-- Room is made before the call, and no system hands over more at once.
local LARGEST_RECEIVE = 64 * 1024 * 1024

---For a call that has waited. As in Tarantool, it raises if the socket was closed meanwhile.
local function fail_after_wait(self, err)
    object.stream_of(self)
    return fail(self, err)
end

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

function Socket:read(what, timeout)
    local data, err = begin(self):read(translate(what), timeout or nil)
    return data or fail_after_wait(self, err)
end

function Socket:write(data, timeout)
    local count, err = begin(self):write(data, timeout or nil)
    return count or fail_after_wait(self, err)
end

-- As in Tarantool, a close by another fiber counts as ready.
for _, name in ipairs({'readable', 'writable'}) do
    Socket[name] = function(self, timeout)
        local stream = begin(self)
        local is_ready, err = stream[name](stream, timeout or nil)
        return is_ready or err.type == 'Closed' or fail(self, err, false)
    end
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

function Socket:wait(timeout)
    local stream = begin(self)
    -- The descriptor does not tell of what `read` has buffered.
    if stream:readable(0) then
        return stream:writable(0) and 'RW' or 'R'
    end
    local ready = object.await(stream:fd(), 'rw', timeout)
    return ready ~= '' and ready or fail(self, errno.ETIMEDOUT, 0)
end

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

---@overload fun(self, buffer: userdata, size: integer): integer?
function Socket:sysread(size, buffer_size)
    local call, stream, buffer = 'socket:sysread', begin(self), nil
    if type(size) == 'cdata' and buffer_size ~= nil then
        buffer, size = ffi.cast('char *', check_pointer(call, size)), buffer_size
    end
    local data, failure = native.socket_receive(stream, read_size(call, size or DEFAULT_SYSREAD))
    if not data then
        return fail(self, failure)
    elseif not buffer then
        return data
    end
    ffi.copy(buffer, data, #data)
    return #data
end

---@overload fun(self, buffer: userdata, size: integer): integer?
function Socket:syswrite(data, size)
    local call, stream = 'socket:syswrite', begin(self)
    if type(data) == 'cdata' and size ~= nil then
        size = read_size(call, size)
        data = size == 0 and '' or ffi.string(check_pointer(call, data), size)
    elseif type(data) ~= 'string' then
        error('Usage: socket:syswrite(data) or socket:syswrite(const char *, size)', 0)
    end
    local count, failure = native.socket_send(stream, data, 0)
    if count == nil and failure.errno == errno.ENOTSOCK then
        count, failure = stream:syswrite(data)
    end
    return count or fail(self, failure)
end

local function read_flag(flag)
    return object.constant(constants.message_flags, flag)
end

local function send(self, data, flags, ...)
    local stream, bits = begin(self), arguments.flags('socket', flags, read_flag)
    if not bits then
        return fail(self, errno.EINVAL)
    end
    local count, failure = native.socket_send(stream, data, bits, ...)
    return count or fail(self, failure)
end

function Socket:send(data, flags)
    begin(self)
    if type(data) ~= 'number' then
        check.type('socket:send', 'data', data, 'string')
    end
    return send(self, tostring(data), flags)
end

function Socket:sendto(host, port, data, flags)
    begin(self)
    if data == nil or data == '' then
        return true
    end
    return send(self, tostring(data), flags, object.read_address('socket:sendto', host, port))
end

local function receive(call, self, size, flags)
    local stream, bits = begin(self), arguments.flags('socket', flags, read_flag)
    if not bits then
        return fail(self, errno.EINVAL)
    elseif size ~= nil then
        size = read_size(call, size)
    elseif self.itype ~= constants.type.SOCK_DGRAM then
        size = DEFAULT_RECV
    end
    local data, from = native.socket_receive(stream, size, bits)
    if not data then
        return fail(self, from)
    end
    return data, from
end

function Socket:recv(size, flags)
    return (receive('socket:recv', self, size, flags))
end

function Socket:recvfrom(size, flags)
    return receive('socket:recvfrom', self, size, flags)
end

-- Tarantool lacks these, so their results are a stream's.
function Socket:read_exactly(size, timeout)
    local stream = begin(self)
    local data, err = stream:read_exactly(size, timeout)
    if data then
        return data
    end
    return fail(self, stream:errno()), err
end

function Socket:lines(timeout)
    return begin(self):lines(timeout)
end

function Socket:set_limit(size)
    return begin(self):set_limit(size)
end
