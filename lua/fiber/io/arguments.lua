-- Checks of the arguments that end up in a system call.
local check = require('fiber.base.check')
local core = require('fiber.core')

local arguments = {}

---A string that C would not cut short.
---@param call string
---@param name string
---@param value any
---@return string
function arguments.text(call, name, value)
    check.type(call, name, value, 'string')
    if value:find('\0', 1, true) then
        check.fail(call, name, 'free of NUL bytes', (value:gsub('%z', '\\0')))
    end
    return value
end

-- The two VMs have no bitwise operator in common.
local function union(a, b)
    if a == 0 or b == 0 then
        return a + b
    end
    return 2 * union(math.floor(a / 2), math.floor(b / 2)) + math.max(a % 2, b % 2)
end

---The bits of a flag or a list of them; or nil, if `to_number` does not know one.
---@param call string
---@param value any
---@param to_number fun(flag: any): integer?
---@return integer?
function arguments.flags(call, value, to_number)
    local bits = 0
    for _, flag in ipairs(check.items(call, 'flags', value)) do
        local number = to_number(flag)
        if not number or number < 0 then
            return nil
        end
        bits = union(bits, number)
    end
    return bits
end

---What `choices` has under the name `value`, in any letter case.
---@generic T
---@param call string
---@param name string
---@param value any
---@param choices table<string, T>
---@param others? string How the message begins, if the caller takes other values too.
---@return T
function arguments.choice(call, name, value, choices, others)
    local chosen = type(value) == 'string' and (choices[value:upper()] or choices[value:lower()])
    if not chosen then
        local names = {}
        for key in pairs(choices) do
            names[#names + 1] = "'" .. key .. "'"
        end
        table.sort(names)
        check.fail(call, name, (others or '') .. 'one of ' .. table.concat(names, ', '), value)
    end
    return chosen
end

---A constant of the socket API, by name or as a number.
---@param call string
---@param group string Names both the argument and its table in core.io.constants.
---@param value any
---@return integer
function arguments.constant(call, group, value)
    if type(value) == 'number' then
        return check.count(call, group, value, 0, 2 ^ 31 - 1)
    end
    return arguments.choice(call, group, value, core.io.constants[group])
end

local function no_limit()
    return nil
end

---Returns a function that gives the seconds left of `timeout`, or nil if there is none.
---@param call string
---@param timeout any
---@return fun(): number?
function arguments.countdown(call, timeout)
    if timeout == nil then
        return no_limit
    end
    -- It may be negative: Tarantool's users pass `deadline - now`.
    local deadline = core.now()
        + (check.to_number(timeout) or check.fail(call, 'timeout', 'a number', timeout))
    return function()
        return math.max(deadline - core.now(), 0)
    end
end

return arguments
