-- fiber.semaphore
local check = require('fiber.base.check')
local errors = require('fiber.base.errors')
local fiber = require('fiber')
local lowlevel = require('fiber.lowlevel')

---Permits that are handed out in order of arrival. With one it is a mutex.
---@class fiber.Semaphore
---@field package _taken fiber.Channel One message for each permit in use. A channel's call is one
---step, so a finalizer that uses the semaphore cannot come between a test and its consequence.
---@field _holders table<integer, integer> For dumps: how many permits each fiber has taken, by id.
local Semaphore = {}

local metatable = {__index = Semaphore, __name = 'fiber.semaphore'}

---@param self fiber.Semaphore
---@param timeout number?
local function take(self, timeout)
    local is_taken = self._taken:put(true, timeout)
    if is_taken then
        local holders, id = self._holders, fiber.id()
        holders[id] = (holders[id] or 0) + 1
    end
    return is_taken
end

---Takes a permit. A call that timed out or was cancelled takes none.
---@param timeout? number
---@return boolean acquired False if the timeout passed first.
function Semaphore:acquire(timeout)
    check.self('semaphore:acquire', self, metatable, 'semaphore')
    return take(self, check.timeout('semaphore:acquire', 'timeout', timeout))
end

---Gives a permit back. Never waits, and works in a cancelled fiber.
function Semaphore:release()
    check.self('semaphore:release', self, metatable, 'semaphore')
    if self._taken:is_empty() or not self._taken:get(0) then
        errors.misuse('semaphore:release: no permit is taken')
    end
    -- A fiber may give back the permit of another.
    local holders, id = self._holders, fiber.id()
    id = holders[id] and id or next(holders) or id
    holders[id] = (holders[id] or 0) > 1 and holders[id] - 1 or nil
end

local function release_after(self, ok, ...)
    self:release()
    if not ok then
        lowlevel.rethrow(...)
    end
    return ...
end

---Calls `fn` holding a permit, which is given back however it ends.
---@param fn function
---@param ... any
---@return any ... What `fn` returned.
function Semaphore:with(fn, ...)
    check.self('semaphore:with', self, metatable, 'semaphore')
    check.type('semaphore:with', 'fn', fn, 'function')
    take(self)
    return release_after(self, lowlevel.try(fn, ...))
end

---@param permits integer
---@return fiber.Semaphore
return function(permits)
    local taken = fiber.channel(check.count('fiber.semaphore', 'n', permits, 1, 2 ^ 31 - 1))
    lowlevel.name_waits(taken, 'semaphore:acquire')
    return setmetatable({_taken = taken, _holders = {}}, metatable)
end
