-- LuaJIT only. Reading the cases through the C API costs more than a transfer, and compiled code
-- reads them for next to nothing. So a select between two gets is read here, and a buffered message
-- is taken without leaving the trace. Everything else, and every complaint, is left to C.
local core = require('fiber.core')
local ffi = require('ffi')

local c_select = core.select
local choose = ffi.cast('int (*)(void *, void *, bool)', core.ring_access.choose_of_two)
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

local function has_two_cases(cases)
    local count = 0
    for key in next, cases do
        count = count + (type(key) == 'number' and 1 or 0)
    end
    return count == 2
end

---@param cases fiber.Cases
---@param timeout? number
return function(cases, timeout)
    local first = type(cases) == 'table' and has_two_cases(cases) and source_of(rawget(cases, 1))
    local second = first and source_of(rawget(cases, 2))
    if not second or (timeout == nil and rawget(cases, 'timeout')) then
        return c_select(cases, timeout)
    end
    if (getmetatable(first) == BUFFERED or getmetatable(second) == BUFFERED)
        and (timeout == nil or (type(timeout) == 'number' and timeout >= 0))
        and (timeout == 0 or is_turn_long(first) == 0) then
        local index = choose(first, second, not not rawget(cases, 'priority'))
        local channel = index == 1 and first or index == 2 and second
        if channel then
            local ok, message = channel:recv(0)
            if ok then
                return index, true, message
            elseif message == 'closed' then
                return index, false, nil
            end
        end
    end
    return c_select(cases, timeout)
end
