-- What Tarantool's sockets have in common. Each is a table that takes the user's fields, and has
-- its stream under the key 0, where fiber.select looks for it.
local native = require('fiber.core').io
local errno = require('fiber.tarantool.errno')

local constants = native.constants

local object = {}

-- Tarantool's longest read.
object.LONGEST_READ = 2147483647

---@class fiber.tarantool.Socket
---@field [0] fiber.Stream
---@field itype integer Such as SOCK_STREAM.
---@field _errno? integer Of its last call.
---@field _refusal? integer The errno of every call, if from_fd got no descriptor.
---@field [string] any

---The methods. The other files add theirs.
---@type table<string, any>
object.methods = {}

object.metatable = {__index = object.methods}

---@param stream fiber.Stream
---@return integer type 0 if it is no socket.
function object.type_of(stream)
    return native.socket_get_option(stream, constants.level.SOL_SOCKET, constants.option.SO_TYPE)
        or 0
end

---@param stream fiber.Stream
---@return fiber.tarantool.Socket
function object.new(stream)
    stream:set_limit(object.LONGEST_READ)
    return setmetatable({[0] = stream, itype = object.type_of(stream)}, object.metatable)
end

---Raises unless the socket is open.
---@param self any
---@return fiber.Stream
function object.stream_of(self)
    local fd = type(self) == 'table' and (self._refusal or native.socket_fd(self))
    if fd then
        return self[0]
    elseif fd == false and type(self) == 'table' then
        error('attempt to use closed socket', 0)
    end
    error('Usage: socket:method()' .. (self == nil and '' or ', called with non-socket'), 0)
end

---@param cause integer|fiber.Error
---@return integer
function object.to_errno(cause)
    local number = cause
    if type(cause) == 'table' then
        number = cause.type == 'TimedOut' and errno.ETIMEDOUT
            or cause.type == 'LookupError' and errno.EIO or cause.errno or errno.EBADF
    end
    ---@cast number integer
    -- Tarantool's number for a Unix socket's path that is too long.
    return number == errno.ENAMETOOLONG and errno.ENOBUFS or number
end

---Notes a failure in errno, and in the socket if there is one. Returns `result`.
---@generic T
---@param self fiber.tarantool.Socket?
---@param cause integer|fiber.Error
---@param result? T
---@return T
function object.fail(self, cause, result)
    local number = object.to_errno(cause)
    if self then
        self._errno = number
    end
    native.swap_errno(number)
    return result
end

---Fails as the module's functions do: with nil and a message.
---@param cause integer|fiber.Error
---@return nil
---@return string
function object.fail_with_text(cause)
    local is_lookup = type(cause) == 'table' and cause.type == 'LookupError'
    local text = is_lookup and tostring(cause) or errno.strerror(object.to_errno(cause))
    return object.fail(nil, cause), text
end

local function conclude(self, name, on_failure, result, ...)
    local cause, instead = ...
    -- False is a result of `linger` and `nonblock`. From other calls it comes with a cause.
    if result or result == false and (cause == nil or name == 'linger') then
        return result, ...
    elseif type(cause) == 'table' and cause.type == 'Closed' then
        error('attempt to use closed socket', 0)
    elseif instead == false then
        return object.fail(self, cause, false)
    end
    return object.fail(self, cause, on_failure)
end

---Adds a method. `fn(stream, ...)` gives its results, or nil or false and an errno or an error,
---and then false if that is the result of this failure.
---@param name string
---@param on_failure false|integer|nil What the method then returns.
---@param fn fun(stream: fiber.Stream, ...: any): ...
function object.define(name, on_failure, fn)
    object.methods[name] = function(self, ...)
        local stream = object.stream_of(self)
        self._errno = nil
        if self._refusal then
            return object.fail(self, self._refusal, on_failure)
        end
        return conclude(self, name, on_failure, fn(stream, ...))
    end
end

---A constant that is given by name or as a number, or nil if there is none such.
---@param group table<string, integer>
---@param value any
---@return integer?
function object.constant(group, value)
    if type(value) == 'number' then
        return value % 1 == 0 and math.abs(value) < 2 ^ 31 and math.floor(value) or nil
    elseif type(value) == 'string' then
        return group[value:upper():gsub('^PF_', 'AF_')] or group[value:lower()]
    end
end

return object
