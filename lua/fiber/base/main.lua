-- fiber.main: a program that stops in good order.
local check = require('fiber.base.check')
local core = require('fiber.core')
local errors = require('fiber.base.errors')
local fiber = require('fiber')
local lowlevel = require('fiber.lowlevel')

local CALL, DEFAULT_GRACE = 'fiber.main', 10

---@return integer? status
local function run(fn, stop)
    local result = fiber.scope(function(scope)
        local first, second = fn(scope, stop)
        if lowlevel.has_failed(true, first, second) then
            lowlevel.rethrow(second)
        end
        return first
    end)
    return type(result) == 'number' and check.count(CALL, 'the status', result, 0, 255) or nil
end

---Runs `fn(scope, stop)`, and ends the script. The first SIGINT, SIGTERM or SIGHUP closes `stop`;
---the second, or the end of `grace`, cancels. In a host it watches no signal, and returns the
---status.
---@param fn fun(scope: fiber.Scope, stop: fiber.Channel): ...
---@param options? {grace: number?}
---@return integer status
return function(fn, options)
    check.type(CALL, 'fn', fn, 'function')
    local grace = check.timeout(CALL, 'grace', check.options(CALL, options, {grace = true}).grace)
    if not lowlevel.is_main() then
        errors.misuse('fiber.main can be called only from the main fiber')
    end
    local stop = fiber.channel()
    if not core.script.finish then
        return fiber.run(run, fn, stop) or 0
    end
    core.script.stop_at_signal(stop, grace or DEFAULT_GRACE)
    local ok, status, traceback = lowlevel.try(run, fn, stop)
    if not ok then
        local is_stopped = lowlevel.is_cancellation(status) and lowlevel.is_cancelled()
        core.script.set_status(not is_stopped and 1 or nil)
        lowlevel.rethrow(status, traceback)
    end
    core.script.set_status(status)
    return core.script.finish()
end
