-- The connections of one client, which are opened by its first request.
local curl = require('fiber.curl')
local failure = require('fiber.internal.http.failure')
local lowlevel = require('fiber.lowlevel')

---@class fiber.http.Pool
---@field private _options table The client's.
---@field private _driver? fiber.curl.Driver
---@field private _is_closed? boolean
local Pool = {}

local metatable = {__index = Pool}

---@param plan fiber.curl.Plan
---@return fiber.curl.Transfer?
---@return fiber.http.Error?
function Pool:start(plan)
    if not self._driver and not self._is_closed then
        local options = self._options
        local driver, message, errno =
            curl.new_driver(options.max_connections, options.max_total_connections, options.cookies)
        if not driver then
            local err = lowlevel.new_error('SystemError', 'fiber.http: ' .. message)
            err.errno = errno
            return nil, err --[[@as fiber.http.Error]]
        end
        self._driver = driver
    end
    -- A finalizer may have closed the client while its driver was being made.
    if self._is_closed then
        self:close()
        return nil, failure.new(failure.ABORTED, 'the HTTP client is closed')
    end
    return curl.new_transfer(self._driver, plan)
end

function Pool:close()
    self._is_closed = true
    if self._driver then
        self._driver:close()
    end
end

---@param options table The client's, checked already.
---@return fiber.http.Pool
return function(options)
    return setmetatable({_options = options}, metatable)
end
