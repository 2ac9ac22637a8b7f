-- fiber.limiter
local check = require('fiber.base.check')
local fiber = require('fiber')
local lowlevel = require('fiber.lowlevel')

-- A timer can be this late on an idle machine. What was earned meanwhile is kept beyond `burst`
-- for as long again, or no rate above 1,000 could be reached.
local TIMER_SLACK = 0.002

---A bucket of permits that fills at a steady rate.
---@class fiber.Limiter
---@field package _turn fiber.Channel Full while a caller is first in line. The rest wait to put.
---@field package _rate number
---@field package _burst integer
---@field package _permits number
---@field package _counted_at number
---@field package _woken_at number
local Limiter = {}

local metatable = {__index = Limiter, __name = 'fiber.limiter'}

---@param self fiber.Limiter
local function refill(self, now)
    -- The clock goes back when a test ends, and the next user must not wait for it to catch up.
    if now < self._counted_at then
        self._counted_at, self._woken_at = -math.huge, -math.huge
    end
    local slack = now - self._woken_at < TIMER_SLACK and TIMER_SLACK * self._rate or 0
    local earned = (now - self._counted_at) * self._rate
    self._permits, self._counted_at = math.min(self._permits + earned, self._burst + slack), now
end

---@param self fiber.Limiter
local function take(self, deadline)
    local now = fiber.now()
    refill(self, now)
    if self._permits < 1 then
        local delay, left = (1 - self._permits) / self._rate, deadline - now
        if left > 0 then
            lowlevel.pause(math.min(delay, left))
        end
        if delay > left then
            fiber.testcancel()
            return false
        end
        self._woken_at = fiber.now()
        refill(self, self._woken_at)
    end
    self._permits = self._permits - 1
    return true
end

local function end_turn(turn)
    turn:get(0)
end

---Takes a permit, in order of arrival. A call that timed out or was cancelled takes none.
---@param timeout? number
---@return boolean acquired False if the timeout passed first.
function Limiter:acquire(timeout)
    check.self('limiter:acquire', self, metatable, 'limiter')
    timeout = check.timeout('limiter:acquire', 'timeout', timeout)
    local deadline = timeout and fiber.now() + timeout or math.huge
    if not self._turn:put(true, timeout) then
        return false
    end
    return lowlevel.finally(end_turn, self._turn, take, self, deadline)
end

---@param per_second number
---@param burst? integer How many permits can be saved up. 1 by default.
---@return fiber.Limiter
return function(per_second, burst)
    local rate = check.to_number(per_second) or 0
    if rate <= 0 or rate == math.huge then
        check.fail('fiber.limiter', 'per_second', 'a finite number above 0', per_second)
    end
    burst = burst == nil and 1 or check.count('fiber.limiter', 'burst', burst, 1, 2 ^ 31 - 1)
    local turn = fiber.channel(1)
    lowlevel.name_waits(turn, 'limiter:acquire')
    return setmetatable({
        _turn = turn, _rate = rate, _burst = burst, _permits = burst,
        _counted_at = fiber.now(), _woken_at = -math.huge,
    }, metatable)
end
