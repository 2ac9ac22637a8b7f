-- What fio.open returns.
local arguments = require('fiber.fio.arguments')
local native = require('fiber.core').io
local fiber = require('fiber')
local no_more = require('fiber.base.check').no_more
local system = require('fiber.io.system')
local to_status = require('fiber.fio.status')

local call, to_flag = system.call, arguments.to_flag
local errno, flag, origins = native.constants.errno, native.constants.flag, native.constants.seek
local ffi = require('fiber.base.vm').ffi

local LARGEST_PIPE_READ = 1024 * 1024

---@class fiber.fio.Handle
---@field fh integer The descriptor, or -1 once it is closed.
---@field package _file userdata
---@field package _access integer O_RDONLY, O_WRONLY or O_RDWR.
---@field package _pipe? fiber.Stream For a pipe or a terminal, so that the loop waits for it. A
---thread would go on with a read or a write after its caller has left.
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

local function check_size(usage, size)
    return size == math.huge and arguments.LARGEST or arguments.integer(usage, 'size', size, 0)
end

local function deliver(buffer, data, ...)
    if not data then
        return nil, ...
    elseif not buffer then
        return data
    end
    ffi.copy(ffi.cast('void *', buffer), data, #data)
    return #data
end

---What the system has in memory needs no other thread.
local function read_at(file, size, offset)
    local data, err = system.now('pread_cached', file, size, offset)
    if not data and err.errno == errno.EAGAIN then
        return call('pread', file, size, offset)
    end
    return data, err
end

-- The position moves only once the bytes are here, so a cancelled read has taken nothing.
local function read_file(file, size)
    while true do
        local position, refusal = system.now('seek', file, 0, origins.SEEK_CUR)
        if not position then
            return nil, refusal
        end
        local data, err = read_at(file, size, position)
        if not data then
            return nil, err
        -- Another fiber may have read the same bytes meanwhile.
        elseif system.now('seek', file, 0, origins.SEEK_CUR) == position then
            system.now('seek', file, position + #data, origins.SEEK_SET)
            return data
        end
    end
end

---Gives the results of a pipe's stream the form of fio's.
local function as_ours(result, err)
    if result then
        return result
    end
    err.message = err.message:gsub('^%S+ ', 'fio: ')
    return nil, err
end

---@param self fiber.fio.Handle
local function read_pipe(self, size)
    local pipe = self._pipe --[[@as fiber.Stream]]
    if self._access ~= flag.O_WRONLY and not native.socket_nonblock(pipe) then
        local is_ready, err = pipe:readable()
        if not is_ready then
            return as_ours(nil, err)
        end
    end
    local data, err = native.socket_receive(pipe, math.min(size, LARGEST_PIPE_READ))
    return as_ours(data, data == false and system.error('read', err) or err)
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
        size = (status:is_reg() or self._pipe) and not buffer and math.huge or status.size
    end
    size = check_size(usage, size)
    fiber.lowlevel.share_thread()
    if size == 0 then
        return deliver(buffer, '')
    elseif self._pipe then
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
    return deliver(buffer, read_at(file, size, offset))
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
    if self._pipe and self._access ~= flag.O_RDONLY then
        local count, err = self._pipe:write(bytes)
        return to_flag(as_ours(count and true, err))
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
    return to_flag(call('pwrite', file, bytes, offset))
end

---@param size? integer 0 by default.
---@return boolean ok
---@return fiber.Error? err
function Handle:truncate(size, ...)
    local usage = 'fh:truncate([size])'
    return to_flag(call('truncate', file_of(usage, self, ...),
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
    whence = arguments.integer(usage, 'whence', whence or origins.SEEK_SET, 0, 2 ^ 31 - 1)
    local needs_disk = whence ~= origins.SEEK_SET and whence ~= origins.SEEK_CUR
    local position, err = (needs_disk and call or system.now)('seek', file_of(usage, self, ...),
        arguments.integer(usage, 'offset', offset or 0), whence)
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
    local pipe = self._pipe
    self.fh, self._pipe = -1, nil
    if pipe then
        pipe:close()
    end
    -- The loop may know a pipe, so its own thread closes that.
    if pipe or not fiber.lowlevel.can_wait() then
        return to_flag(system.now('close', file))
    end
    return to_flag(fiber.shield(call, 'close', file))
end

function Handle:__serialize()
    return {fh = self.fh}
end

metatable.__serialize = Handle.__serialize
metatable.__close = Handle.close

---@param file userdata From the C module.
---@param flags integer That it was opened with.
---@return fiber.fio.Handle? handle
---@return fiber.Error? err
return function(file, flags)
    local fd, _, refusal = system.now('fd', file), system.now('seek', file, 0, origins.SEEK_CUR)
    -- The two lowest bits are the access mode.
    local self = setmetatable({fh = fd, _file = file, _access = flags % 4}, metatable)
    if refusal and refusal.errno == errno.ESPIPE then
        local pipe, err = native.socket_adopt(fd)
        if not pipe then
            self:close()
            return as_ours(nil, err)
        end
        native.socket_disown(pipe)
        self._pipe = pipe
    end
    return self
end
