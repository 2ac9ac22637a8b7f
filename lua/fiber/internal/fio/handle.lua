-- What fio.open returns.
local arguments = require('fiber.internal.fio.arguments')
local core = require('fiber.core')
local fiber = require('fiber')
local no_more = require('fiber.internal.io.arguments').no_more
local to_status = require('fiber.internal.fio.status')

local call, origins = core.file_call, arguments.constants.seek
local EINPROGRESS = arguments.constants.errno.EINPROGRESS
local raw = core.raw_socket_calls()
local ffi = package.loaded.jit and require('ffi')

---@class fiber.fio.Handle
---@field fh integer The descriptor, or -1 once it is closed.
---@field package _file userdata
---@field package _is_pipe boolean
---@field package _is_writable boolean
---@field package _output? fiber.Stream What writes to a pipe.
local Handle = {}

local metatable = {__index = Handle, __name = 'fiber.fio.handle'}

---@param ... any The arguments past those that the method takes.
local function file_of(usage, self, ...)
    if not rawequal(getmetatable(self), metatable) then
        arguments.fail(usage, 'self', "a file handle (call a method with ':', not '.')", self)
    end
    no_more(usage, ...)
    return self._file
end

local function to_flag(result, ...)
    return result or false, ...
end

local function check_size(usage, size)
    return size == math.huge and arguments.LARGEST or arguments.integer(usage, 'size', size, 0)
end

