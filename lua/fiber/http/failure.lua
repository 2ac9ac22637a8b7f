-- The errors of requests.
local errors = require('fiber.base.errors')
local lowlevel = require('fiber.lowlevel')

---@class fiber.http.Error: fiber.Error
---@field code? integer libcurl's error number. Set in an 'HttpError'.
---@field may_have_arrived boolean False only if no byte of the request has been sent.

-- libcurl's numbers, for the failures that are found here.
local failure = {BAD_URL = 3, TOO_MANY_REDIRECTS = 47, NOT_SENT = 55, TOO_LARGE = 63}

local TYPES = {[2] = 'SystemError', [28] = 'TimedOut'}

---@param code? integer Nil gives nil.
---@param message string
---@param errno? integer
---@return fiber.http.Error?
function failure.new(code, message, errno)
    if not code then
        return nil
    end
    local err = errors.new(TYPES[code] or 'HttpError', message) --[[@as fiber.http.Error]]
    err.code, err.errno = code, errno ~= 0 and errno or nil
    return err
end

---Every request that may have arrived, and whose caller gets no usable reply, passes through here:
---after a failure, a timeout or a cancellation, and when its reply cannot be decoded.
---@param err any What the caller is about to get, returned or raised.
function failure.note_cut_short(err)
    lowlevel.mark('cut_short')
    if errors.is_error(err) then
        err.may_have_arrived = true
    end
end

return failure
