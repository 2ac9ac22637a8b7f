-- LuaJIT only. Reading the cases through the C API costs more than a transfer, and compiled code
-- reads them for next to nothing. So a select of gets is read here, and a message that is ready
-- is taken without leaving the trace. Everything else, and every complaint, is left to C.
local core = require('fiber.core')
local ffi = require('ffi')

local c_select, select_gets = core.select, core.ring_access.select_gets
local consider = ffi.cast('int (*)(void *, int)', core.ring_access.consider)
local is_turn_long = ffi.cast('int (*)(void *)', core.ring_access.is_turn_long)
local RENDEZVOUS, BUFFERED = getmetatable(core.channel()), getmetatable(core.channel(1))

---The channel of a case that is a get and nothing else.
---@param case any
---@return fiber.Channel?
local function source_of(case)
    if type(case) ~= 'table' or rawget(case, 'put') ~= nil or rawget(case, 'wait') ~= nil
        or rawget(case, 'await') ~= nil then
        return nil
    end
    local channel = rawget(case, 'get')
    local class = type(channel) == 'userdata' and getmetatable(channel)
    return (class == RENDEZVOUS or class == BUFFERED) and channel or nil
end

local NOT_READY, CHOSEN = 0, 2

---@param cases fiber.Cases
---@param timeout? number
return function(cases, timeout)
    if type(cases) ~= 'table'
        or not (timeout == nil or type(timeout) == 'number' and timeout >= 0) then
        return c_select(cases, timeout)
    end
    local has_priority, count, ready_count = rawget(cases, 'priority'), 0, 0
    local index, chosen = 0, nil
    for key, case in next, cases do
        local channel = key == count + 1 and source_of(case)
        if channel then
            local verdict = has_priority and chosen and NOT_READY or consider(channel, ready_count)
            count, ready_count = key, ready_count + (verdict == NOT_READY and 0 or 1)
            if verdict == CHOSEN then
                index, chosen = key, channel
            end
        elseif key ~= 'priority' then
            return c_select(cases, timeout)
        end
    end
    if chosen and (timeout == 0 or is_turn_long(chosen) == 0) then
        local ok, message = chosen:recv(0)
        if ok then
            return index, true, message
        elseif message == 'closed' then
            return index, false, nil
        end
    end
    -- A call that waits has a fixed number of parameters, so C must read a longer list again.
    if count == 0 or count > 4 then
        return c_select(cases, timeout)
    end
    return select_gets(has_priority, timeout, source_of(rawget(cases, 1)),
        source_of(rawget(cases, 2)), source_of(rawget(cases, 3)), source_of(rawget(cases, 4)))
end
