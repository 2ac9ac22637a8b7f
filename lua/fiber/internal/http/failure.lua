-- The errors of requests.
local errors = require('fiber.internal.errors')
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

---Every request that may have arrived, and whose caller gets no usable reply, passes through here:
---after a failure, a timeout or a cancellation, and when its reply cannot be decoded.
---@param err any What the caller is about to get, returned or raised.
---@param is_unsafe_to_repeat boolean It is a POST or PATCH without an Idempotency-Key.
function failure.note_cut_short(err, is_unsafe_to_repeat) -- luacheck: no unused args
    if errors.is_error(err) then
        err.may_have_arrived = true
    end
end

---@param what string
---@param limit integer
---@return fiber.http.Error
function failure.too_large(what, limit)
    return failure.new(failure.TOO_LARGE,
        ('%s is larger than max_body_size, %d bytes'):format(what, limit))
end

return failure
