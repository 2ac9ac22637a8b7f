-- Text about fibers, for people: frames, deadlocks, and fibers that are stuck at the end.
local core = require('fiber.core')
local errors = require('fiber.base.errors')

local report = {}

-- A dump lists all fibers; a message stops at this many.
local MOST_LISTED = 1000

---A name or a path as part of a line: its control characters are escaped.
---@param text string
---@return string
function report.on_one_line(text)
    return (text:gsub('%c', function(character)
        return character == '\n' and '\\n' or ('\\%03d'):format(character:byte())
    end))
end

---@param frame fiber.core.Frame
---@return string
function report.describe_frame(frame)
    local place = frame.line and ('%s:%d'):format(frame.file, frame.line) or frame.file
    return report.on_one_line(frame.name and ("%s: in function '%s'"):format(place, frame.name)
        or place)
end

---@param frame fiber.core.Frame
---@return boolean
function report.is_users(frame)
    return frame.line ~= nil and not frame.is_ours
end

---The frames of `f`, without those that are describing it.
---@param f fiber.Fiber
---@param is_polling? boolean
---@return fiber.core.Frame[]
function report.list_frames(f, is_polling)
    local frames = core.inspection.frames(f, is_polling)
    for position, frame in ipairs(frames) do
        local caller = frames[position + 1]
        -- The VM names a function after its caller's variable, and ours say nothing.
        if report.is_users(frame) and not (frame.name and caller and not caller.is_ours) then
            frame.name = core.inspection.global_name(frame.func)
        end
    end
    while f == core.self() and not is_polling and frames[1] and frames[1].is_ours do
        table.remove(frames, 1)
    end
    return frames
end

---"file:line" of the innermost frame of the user's own code.
---@param f fiber.Fiber
---@return string?
function report.locate(f)
    for _, frame in ipairs(core.inspection.frames(f)) do
        if report.is_users(frame) then
            return ('%s:%d'):format(report.on_one_line(frame.file), frame.line)
        end
    end
    return nil
end

local function locate(f)
    local place = report.locate(f)
    return place and ' at ' .. place or ''
end

---@param f fiber.Fiber
---@return string
local function label(f)
    local is_named, name = pcall(f.name, f)
    return ("fiber %d '%s'"):format(f:id(), is_named and report.on_one_line(name) or 'lua')
end

report.label = label

---A line for each live fiber of which `describe(facts, f)` has something to say.
local function list_fibers(describe)
    local lines, left_out = {}, 0
    for _, f in ipairs(core.inspection.fibers()) do
        local facts = core.inspection.facts(f)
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
---@param unseen fiber.Failure[] One of them is often why no message came.
---@return string
function report.describe_deadlock(own_wait, unseen)
    local lines = list_fibers(function(facts)
        return ' waits in ' .. (facts.waits_for or own_wait)
    end)
    for _, other in ipairs(core.thread.list_parked()) do
        lines[#lines + 1] = report.on_one_line(other[1] .. ' waits in ' .. other[2] .. other[3])
    end
    for position = 1, math.min(#unseen, MOST_LISTED) do
        lines[#lines + 1] = 'nobody has awaited this failure: '
            .. report.on_one_line(errors.to_text(unseen[position].error))
    end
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

local function describe_loss(wait, is_excused)
    return wait and wait:find(':put$') and not is_excused
        and ' loses its message, as no reader came and the channel has no room'
        .. ' (is its capacity missing?): it is stuck in ' .. wait
end

---Names on stderr the fibers that lose work as the script ends.
---@param is_deadlocked boolean If so, those of other threads are stuck too.
function report.print_stuck(is_deadlocked)
    local lines = list_fibers(function(facts)
        return describe_loss(facts.waits_for, facts.is_daemon or facts.is_dismissed)
    end)
    for _, other in ipairs(is_deadlocked and core.thread.list_parked() or {}) do
        local loss = describe_loss(other[2], other[4])
        lines[#lines + 1] = loss and report.on_one_line(other[1] .. loss .. other[3]) or nil
    end
    for _, line in ipairs(lines) do
        core.report_loss(line .. '\n')
    end
end

---@param f fiber.Fiber
---@param wait string What it waits in, or was about to.
function report.print_abandoned(f, wait)
    local reason = f == core.self() and 'it ignores its cancellation and waits again'
        or 'its clean-up waits for ever'
    core.report_loss(('%s is abandoned, as %s in %s%s\n'):format(label(f), reason, wait, locate(f)))
end

return report
