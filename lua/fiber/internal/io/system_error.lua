local core = require('fiber.core')
local errors = require('fiber.internal.errors')

---The error for an errno that a call has given as a number.
---@param operation string
---@param number integer
---@return fiber.Error
return function(operation, number)
    local err = errors.new('SystemError', '%s: %s', operation, core.explain_errno(number))
    err.errno = number
    -- Tarantool's code reads it after a failed call.
    core.swap_errno(number)
    return err
end
