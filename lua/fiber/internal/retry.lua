-- fiber.retry
local check = require('fiber.internal.check')
local lowlevel = require('fiber.lowlevel')
local vm = require('fiber.internal.vm')

local CALL = 'fiber.retry'
local OPTIONS =
    {attempts = true, backoff = true, max_backoff = true, jitter = true, retry_if = true}
local DEFAULT_ATTEMPTS, DEFAULT_BACKOFF, DEFAULT_MAX_BACKOFF = 3, 0.05, 5

---@class fiber.RetryOptions
---@field attempts? number In all. math.huge for no limit.
---@field backoff? number Seconds before the second attempt. The pause then doubles.
---@field max_backoff? number
---@field jitter? number|boolean The share of each pause that may be left out at random; true is 1.
---@field retry_if? fun(err: any): any

local function check_jitter(jitter)
    local share = jitter == true and 1 or not jitter and 0 or check.to_number(jitter)
    if not share or share < 0 or share > 1 then
        check.fail(CALL, 'jitter', 'a boolean or a number from 0 to 1', jitter)
    end
    return share
end

---Calls `fn(attempt)` until it neither raises, nor returns false, nor returns nil and an error.
---The last outcome is returned or raised unchanged. A cancellation is never retried.
---@param fn fun(attempt: integer): ...
---@param options? fiber.RetryOptions
---@return any ...
return function(fn, options)
    check.type(CALL, 'fn', fn, 'function')
    options = check.options(CALL, options, OPTIONS)
    local attempts, retry_if = options.attempts, options.retry_if
    attempts = attempts == nil and DEFAULT_ATTEMPTS or check.count(CALL, 'attempts', attempts, 1)
    local pause = check.timeout(CALL, 'backoff', options.backoff) or DEFAULT_BACKOFF
    local longest = check.timeout(CALL, 'max_backoff', options.max_backoff)
        or math.max(pause, DEFAULT_MAX_BACKOFF)
    local jitter = check_jitter(options.jitter)
    if retry_if ~= nil then
        check.type(CALL, 'retry_if', retry_if, 'function')
    end

    for attempt = 1, math.huge do
        local outcome = vm.pack(lowlevel.try(fn, attempt))
        local has_returned, result = outcome[1], outcome[2]
        local err = outcome[has_returned and 3 or 2]
        local has_succeeded = has_returned and (result or result == nil and err == nil)
        if has_succeeded or attempt >= attempts or lowlevel.is_cancellation(err)
            or lowlevel.is_interruption(err) or retry_if and not retry_if(err) then
            if not has_returned then
                lowlevel.rethrow(err, outcome[3])
            end
            return vm.unpack(outcome, 2, outcome.n)
        end
        pause = math.min(pause, longest)
        lowlevel.pause(pause * (1 - jitter * lowlevel.random()))
        pause = pause * 2
    end
end
