-- The methods of a stream that are off its hot path. The rest are in C.
local arguments = require('fiber.io.arguments')
local check = require('fiber.base.check')
local native = require('fiber.core').io
local errors = require('fiber.base.errors')
local fiber = require('fiber')
local lowlevel = require('fiber.lowlevel')
local position = require('fiber.io.position')
local system = require('fiber.io.system')
local vm = require('fiber.base.vm')

local metatable = native.stream_metatable
local families, types = native.constants.family, native.constants.type

---@class fiber.Stream
local Stream = metatable.__index

for _, name in ipairs({'read', 'read_exactly', 'read_some', 'sysread', 'lines', 'set_limit',
    'write', 'syswrite', 'readable', 'writable'}) do
    Stream[name] = native[name]
end

local stream = {}

local LARGEST_INT = 2 ^ 31 - 1
local LARGEST_BUFFER = 2 ^ 30

local io_library = package.loaded.io or {}

---@type fiber.Stream[]
stream.standard = {native.standard_stream(0, io_library.stdin),
    native.standard_stream(1), native.standard_stream(2), io_stdin = io_library.stdin}

---What tells the position of each follower.
---@type table<fiber.Stream, fun(): string>
stream.positions = setmetatable({}, {__mode = 'k'})

local address_metatable = require('fiber.base.modules').let_cross('fiber.io.stream', {
    __tostring = function(address) return address.host .. ':' .. address.port end,
})

---Makes an address print as "host:port". Passes a failure through.
---@param address fiber.Address?
---@return fiber.Address? address
---@return fiber.Error? err
function stream.printable(address, ...)
    return address and setmetatable(address, address_metatable), ...
end

---The address of this end.
---@return fiber.Address? address
---@return fiber.Error? err
function Stream:name()
    return stream.printable(native.socket_address(self, false))
end

---The address of the other end.
---@return fiber.Address? address
---@return fiber.Error? err
function Stream:peer()
    return stream.printable(native.socket_address(self, true))
end

---On LuaJIT only Lua code can go on after a yield. And a call of a C function ends a trace, so a
---line that is in the buffer is taken through the FFI. A finalizer can run between the view and the
---take; the stream is marked meanwhile, which keeps that from reading it or freeing its buffer.
local function compile_lines()
    local read_line = native.read_line
    ---@type any, any, any, any
    local ffi, new_view, view_line, take_line = vm.is_compiling() and vm.ffi, nil, nil, nil
    if ffi then
        new_view = ffi.typeof('struct { const char *bytes; int size; int kept; }')
        view_line = ffi.cast('void (*)(void *, void *)', native.view_line)
        take_line = ffi.cast('void (*)(void *, void *)', native.take_line)
    end
    return function(self, timeout)
        -- It checks the arguments.
        native.lines(self, timeout)
        local view = ffi and new_view()
        return function()
            if not view or view_line(self, view) or view.size == 0 then
                return read_line(self, timeout)
            end
            local line = ffi.string(view.bytes, view.kept)
            take_line(self, view)
            return line
        end
    end
end

rawset(Stream, 'lines', vm.is_luajit and compile_lines() or native.lines)

---Waits until the system has all that was written.
---@param timeout? number
---@return true? ok
---@return fiber.Error? err
function Stream:flush(timeout)
    return native.flush_stream(self, timeout)
end

---Flushes, and waits until the file is on its disk.
---@return true? ok
---@return fiber.Error? err
function Stream:sync()
    return native.flush_stream(self, nil, true)
end

local function flush_if_behind(target)
    if not native.is_stream_behind(target) then
        return true
    end
    return native.flush_stream(target, not lowlevel.can_wait() and 0 or nil)
end

---Flushes the streams that a child is about to share, so that its output comes after theirs.
---@param targets (fiber.Stream|string)[] Its three standard streams, or words such as 'inherit'.
---@return true? ok
---@return fiber.Error? err
function stream.flush_for_child(targets)
    for number = 2, 3 do
        local target = targets[number]
        local ok, err = flush_if_behind(target == 'inherit' and stream.standard[number] or target)
        if not ok then
            return nil, err
        end
    end
    return true
end

---`print` and `io.write` go round the stream, and would overtake what it has buffered.
local function keep_order_with(library, name)
    local write = rawget(library, name)
    rawset(library, name, write and function(...)
        if native.is_stream_behind(stream.standard[2]) then
            assert(fiber.shield(flush_if_behind, stream.standard[2]))
        end
        return write(...)
    end)
end

