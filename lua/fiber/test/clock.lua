-- Decides how virtual time goes on while all fibers of a test wait. It jumps, unless an answer may
-- be on its way from a thread, another process or the kernel.
local activity = require('fiber.executor.activity')
local core = require('fiber.core')

local simulation = core.simulation

-- Real seconds. Time stands still for a thread task or a blocking call, but a task may in turn be
-- waiting for a fiber that sleeps. So after this long, time passes as it really does.
local LONGEST_STANDSTILL = 10
-- Quick answers take no virtual time until they add up to this. A peer that never stops talking
-- must not keep a deadline from passing.
local FREE_WAITING = 0.25
-- Keeps the supervisor looking at its own cancellation, and at tasks that end without an answer.
local LONGEST_LISTEN = 0.05

---@class fiber.test.Clock
---@field patience number Real seconds that another process is given to answer.
---@field private _waited number Real seconds spent on answers since the last jump.
---@field private _silence number Real seconds since a fiber last ran, or the clock jumped.
---@field private _standstill number Real seconds since a task or a blocking call last answered.
local Clock = {}
Clock.__index = Clock

---@param patience number
---@return fiber.test.Clock
function Clock.new(patience)
    return setmetatable({patience = patience, _waited = 0, _silence = 0, _standstill = 0}, Clock)
end

---@param seconds number
---@return boolean has_answer
---@return number spent
function Clock:_listen(seconds)
    local has_answer, spent = simulation.listen(math.min(seconds, LONGEST_LISTEN))
    self._silence = has_answer and 0 or self._silence + spent
    return has_answer, spent
end

---Looks at the outside world. Returns 'again' if fibers have to be let run first, or else what may
---still answer: 'work' of another thread, a 'peer' that was asked lately, an 'old peer', or nil.
---@return ('again'|'work'|'peer'|'old peer')?
function Clock:look()
    -- Asked first, so that a task which ends meanwhile is seen by its answer.
    local is_working = activity.is_busy()
    local has_answer, is_awaited, asked_at, has_blocking_call = simulation.survey()
    if has_answer then
        self._silence = 0
        return 'again'
    elseif has_blocking_call or is_working then
        return 'work'
    end
    self._standstill = 0
    return is_awaited and (core.now() < asked_at + self.patience and 'peer' or 'old peer')
        or nil
end

---Lets real time pass, and no virtual time. Returns false once there has been no answer for the
---whole of `patience`.
---@return boolean
function Clock:wait_for_answer()
    if self._silence >= self.patience then
        return false
    end
    self:_listen(self.patience - self._silence)
    return true
end

---@param delay number To the next timer.
function Clock:_keep_pace(delay)
    local has_answer, spent = self:_listen(delay)
    self._waited = self._waited + spent
    if not has_answer or self._waited > FREE_WAITING then
        simulation.advance(spent)
    end
end

---@param delay number To the next timer.
function Clock:_stand_still(delay)
    local has_answer, spent = self:_listen(LONGEST_LISTEN)
    self._standstill = has_answer and self._standstill < LONGEST_STANDSTILL and 0
        or self._standstill + spent
    if self._standstill >= LONGEST_STANDSTILL then
        simulation.advance(math.min(delay, spent))
    end
end

---Takes one step towards the next event.
---@param awaited ('work'|'peer'|'old peer')? What `look` has found.
---@return 'jumped'|'waited'|'stuck'
function Clock:go_on(awaited)
    local delay = simulation.next_timer()
    if awaited and not delay then
        self:_listen(LONGEST_LISTEN)
    elseif not delay then
        -- A client that we know nothing of may still come to a socket, or a post to a channel.
        local may_come = simulation.is_listening() or not core.thread.are_all_parked()
        return may_come and self:wait_for_answer() and 'waited' or 'stuck'
    elseif awaited == 'work' then
        self:_stand_still(delay)
    elseif awaited == 'peer' then
        self:_keep_pace(delay)
    else
        self._waited, self._silence = 0, 0
        return simulation.advance() and 'jumped' or 'stuck'
    end
    return 'waited'
end

return Clock
