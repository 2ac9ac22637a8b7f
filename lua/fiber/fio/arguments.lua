-- The arguments of fiber.fio. As in Tarantool, a bad one raises a string that shows the usage.
local check = require('fiber.base.check')
local native = require('fiber.core').io
local flags = require('fiber.io.arguments').flags

local arguments = {}

-- Past this, a number that is a double has gaps.
arguments.LARGEST = 2 ^ 53

local ffi = require('fiber.base.vm').ffi

---@param usage string Such as 'fio.stat(pathname)'.
---@param name string
---@param expected string
---@param value any
function arguments.fail(usage, name, expected, value)
    error(('Usage: %s: %s must be %s, got %s'):format(usage, name, expected, check.describe(value)),
        0)
end

---@param usage string
---@param value any
---@param name? string
---@return string
function arguments.path(usage, value, name)
    if type(value) ~= 'string' then
        arguments.fail(usage, name or 'the path', 'a string', value)
    elseif value:find('\0', 1, true) then
        arguments.fail(usage, name or 'the path', 'free of NUL bytes', (value:gsub('%z', '\\0')))
    end
    return value
end

---For the calls to which Tarantool lets a number be a path.
---@return string
function arguments.loose_path(usage, value, name)
    return arguments.path(usage, type(value) == 'number' and tostring(value) or value, name)
end

---A whole number, which may be a numeric string or LuaJIT's 64-bit cdata.
---@param usage string
---@param name string
---@param value any
---@param least? number
---@param most? number
---@return integer
function arguments.integer(usage, name, value, least, most)
    local number = tonumber(value or '')
    least, most = least or -arguments.LARGEST, most or arguments.LARGEST
    if not (number and number >= least and number <= most and number % 1 == 0) then
        arguments.fail(usage, name, ('a whole number from %.0f to %.0f'):format(least, most), value)
    end
    return math.floor(number --[[@as number]])
end

---A number, the name of a constant in `group`, or a list of those.
---@param call string Such as 'fio.open'.
---@param group 'flag'|'mode'
---@param value any
---@return integer
function arguments.bits(call, group, value)
    return flags(call, value, function(item)
        if type(item) == 'string' then
            item = native.constants[group][item:upper()]
                or error(('%s(): unknown %s: %s'):format(call, group, item), 0)
        end
        return arguments.integer(call .. '()', 'a ' .. group, item, 0, 2 ^ 31 - 1)
    end) --[[@as integer]]
end

---A call whose result is true fails with false, and not nil.
function arguments.to_flag(result, ...)
    return result or false, ...
end

---Whether `value` is memory of LuaJIT's FFI that a file can be read to or written from.
---@param value any
---@return boolean
function arguments.is_buffer(value)
    return type(value) == 'cdata' and value ~= nil
        and tostring(ffi.typeof(value)):find('[*%]]>$') ~= nil
end

return arguments