local function deliver(buffer, data, ...)
    if not (buffer and data) then
        return data, ...
    end
    ffi.copy(ffi.cast('void *', buffer), data, #data)
    return #data
end

-- The position moves only once the bytes are here, so a cancelled read has taken nothing.
local function read_file(file, size)
    while true do
        local position, err = call('seek', file, nil, nil, 0, origins.SEEK_CUR)
        local data
        if position then
            data, err = call('pread', file, nil, nil, size, position)
        end
        if not data then
            return nil, err
        -- Another fiber may have read the same bytes meanwhile.
        elseif call('seek', file, nil, nil, 0, origins.SEEK_CUR) == position then
            call('seek', file, nil, nil, position + #data, origins.SEEK_SET)
            return data
        end
    end
end

-- A thread that was blocked in a read would take what comes after its caller has left.
---@param self fiber.fio.Handle
local function read_pipe(self, size)
    while true do
        local data, err = call('read_pipe', self._file, nil, nil, size)
        if data then
            return data
        elseif err.errno ~= EINPROGRESS then
            return nil, err
        end
        fiber.wait_fd(self.fh, 'r')
    end
end

---Reads `size` bytes, or to the end. On LuaJIT, read(buffer, size) returns their count.
---@param size? integer
---@return string? data '' at the end.
---@return fiber.Error? err
---@overload fun(self, buffer: userdata, size?: integer): integer?, fiber.Error?
function Handle:read(size, size_of_buffer, ...)
    local usage = 'fh:read([size]) or fh:read(buf[, size])'
    local file, buffer = file_of(usage, self, ...), nil
    if arguments.is_buffer(size) then
        buffer, size = size, size_of_buffer
    else
        no_more(usage, size_of_buffer)
    end
    if size == nil then
        local status, err = self:stat()
        if not status then
            return nil, err
        end
        -- Pipes and the files of /proc claim to be empty.
        size = (status:is_reg() or self._is_pipe) and not buffer and math.huge or status.size
    end
    size = check_size(usage, size)
    fiber.lowlevel.share_thread()
    if size == 0 then
        return deliver(buffer, '')
    elseif self._is_pipe then
        return deliver(buffer, read_pipe(self, size))
    end
    return deliver(buffer, read_file(file, size))
end

---Reads at `offset`, and leaves the position alone.
---@param size integer
---@param offset? integer
---@return string? data
---@return fiber.Error? err
---@overload fun(self, buffer: userdata, size: integer, offset?: integer): integer?, fiber.Error?
function Handle:pread(size, offset, offset_for_buffer, ...)
    local usage = 'fh:pread(buf, size[, offset]) or fh:pread(size[, offset])'
    local file, buffer = file_of(usage, self, ...), nil
    if arguments.is_buffer(size) then
        buffer, size, offset = size, offset --[[@as integer]], offset_for_buffer
    else
        no_more(usage, offset_for_buffer)
    end
    size, offset = check_size(usage, size), arguments.integer(usage, 'offset', offset or 0)
    fiber.lowlevel.share_thread()
    return deliver(buffer, call('pread', file, nil, nil, size, offset))
end

---Returns the bytes, and the arguments that follow them.
local function take_data(usage, data, ...)
    if arguments.is_buffer(data) then
        return ffi.string(data, arguments.integer(usage, 'size', (...), 0, 2 ^ 31 - 1)),
            select(2, ...)
    elseif data == nil then
        arguments.fail(usage, 'data', 'a string', data)
    end
    return tostring(data), ...
end

-- A thread that was blocked in a write would go on with it after its caller has left.
---@param self fiber.fio.Handle
local function write_pipe(self, bytes)
    if not self._output then
        local output, failure = raw.adopt(self.fh)
        if not output then
            return core.file_error(failure)
        end
        raw.disown(output)
        self._output = output
    end
    local count, err = self._output:write(bytes)
    if count then
        return true
    end
    ---@cast err fiber.Error
    err.message = err.message:gsub('^stream:write', 'fio')
    return nil, err
end

---Writes all of `data`.
---@param data any A string, or what tostring makes one of; or on LuaJIT a buffer.
---@param size? integer Of a buffer.
---@return boolean ok
---@return fiber.Error? err
function Handle:write(data, size, ...)
    local usage = 'fh:write(data) or fh:write(buf, size)'
    local file, bytes, extra = file_of(usage, self, ...), take_data(usage, data, size)
    -- Tarantool's users give the size of a string too.
    if extra ~= #bytes then
        no_more(usage, extra)
    end
    if self._is_pipe and self._is_writable and self.fh >= 0 then
        return to_flag(write_pipe(self, bytes))
    end
    return to_flag(call('write', file, bytes))
end

---Writes at `offset`, and leaves the position alone.
---@param data any
---@param ... integer The offset; after a buffer, its size and the offset.
---@return boolean ok
---@return fiber.Error? err
function Handle:pwrite(data, ...)
    local usage = 'fh:pwrite(data[, offset]) or fh:pwrite(buf, size[, offset])'
    local file = file_of(usage, self, select(arguments.is_buffer(data) and 3 or 2, ...))
    local bytes, offset = take_data(usage, data, ...)
    offset = arguments.integer(usage, 'offset', offset or 0)
    return to_flag(call('pwrite', file, bytes, nil, offset))
end

---@param size? integer 0 by default.
---@return boolean ok
---@return fiber.Error? err
function Handle:truncate(size, ...)
    local usage = 'fh:truncate([size])'
    return to_flag(call('truncate', file_of(usage, self, ...), nil, nil,
        arguments.integer(usage, 'size', size or 0)))
end

---@param offset? integer
---@param whence? 'SEEK_SET'|'SEEK_CUR'|'SEEK_END'|'SEEK_DATA'|'SEEK_HOLE'|integer
---@return integer position -1 if it fails.
---@return fiber.Error? err
function Handle:seek(offset, whence, ...)
    local usage = 'fh:seek(offset[, whence])'
    if type(whence) == 'string' then
        whence = origins[whence:upper()] or error('fio.seek(): unknown whence: ' .. whence, 0)
    end
    local position, err = call('seek', file_of(usage, self, ...), nil, nil,
        arguments.integer(usage, 'offset', offset or 0),
        arguments.integer(usage, 'whence', whence or origins.SEEK_SET, 0, 2 ^ 31 - 1))
    if not position then
        return -1, err
    end
    return position
end

---@return boolean ok
---@return fiber.Error? err
function Handle:fsync(...)
    return to_flag(call('fsync', file_of('fh:fsync()', self, ...)))
end

---@return boolean ok
---@return fiber.Error? err
function Handle:fdatasync(...)
    return to_flag(call('fdatasync', file_of('fh:fdatasync()', self, ...)))
end

---@return fiber.fio.Status? status
---@return fiber.Error? err
function Handle:stat(...)
    return to_status(call('stat', file_of('fh:stat()', self, ...)))
end

---Works in a cancelled fiber too.
---@return boolean ok False if it was closed already.
---@return fiber.Error? err
function Handle:close()
    local file = file_of('fh:close()', self)
    self.fh = -1
    if self._output then
        self._output:close()
    end
    if fiber.lowlevel.can_wait() then
        return to_flag(fiber.shield(core.close_file, file))
    end
    return to_flag(core.close_file(file))
end

function Handle:__serialize()
    return {fh = self.fh}
end

metatable.__serialize = Handle.__serialize
metatable.__close = Handle.close

---@param file userdata From the C module.
---@param flags integer That it was opened with.
---@return fiber.fio.Handle
return function(file, flags)
    local fd, is_pipe = core.describe_file(file)
    -- The two lowest bits are the access mode.
    local is_writable = flags % 4 ~= arguments.constants.flag.O_RDONLY
    return setmetatable({fh = fd, _file = file, _is_pipe = is_pipe, _is_writable = is_writable},
        metatable)
end
