-- fiber.semaphore
local check = require('fiber.base.check')
local errors = require('fiber.base.errors')
local fiber = require('fiber')
local lowlevel = require('fiber.lowlevel')

---Permits that are handed out in order of arrival. With one it is a mutex.
---@class fiber.Semaphore
---@field package _taken fiber.Channel One message for each permit in use. A channel's call is one
---step, so a finalizer that uses the semaphore cannot come between a test and its consequence.
local Semaphore = {}

local metatable = {__index = Semaphore, __name = 'fiber.semaphore'}

---Takes a permit. A call that timed out or was cancelled takes none.
---@param timeout? number
---@return boolean acquired False if the timeout passed first.
function Semaphore:acquire(timeout)
    check.self('semaphore:acquire', self, metatable, 'semaphore')
    return self._taken:put(true, check.timeout('semaphore:acquire', 'timeout', timeout))
end

---Gives a permit back. Never waits, and works in a cancelled fiber.
function Semaphore:release()
    check.self('semaphore:release', self, metatable, 'semaphore')
    if self._taken:is_empty() or not self._taken:get(0) then
        errors.misuse('semaphore:release: no permit is taken')
    end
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
    self._taken:put(true)
    return release_after(self, lowlevel.try(fn, ...))
end

---@param permits integer
---@return fiber.Semaphore
return function(permits)
    local taken = fiber.channel(check.count('fiber.semaphore', 'n', permits, 1, 2 ^ 31 - 1))
    lowlevel.name_waits(taken, 'semaphore:acquire')
    return setmetatable({_taken = taken}, metatable)
end
