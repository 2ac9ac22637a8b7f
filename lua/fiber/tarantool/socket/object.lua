-- What Tarantool's sockets have in common. Each is a table that takes the user's fields, and has
-- its stream under the key 0, where fiber.select looks for it.
local native = require('fiber.core').io
local errno = require('fiber.tarantool.errno')

local object = {}

-- Tarantool's longest read.
object.LONGEST_READ = 2147483647

---@class fiber.tarantool.Socket
---@field [0] fiber.Stream
---@field itype integer Such as SOCK_STREAM.
---@field _errno? integer Of its last call.
---@field [string] any

---The methods. The other files add theirs.
---@type table<string, any>
object.methods = {}

object.metatable = {__index = object.methods}

---@param stream fiber.Stream
---@param kind? integer Its type, if that is not SOCK_STREAM.
---@return fiber.tarantool.Socket
function object.new(stream, kind)
    stream:set_limit(object.LONGEST_READ)
    return setmetatable({[0] = stream, itype = kind or native.constants.type.SOCK_STREAM},
        object.metatable)
end

---Begins a call: raises unless the socket is open, and clears its error.
---@param self any
---@return fiber.Stream
function object.begin(self)
    local stream = object.stream_of(self)
    self._errno = nil
    return stream
end

---@param self any
---@return fiber.Stream
function object.stream_of(self)
    local fd = type(self) == 'table' and native.socket_fd(self)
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

---Turns the results of a call into true or false.
---@return boolean
function object.conclude(self, ok, cause)
    return ok and true or object.fail(self, cause, false)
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
