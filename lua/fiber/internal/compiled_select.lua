-- LuaJIT only. Reading the cases through the C API costs more than a transfer, and compiled code
-- reads them for next to nothing. So a select between two gets, of which one is ready, is made
-- here. Everything else, and every complaint, is left to the C function.
local core = require('fiber.core')
local ffi = require('ffi')

local c_select = core.select
local choose = ffi.cast('int (*)(void *, void *, bool)', core.choose_of_two)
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

---@param cases fiber.Cases
---@param timeout? number
return function(cases, timeout)
    if type(cases) == 'table' and #cases == 2
        and (timeout == nil or (type(timeout) == 'number' and timeout >= 0)) then
        local first, second = source_of(rawget(cases, 1)), source_of(rawget(cases, 2))
        local index = first and second and choose(first, second, not not rawget(cases, 'priority'))
        local channel = index == 1 and first or index == 2 and second
        if channel then
            local ok, message = channel:recv(0)
            if ok then
                return index, true, message
            end
        end
    end
    return c_select(cases, timeout)
end
