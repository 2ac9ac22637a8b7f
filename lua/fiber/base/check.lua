-- Argument checks. Each raises an IllegalParams error that names the call and the argument.
local core = require('fiber.core')
local errors = require('fiber.base.errors')

local check = {}

check.describe = core.describe

---Raises "`call`: `name` must be `expected`, got ...".
---@param call string
---@param name string
---@param expected string
---@param value any
function check.fail(call, name, expected, value)
    errors.misuse('%s: %s must be %s, got %s', call, name, expected, check.describe(value))
end

---@param call string
---@param name string
---@param value any
---@param kind type
function check.type(call, name, value, kind)
    if type(value) ~= kind then
        check.fail(call, name, 'a ' .. kind, value)
    end
end

---The same, but nil passes.
---@param call string
---@param name string
---@param value any
---@param kind type
function check.optional(call, name, value, kind)
    if value ~= nil then
        check.type(call, name, value, kind)
    end
end

---Checks the `self` of a method against its class's metatable.
---@param call string
---@param value any
---@param metatable table
---@param class string
function check.self(call, value, metatable, class)
    if not rawequal(getmetatable(value), metatable) then
        errors.misuse("%s: self must be a %s, got %s (call a method with ':', not '.')",
            call, class, check.describe(value))
    end
end

---The length of a list. `#` may stop at a nil and hide what comes after it, so a hole raises.
---@param call string
---@param name string
---@param list any
---@return integer
function check.list(call, name, list)
    check.type(call, name, list, 'table')
    local count = 0
    for key in pairs(list) do
        count = count + (type(key) == 'number' and 1 or 0)
    end
    for position = 1, count do
        if list[position] == nil then
            errors.misuse('%s: %s has a nil at position %d', call, name, position)
        end
    end
    return count
end

---`value` if it is a list, which must have no hole or other key; else a list of it alone, if any.
---@param call string
---@param name string
---@param value any
---@return any[]
function check.items(call, name, value)
    local list, count = type(value) == 'table' and value or {value}, 0
    for _ in pairs(list) do
        count = count + 1
        if type(list[count]) == 'nil' then
            errors.misuse('%s: %s must be a list, but has a nil at position %d', call, name, count)
        end
    end
    return list
end

---Raises if there are any further arguments but nil, which the call would drop.
---@param call string
---@param ... any
function check.no_more(call, ...)
    for position = 1, select('#', ...) do
        local extra = select(position, ...)
        if extra ~= nil then
            errors.misuse('%s: too many arguments: %s is left over', call, check.describe(extra))
        end
    end
end

---A number or a numeric string, but not NaN; else nil.
---@param value any
---@return number?
function check.to_number(value)
    local number = (type(value) == 'number' or type(value) == 'string') and tonumber(value) or nil
    return number == number and number or nil
end

---Seconds that are not negative, or nil for no limit.
---@param call string
---@param name string
---@param value any
---@return number?
function check.timeout(call, name, value)
    if value == nil then
        return nil
    end
    local seconds = check.to_number(value)
    if not seconds or seconds < 0 then
        check.fail(call, name, 'a number of seconds that is not negative', value)
    end
    return seconds
end

---A whole number from `least` to `most`. math.huge passes only if there is no `most`.
---@param call string
---@param name string
---@param value any
---@param least integer
---@param most? integer
---@return integer
function check.count(call, name, value, least, most)
    local number = check.to_number(value) or -math.huge
    if number < least or number > (most or math.huge) or math.floor(number) ~= number then
        local range = most and ('from %d to %d'):format(least, most) or ('of at least ' .. least)
        check.fail(call, name, 'a whole number ' .. range, value)
    end
    return math.floor(number)
end

---Returns the options, or an empty table for nil. A key that is not in `known` raises.
---@param call string
---@param options any
---@param known table<string, any> By name.
---@return table
function check.options(call, options, known)
    if options == nil then
        return {}
    end
    check.type(call, 'options', options, 'table')
    for key in pairs(options) do
        if known[key] == nil then
            local names = {}
            for name in pairs(known) do
                names[#names + 1] = name
            end
            table.sort(names)
            errors.misuse('%s: unknown option %s; the options are %s',
                call, check.describe(key), table.concat(names, ', '))
        end
    end
    return options
end

local IS_CHANNEL = {['fiber.channel'] = true, ['fiber.shared_channel'] = true}

---@param value any
---@return boolean
function check.is_channel(value)
    local class = type(value) == 'userdata' and getmetatable(value)
    return type(class) == 'table' and IS_CHANNEL[class.__name] or false
end

---@param call string
---@param value any
function check.executor(call, value)
    local class = getmetatable(value)
    if type(class) ~= 'table' or class.__name ~= 'fiber.executor' then
        check.fail(call, 'executor', 'an executor', value)
    end
end

return check
