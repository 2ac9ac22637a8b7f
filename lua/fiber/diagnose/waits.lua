-- For dumps: how full the channels are that fibers wait on, and which fibers wait for which.
local core = require('fiber.core')

local waits = {}

local CHANNELS = {['fiber.channel'] = true, ['fiber.shared_channel'] = true}

local function describe_channel(value)
    local class = type(value) == 'userdata' and getmetatable(value)
    if type(class) == 'table' and CHANNELS[rawget(class, '__name')] then
        return value:size() > 0 and ('%d of %d'):format(value:count(), value:size())
            or 'no buffer'
    end
end

---@param wait string
---@param subject any The first argument of the call that waits.
---@return string?
function waits.describe_fullness(wait, subject)
    if wait:find('^fiber%.select') and type(subject) == 'table' then
        local texts = {}
        for position = 1, #subject do
            local case = rawget(subject, position)
            texts[#texts + 1] = type(case) == 'table'
                and describe_channel(rawget(case, 'get') or rawget(case, 'put')) or nil
        end
        return texts[1] and 'on channels with ' .. table.concat(texts, ' and ')
    end
    local text = wait:find('channel:') and describe_channel(subject)
    return text and 'on a channel with ' .. text or nil
end

---The fibers of which one must go on before a wait can end.
---@class fiber.Holders
---@field [integer] integer Their ids.
---@field is_whole boolean Whether there can be no other.

local FIELDS = {['semaphore:acquire'] = '_holders', ['pool:with'] = 'users'}

---Returns a function that finds the holders of the semaphore or the pool that a fiber waits for.
---@return fun(wait: string, frames: fiber.core.Frame[]): fiber.Holders?
function waits.holder_finder()
    local owners, known = core.diagnose.scope_owners(), {}
    local function list(subject)
        local ids, count = {}, 0
        for id, permits in pairs(subject._holders or {}) do
            ids[#ids + 1], count = id, count + permits
        end
        for region in pairs(subject.users or {}) do
            ids[#ids + 1], count = owners[region], count + 1
        end
        table.sort(ids)
        ids.is_whole = count >= (subject._holders and subject._taken:size() or subject.size)
        return ids
    end
    return function(wait, frames)
        for _, frame in ipairs(FIELDS[wait] and frames or {}) do
            local subject = frame.is_ours and frame.first
            if type(subject) == 'table' and rawget(subject, FIELDS[wait]) then
                known[subject] = known[subject] or list(subject)
                return known[subject]
            end
        end
    end
end

---Leaves in `blockers` only the fibers that none but each other can help.
---@param blockers table<integer, fiber.Holders>
local function remove_helped(blockers)
    local waiters_of, free = {}, {}
    for id, holders in pairs(blockers) do
        for _, holder in ipairs(holders) do
            free[#free + 1] = not (waiters_of[holder] or blockers[holder]) and holder or nil
            waiters_of[holder] = waiters_of[holder] or {}
            table.insert(waiters_of[holder], id)
        end
    end
    for _, holder in ipairs(free) do
        for _, id in ipairs(waiters_of[holder] or {}) do
            free[#free + 1], blockers[id] = blockers[id] and id, nil
        end
    end
end

---@param ids integer[] All fibers, in order.
---@param blockers table<integer, fiber.Holders> By the waiting fiber's id. None is empty.
---@return integer[][] cycles In each, a fiber waits for the next, and the last for the first.
function waits.find_cycles(ids, blockers)
    remove_helped(blockers)
    local cycles, reached_from = {}, {}
    for _, start in ipairs(ids) do
        local id = start
        while blockers[id] and not reached_from[id] do
            reached_from[id], id = start, blockers[id][1]
        end
        if blockers[start] and reached_from[id] == start then
            local cycle = {id}
            while blockers[cycle[#cycle]][1] ~= id do
                cycle[#cycle + 1] = blockers[cycle[#cycle]][1]
            end
            cycles[#cycles + 1] = cycle
        end
    end
    return cycles
end

return waits
