-- fiber.signal, and the names of signals.
local check = require('fiber.base.check')
local native = require('fiber.core').io
local errors = require('fiber.base.errors')

---@type table<string, any>
local signal = {dump_signal = false}

-- The first two cannot be caught, and after the others a handler that returns meets them again.
local UNWATCHABLE = {
    SIGKILL = true, SIGSTOP = true, SIGSEGV = true, SIGBUS = true, SIGFPE = true, SIGILL = true,
}

---Takes a name in any letter case, with or without 'SIG'.
---@param call string For the message.
---@param name any
---@return integer number
---@return string full_name
function signal.look_up(call, name)
    local full_name = type(name) == 'string' and 'SIG' .. name:upper():gsub('^SIG', '') or ''
    local number = native.signal_numbers[full_name]
    if not number then
        check.fail(call, 'signal', "a name such as 'SIGINT' or 'TERM'", name)
    end
    return number, full_name
end

---@param full_name string
---@return boolean
function signal.can_watch(full_name)
    return not UNWATCHABLE[full_name]
end

---A channel that gets the name of each signal that arrives, spelt as it is here. Closing it
---restores the earlier handlers.
---@param ... string
---@return fiber.Channel? signals
---@return fiber.Error? err
function signal.subscribe(...)
    local names, numbers, is_listed = {}, {}, {}
    for position = 1, math.max(select('#', ...), 1) do
        local name = select(position, ...)
        local number, full_name = signal.look_up('fiber.signal', name)
        if UNWATCHABLE[full_name] then
            errors.misuse('fiber.signal: %s cannot be watched', full_name)
        elseif full_name == signal.dump_signal then
            errors.misuse('fiber.signal: %s is the dump_signal', full_name)
        elseif not is_listed[number] then
            names[#names + 1], numbers[#numbers + 1], is_listed[number] = name, number, true
        end
    end
    return native.subscribe_to_signals(names, numbers)
end

return signal
