-- Calls that another fiber can end, as close() must for those who wait on a borrowed descriptor.
local core = require('fiber.core')

local interruptible = {}

---The calls in progress on one object. It starts as an empty table.
---@alias fiber.Calls table<fiber.core.Token, 'running'|'interrupted'>

local function finish(calls, token, ok, ...)
    local was_interrupted = calls[token] == 'interrupted'
    calls[token] = nil
    if ok then
        return true, ...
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
    local token = core.new_token()
    calls[token] = 'running'
    return finish(calls, token, core.try(core.under_token, fn, token))
end

---Cancels the waits of the calls in progress. Never waits.
---@param calls fiber.Calls
function interruptible.interrupt(calls)
    for token in pairs(calls) do
        calls[token] = 'interrupted'
        core.cancel_token(token)
    end
end

return interruptible
