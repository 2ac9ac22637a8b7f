-- The errors of requests that got no response.
local errors = require('fiber.internal.errors')

---@class fiber.http.Error: fiber.Error
---@field code? integer libcurl's error number. Set in an 'HttpError'.

-- libcurl's numbers, for the failures that are found here.
local failure = {CUT_SHORT = 18, ABORTED = 42, TOO_MANY_REDIRECTS = 47, TOO_LARGE = 63}

local TIMED_OUT = 28

---@param code integer
---@param message string
---@param errno? integer
---@return fiber.http.Error
function failure.new(code, message, errno)
    local err = errors.new(code == TIMED_OUT and 'TimedOut' or 'HttpError', message)
    ---@cast err fiber.http.Error
    err.code, err.errno = code, errno ~= 0 and errno or nil
    return err
end

return failure