---A call of a C function ends one of LuaJIT's traces, and a call through the FFI does not.
local function compile_write()
    local append =
        require('ffi').cast('int (*)(void *, const char *, size_t)', native.append_to_stream)
    local write = native.write
    rawset(Stream, 'write', function(self, data, timeout)
        if timeout == nil and type(data) == 'string' and type(self) == 'userdata'
            and getmetatable(self) == metatable and append(self, data, #data) ~= 0 then
            return #data
        end
        return write(self, data, timeout)
    end)
end

---Gathers up to `size` written bytes, until no fiber can run. 0 turns that off.
---@param size integer
---@return true? ok
---@return fiber.Error? err Of flushing what was there.
function Stream:set_buffer(size)
    check.self('stream:set_buffer', self, metatable, 'stream')
    native.set_stream_buffer(self,
        check.count('stream:set_buffer', 'size', size, 0, LARGEST_BUFFER))
    if vm.is_compiling() and Stream.write == native.write then
        compile_write()
    end
    if self == stream.standard[2] and not stream.keeps_order then
        stream.keeps_order = true
        keep_order_with(_G, 'print')
        keep_order_with(io_library, 'write')
    end
    return flush_if_behind(self)
end

---How far reads have got in a file or a follower, for the option `position`.
---@return string
function Stream:position()
    if stream.positions[self] and pcall(self.fd, self) then
        return stream.positions[self]()
    end
    local inode, offset, head, tail = native.place_in_file(self, position.SAMPLE)
    if not inode then
        errors.misuse('stream:position: this stream is not on a regular file')
    end
    local place = {offset = offset, head = head, tail = tail}
    return position.encode(0, {{inode = inode --[[@as integer]], place = place}})
end

---Wakes all waiters. On a file or a pipe, it then waits for buffered bytes.
---@return true? ok Nil if written bytes are known to be lost.
---@return fiber.Error? err
function Stream:close()
    local ok, err = native.close_stream(self)
    if ok == false then
        return fiber.shield(native.await_close, self)
    elseif not ok then
        return nil, err
    end
    return true
end

-- A result would be lost here, so a failure is raised.
function metatable.__close(self)
    local ok, err = Stream.close(self)
    if not ok then
        lowlevel.rethrow(err)
    end
end

local SIDES = {
    r = 'r', read = 'r', receive = 'r', w = 'w', write = 'w', send = 'w',
    rw = 'rw', read_write = 'rw', both = 'rw',
}
local SIDES_BY_NUMBER = {[0] = 'r', 'w', 'rw'}

---Ends the input ('R'), the output ('W') or both.
---@param how? 'R'|'W'|'RW'|string|integer
---@return true? ok
---@return fiber.Error? err
function Stream:shutdown(how)
    check.self('stream:shutdown', self, metatable, 'stream')
    local sides = SIDES_BY_NUMBER[how]
        or arguments.choice('stream:shutdown', 'how', how or 'rw', SIDES)
    if sides ~= 'r' and native.is_stream_behind(self)
        and not native.socket_address(self, false, true) then
        return self:close()
    end
    return native.socket_shutdown(self, sides ~= 'w', sides ~= 'r')
end

local function read_option(call, self, level, option)
    check.self(call, self, metatable, 'stream')
    return arguments.constant(call, 'level', level), arguments.constant(call, 'option', option)
end

---@param level string|integer Such as 'SOL_SOCKET'.
---@param option string|integer Such as 'SO_KEEPALIVE'.
---@param value boolean|integer
---@return true? ok
---@return fiber.Error? err
function Stream:setsockopt(level, option, value)
    local call = 'stream:setsockopt'
    level, option = read_option(call, self, level, option)
    if type(value) == 'boolean' then
        value = value and 1 or 0
    end
    return native.socket_set_option(self, level, option,
        check.count(call, 'value', value, 0, LARGEST_INT))
end

---@param level string|integer
---@param option string|integer
---@return integer? value
---@return fiber.Error? err
function Stream:getsockopt(level, option)
    return native.socket_get_option(self, read_option('stream:getsockopt', self, level, option))
end

---Sets SO_LINGER if `is_active` is given, and returns it. With (true, 0), close() resets.
---@param is_active? boolean
---@param seconds? integer
---@return boolean? is_active
---@return integer|fiber.Error seconds
function Stream:linger(is_active, seconds)
    local level, option = read_option('stream:linger', self, 'SOL_SOCKET', 'SO_LINGER')
    if is_active ~= nil then
        native.socket_set_option(self, level, option, is_active and 1 or 0,
            check.count('stream:linger', 'seconds', seconds or 0, 0, LARGEST_INT))
    end
    local flag, result = native.socket_get_option(self, level, option)
    return flag and flag ~= 0, result
end

function metatable.__tostring(self)
    local is_open, fd = pcall(self.fd, self)
    if not is_open then
        return 'closed stream'
    end
    local name, peer = native.socket_address(self, false, true),
        native.socket_address(self, true, true)
    return 'fd ' .. fd .. (name and ', aka ' .. tostring(stream.printable(name)) or '')
        .. (peer and ', peer ' .. tostring(stream.printable(peer)) or '')
end

---@param family string
---@param kind 'SOCK_STREAM'|'SOCK_DGRAM'
---@return fiber.Stream? socket
---@return fiber.Error? err
function stream.open_socket(family, kind)
    return system.with_descriptors(native.socket_open, families[family], types[kind])
end

---Says in a failure's message which address it was about.
---@param err any
---@param action string Such as 'connect to'.
---@param address fiber.Address
---@return fiber.Error
function stream.blame(err, action, address)
    if err.errno then
        err.message = ('cannot %s %s:%s: %s')
            :format(action, address.host, address.port, err.message:match('[^:]*$'):sub(2))
    end
    return err
end

return stream
