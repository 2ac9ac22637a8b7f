-- Calls that another fiber can end, as close() must for those who wait on a borrowed descriptor.
local core = require('fiber.core')

local interruptible = {}

---The calls in progress on one object. It starts as an empty table.
---@alias fiber.Calls table<fiber.CancelScope, 'running'|'interrupted'>

local function finish(calls, token, ok, ...)
    local was_interrupted = calls[token] == 'interrupted'
    calls[token] = nil
    if ok then
        return (...), select(... and 2 or 3, ...)
    elseif not was_interrupted or not core.is_cancellation((...)) or core.is_cancelled() then
        core.rethrow(...)
    end
    return false
end

---Calls `fn`. Errors pass through, and so does a cancellation from outside.
---@param calls fiber.Calls
---@param fn function
---@return boolean has_returned False if an interruption ended one of its waits.
---@return any ... What `fn` returned.
function interruptible.call(calls, fn)
    local token = core.cancel_scope()
    calls[token] = 'running'
    return finish(calls, token, core.try(token.run, token, fn))
end

---Cancels the waits of the calls in progress. Never waits.
---@param calls fiber.Calls
function interruptible.interrupt(calls)
    for token in pairs(calls) do
        calls[token] = 'interrupted'
        token:cancel()
    end
end

return interruptible
