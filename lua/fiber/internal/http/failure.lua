-- The errors of requests.
local lowlevel = require('fiber.lowlevel')

---@class fiber.http.Error: fiber.Error
---@field code? integer libcurl's error number. Set in an 'HttpError'.
---@field may_have_arrived boolean False only if no byte of the request has been sent.

-- libcurl's numbers, for the failures that are found here.
local failure = {ABORTED = 42, TOO_MANY_REDIRECTS = 47, NOT_SENT = 55, TOO_LARGE = 63}

local TIMED_OUT = 28

---@param code integer
---@param message string
---@param errno? integer
---@return fiber.http.Error
function failure.new(code, message, errno)
    local err = lowlevel.new_error(code == TIMED_OUT and 'TimedOut' or 'HttpError', message)
    ---@cast err fiber.http.Error
    err.code, err.errno = code, errno ~= 0 and errno or nil
    return err
end

---@return fiber.http.Error
function failure.timed_out()
    return lowlevel.new_error('TimedOut', 'timed out') --[[@as fiber.http.Error]]
end

---@param what string
---@param limit integer
---@return fiber.http.Error
function failure.too_large(what, limit)
    return failure.new(failure.TOO_LARGE,
        ('%s is larger than max_body_size, %d bytes'):format(what, limit))
end

return failure
