-- fiber.retry
local check = require('fiber.base.check')
local errors = require('fiber.base.errors')
local fiber = require('fiber')
local lowlevel = require('fiber.lowlevel')
local vm = require('fiber.base.vm')

local CALL = 'fiber.retry'
local OPTIONS = {
    attempts = true, backoff = true, max_backoff = true, jitter = true, retry_if = true,
    timeout = true, on_retry = true,
}
local DEFAULT_ATTEMPTS, DEFAULT_BACKOFF, DEFAULT_MAX_BACKOFF = 3, 0.05, 5

---@class fiber.RetryOptions
---@field attempts? number In all. math.huge for no limit.
---@field backoff? number Seconds before the second attempt. The pause then doubles.
---@field max_backoff? number
---@field jitter? number|boolean The share of each pause that may be left out at random; true is 1.
---@field retry_if? fun(err: any): any By default all is retried but a POST or PATCH on which a
---server may have acted.
---@field timeout? number Seconds for each attempt.
---@field on_retry? fun(err: any, attempt: integer): number? May return the length of the pause.

local function check_jitter(jitter)
    local share = jitter == true and 1 or not jitter and 0 or check.to_number(jitter)
    if not share or share < 0 or share > 1 then
        check.fail(CALL, 'jitter', 'a boolean or a number from 0 to 1', jitter)
    end
    return share
end

---@return fiber.Packed outcome As of lowlevel.try. An attempt that times out returns nil, err.
---@return boolean is_repeatable
local function make_attempt(fn, attempt, timeout)
    local is_repeatable
    local function note_marks()
        is_repeatable = not lowlevel.has_mark('unrepeatable')
    end
    local outcome = vm.pack(lowlevel.try(fiber.with_timeout, timeout,
        lowlevel.finally, note_marks, nil, fn, attempt))
    if outcome[1] then
        -- The second is with_timeout's own flag.
        outcome = outcome[2] and vm.pack(vm.unpack(outcome, 2, outcome.n))
            or vm.pack(true, nil, outcome[3])
    end
    return outcome, is_repeatable
end

---"Timed out" alone would hide why the attempts before had failed.
local function add_cause(err, cause)
    if errors.is_error(err) and err.prev == nil and not rawequal(err, cause)
        and (lowlevel.is_cancellation(err) or err.type == 'TimedOut') then
        err.prev = cause
    end
end

---Calls `fn(attempt)` until it neither fails nor returns false.
---The last outcome is returned or raised unchanged. A cancellation is never retried.
---@param fn fun(attempt: integer): ...
---@param options? fiber.RetryOptions
---@return any ...
return function(fn, options, ...)
    check.no_more(CALL, ...)
    check.type(CALL, 'fn', fn, 'function')
    options = check.options(CALL, options, OPTIONS)
    local attempts, retry_if, on_retry = options.attempts, options.retry_if, options.on_retry
    attempts = attempts == nil and DEFAULT_ATTEMPTS or check.count(CALL, 'attempts', attempts, 1)
    local backoff = check.timeout(CALL, 'backoff', options.backoff) or DEFAULT_BACKOFF
    local longest = check.timeout(CALL, 'max_backoff', options.max_backoff)
        or math.max(backoff, DEFAULT_MAX_BACKOFF)
    local jitter = check_jitter(options.jitter)
    local timeout = check.timeout(CALL, 'timeout', options.timeout)
    check.optional(CALL, 'retry_if', retry_if, 'function')
    check.optional(CALL, 'on_retry', on_retry, 'function')

    local function pause(err, attempt)
        backoff = math.min(backoff, longest)
        local chosen = on_retry and check.to_number((on_retry(err, attempt)))
        lowlevel.pause(chosen or backoff * (1 - jitter * lowlevel.random()))
        backoff = backoff * 2
    end

    local last_error
    for attempt = 1, math.huge do
        local outcome, is_repeatable = make_attempt(fn, attempt, timeout)
        local has_failed, err = lowlevel.has_failed(outcome[1], outcome[2], outcome[3])
        if not (has_failed or outcome[2] == false) or attempt >= attempts
            or lowlevel.is_cancellation(err) or lowlevel.is_interruption(err)
            or not (retry_if and retry_if(err) or not retry_if and is_repeatable) then
            add_cause(err, last_error)
            if not outcome[1] then
                lowlevel.rethrow(err, outcome[3])
            end
            return vm.unpack(outcome, 2, outcome.n)
        end
        local has_paused, interruption, traceback = lowlevel.try(pause, err, attempt)
        if not has_paused then
            add_cause(interruption, err)
            lowlevel.rethrow(interruption, traceback)
        end
        last_error = err
    end
end
