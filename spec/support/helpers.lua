-- Helpers for specs that run fibers in busted's own process.
local fiber = require('fiber')

local helpers = {}

function helpers.pack(...)
    return {n = select('#', ...), ...}
end

-- What error(nil) raises: Lua 5.5 puts a text in its place.
helpers.RAISED_NIL = select(2, pcall(error))

-- Queues a joinable fiber.
function helpers.spawn(...)
    local f = fiber.new(...)
    f:set_joinable(true)
    return f
end

-- The error of a call that must raise.
function helpers.error_of(fn, ...)
    local ok, err = pcall(fn, ...)
    if ok then
        error('the call did not raise', 2)
    end
    return err
end

-- Fails unless the text of `value` has `part` in it.
function helpers.assert_contains(value, part)
    if not tostring(value):find(part, 1, true) then
        error(('expected %q in %q'):format(part, tostring(value)), 2)
    end
end

-- Fails unless the call raises with `part` in its message. Returns the error.
function helpers.assert_raises(part, fn, ...)
    local ok, err = pcall(fn, ...)
    if ok or not tostring(err):find(part, 1, true) then
        error(('expected an error with %q, got %s'):format(part, ok and 'none' or tostring(err)), 2)
    end
    return err
end

-- Waits until the fiber is cancelled.
function helpers.block()
    fiber.channel():get()
end

-- Starts `fn`, and returns its future once it waits for more than its next turn.
function helpers.waiting(fn, ...)
    local f
    local call = fiber.async(function(...)
        f = fiber.self()
        return fn(...)
    end, ...)
    repeat
        fiber.yield()
        assert(not call:is_done(), 'the call did not wait')
    until (require('fiber.core').inspection.facts(f).waits_for or 'fiber.yield') ~= 'fiber.yield'
    return call
end

-- The live ones: whether an unjoined one is still listed is up to the collector.
function helpers.count_fibers()
    local count = 0
    for id in pairs(fiber.info({backtrace = false})) do
        local f = fiber.find(id)
        count = count + (f and f:status() ~= 'dead' and 1 or 0)
    end
    return count
end

-- Calls `fn` under fiber.run, and returns what on_error was given meanwhile.
function helpers.reported_by(fn)
    local reports, before = {}, fiber.configure().on_error
    fiber.configure({on_error = function(err, f, traceback)
        reports[#reports + 1] = {error = err, name = f:name(), traceback = traceback}
    end})
    local ok, err = pcall(fiber.run, fn)
    fiber.configure({on_error = before})
    if not ok then
        error(err, 0)
    end
    return reports
end

local on_collect = require('fiber.base.vm').on_collect
local finalize

local function call_finalize()
    if finalize then finalize() end
end

-- Leaves garbage whose finalizer calls the function of keep_finalizing.
function helpers.litter()
    on_collect(call_finalize)
end

-- Returns the one before.
function helpers.set_collector_pause(percent)
    if _VERSION == 'Lua 5.5' then
        return collectgarbage('param', 'pause', percent)
    end
    return collectgarbage('setpause', percent)
end

-- Has the finalizers of `litter` call `fn`, and makes the collector eager. Returns a function that
-- ends this, and gives the number of calls.
function helpers.keep_finalizing(fn)
    local count, pause = 0, helpers.set_collector_pause(100)
    function finalize()
        count = count + 1
        fn()
    end
    collectgarbage()
    -- After that, Lua 5.4.4 would not collect until the heap was as large as it had been.
    collectgarbage('restart')
    return function()
        finalize = nil
        helpers.set_collector_pause(pause)
        return count
    end
end

return helpers
