-- Tarantool's `clock` module. None of these is cached.
local check = require('fiber.base.check')
local core = require('fiber.core')
local vm = require('fiber.base.vm')

local clock = {}

for _, name in ipairs({'realtime', 'monotonic', 'proc', 'thread'}) do
    clock[name] = function()
        local seconds, nanoseconds = core.read_clock(name)
        return seconds + nanoseconds / 1e9
    end
    clock[name .. '64'] = function()
        local seconds, nanoseconds = core.read_clock(name)
        return vm.int64(seconds) * 1000000000 + nanoseconds
    end
end

clock.time, clock.time64 = clock.realtime, clock.realtime64

---@param fn function
---@param ... any
---@return any[] outcome The CPU seconds that the call took, then its results.
function clock.bench(fn, ...)
    check.type('clock.bench', 'fn', fn, 'function')
    local start = clock.proc()
    local outcome = {0, fn(...)}
    outcome[1] = clock.proc() - start
    return outcome
end

return clock
