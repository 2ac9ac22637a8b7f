-- The system's calls and errors. src/io/system_operations.c lists the operations.
local errors = require('fiber.base.errors')
local native = require('fiber.core').io

local system = {call = native.system_call, now = native.system_call_now}

local errno = native.constants.errno

---The error for an errno that a call has given as a number.
---@param operation string
---@param number integer
---@return fiber.Error
function system.error(operation, number)
    local err = errors.new('SystemError', '%s: %s', operation, native.explain_errno(number))
    err.errno = number
    -- Tarantool's code reads it after a failed call.
    native.swap_errno(number)
    return err
end

---Calls `fn(...)`, and once more after a collection if it ran out of descriptors. The collector
---cannot see that the descriptors of dropped objects are costly.
---@param fn function
---@return any
---@return any
function system.with_descriptors(fn, ...)
    local result, err = fn(...)
    if err and err.errno == errno.EMFILE then
        collectgarbage()
        return fn(...)
    end
    return result, err
end

---The path that goes on naming the same file after a change of directory.
---@param path string
---@return string
function system.anchor(path)
    local directory = path:find('^[^/]') and system.now('cwd')
    return directory and directory:gsub('/$', '') .. '/' .. path or path
end

---The type of a file, as one of `constants.kind`.
---@param status {mode: integer}
---@return integer
function system.kind_of(status)
    return status.mode - status.mode % 4096
end

---The status of a file that may be read. It lets no other fiber run.
---@param operation string For the message.
---@param path string
---@return fiber.fio.Status? status Without its methods.
---@return fiber.Error? err
function system.stat_readable(operation, path)
    local status, err = system.now('may_read', path)
    if status then
        status, err = system.now('stat', path)
    end
    return status, err and system.error(operation, err.errno)
end

return system
