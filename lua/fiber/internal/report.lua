-- Text about fibers, for people: dumps, deadlocks, and fibers that are stuck at the end.
local core = require('fiber.core')
local errors = require('fiber.internal.errors')

local report = {}

-- A dump lists all fibers; a message stops at this many.
local MOST_LISTED = 1000

---@param frame fiber.core.Frame
---@return string
function report.describe_frame(frame)
    local place = frame.line and ('%s:%d'):format(frame.file, frame.line) or frame.file
    return frame.name and ("%s: in function '%s'"):format(place, frame.name) or place
end

local function is_ours(frame)
    -- Not by string.sub, in which a failed allocation crashes LuaJIT.
    return errors.library and frame.source and frame.source:find(errors.library, 1, true) == 1
end

---The frames of `f`, without those that are describing it.
---@param f fiber.Fiber
---@return fiber.core.Frame[]
function report.list_frames(f)
    local frames = core.frames(f)
    while f == core.self() and frames[1] and is_ours(frames[1]) do
        table.remove(frames, 1)
    end
    return frames
end

---"file:line" of the innermost frame of the user's own code.
---@param f fiber.Fiber
---@return string?
function report.locate(f)
    for _, frame in ipairs(core.frames(f)) do
        if frame.line and not is_ours(frame) then
            return ('%s:%d'):format(frame.file, frame.line)
        end
    end
    return nil
end

local function locate(f)
    local place = report.locate(f)
    return place and ' at ' .. place or ''
end

local function label(f)
    return ("fiber %d '%s'"):format(f:id(), f:name())
end

---A line for each live fiber of which `describe(facts, f)` has something to say.
local function list_fibers(describe)
    local lines, left_out = {}, 0
    for _, f in ipairs(core.fibers()) do
        local facts = core.inspect(f)
        local trouble = facts and describe(facts, f)
        if trouble and #lines < MOST_LISTED then
            lines[#lines + 1] = label(f) .. trouble .. locate(f)
        elseif trouble then
            left_out = left_out + 1
        end
    end
    if left_out > 0 then
        lines[#lines + 1] = ('and %d more fibers'):format(left_out)
    end
    return lines
end

local LIKELY_CAUSES = {
    ['channel:put'] = '\n\tno reader came and the channel has no room (is its capacity missing?)',
    ['channel:get'] = '\n\tno writer came and the channel is open (is a close() missing?)',
    ['semaphore:acquire'] = '\n\tall permits are taken (is a release() missing, or is it nested?)',
}

report.DEADLOCK = 'deadlock: every fiber waits, and nothing can wake any of them'

---@param own_wait string What the main fiber, which is the caller, was waiting in.
---@return string
function report.describe_deadlock(own_wait)
    local lines = list_fibers(function(facts)
        return ' waits in ' .. (facts.waits_for or own_wait)
    end)
    return report.DEADLOCK .. '\n\t' .. table.concat(lines, '\n\t')
        .. (LIKELY_CAUSES[own_wait] or '')
end

---The headline, and under it what each fiber that `is_wanted` waits in.
---@param headline string
---@param is_wanted fun(f: fiber.Fiber): boolean
---@return string
function report.describe_waits(headline, is_wanted)
    return headline .. '\n\t' .. table.concat(list_fibers(function(facts, f)
        return is_wanted(f) and (facts.waits_for and ' waits in ' .. facts.waits_for or ' is ready')
    end), '\n\t')
end

---Names on stderr the fibers that lose work as the script ends.
function report.print_stuck()
    local lines = list_fibers(function(facts)
        local wait = facts.waits_for
        if wait and wait:find(':put$') and not (facts.is_daemon or facts.is_dismissed) then
            return ' loses its message, as no reader came and the channel has no room'
                .. ' (is its capacity missing?): it is stuck in ' .. wait
        end
    end)
    for _, line in ipairs(lines) do
        core.write_error(line .. '\n')
    end
end

---@param f fiber.Fiber
---@param wait string What it waits in, or was about to.
function report.print_abandoned(f, wait)
    local reason = f == core.self() and 'it ignores its cancellation and waits again'
        or 'its clean-up waits for ever'
    core.write_error(('%s is abandoned, as %s in %s%s\n'):format(label(f), reason, wait, locate(f)))
end

local function describe_state(f, facts)
    if not facts then
        return 'finished, not joined'
    elseif facts.waits_for then
        return ('waiting in %s for %.3f s'):format(facts.waits_for, facts.waited)
    end
    return f == core.self() and 'running' or 'ready'
end

---Every fiber's id and name, what it waits for and for how long, and its traceback.
---@return string
function report.dump()
    local lines = {}
    for _, f in ipairs(core.fibers()) do
        local facts = core.inspect(f)
        local role = facts and facts.is_daemon and ' (daemon)' or ''
        lines[#lines + 1] = ('%s%s: %s'):format(label(f), role, describe_state(f, facts))
        for _, frame in ipairs(report.list_frames(f)) do
            lines[#lines + 1] = '\t' .. report.describe_frame(frame)
        end
    end
    return table.concat(lines, '\n')
end

return report
