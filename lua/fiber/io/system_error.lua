local native = require('fiber.core').io
local errors = require('fiber.base.errors')

---The error for an errno that a call has given as a number.
---@param operation string
---@param number integer
---@return fiber.Error
return function(operation, number)
    local err = errors.new('SystemError', '%s: %s', operation, native.explain_errno(number))
    err.errno = number
    -- Tarantool's code reads it after a failed call.
    native.swap_errno(number)
    return err
end
