-- fiber.semaphore
local check = require('fiber.internal.check')
local core = require('fiber.core')
local errors = require('fiber.internal.errors')

---Permits that are handed out in order of arrival. With one it is a mutex.
---@class fiber.Semaphore
---@field package _size integer
---@field package _free integer Above 0 only while nobody waits.
---@field package _handover fiber.Channel A released permit goes straight to the oldest waiter.
local Semaphore = {}

local metatable = {__index = Semaphore, __name = 'fiber.semaphore'}

---Takes a permit. A call that timed out or was cancelled takes none.
---@param timeout? number
---@return boolean acquired False if the timeout passed first.
function Semaphore:acquire(timeout)
    check.self('semaphore:acquire', self, metatable, 'semaphore')
    timeout = check.timeout('semaphore:acquire', 'timeout', timeout)
    if self._free > 0 then
        self._free = self._free - 1
        return true
    end
    return self._handover:get(timeout) == true
end

---Gives a permit back. Never waits, and works in a cancelled fiber.
function Semaphore:release()
    check.self('semaphore:release', self, metatable, 'semaphore')
    if self._free == self._size then
        errors.misuse('semaphore:release: no permit is taken')
    elseif self._handover:has_readers() then
        self._handover:put(true)
    else
        self._free = self._free + 1
    end
end

local function release_after(self, ok, ...)
    self:release()
    if not ok then
        core.rethrow(...)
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
    self:acquire()
    return release_after(self, core.try(fn, ...))
end

---@param permits integer
---@return fiber.Semaphore
return function(permits)
    permits = check.count('fiber.semaphore', 'n', permits, 1, 2 ^ 31 - 1)
    return setmetatable({_size = permits, _free = permits, _handover = core.channel()}, metatable)
end
