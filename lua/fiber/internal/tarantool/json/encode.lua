-- json.encode. lua-cjson quotes the strings, but knows neither `__serialize`, an empty array nor
-- an integer of more than 14 digits.
local cdata = require('fiber.internal.tarantool.cdata')
local cjson = require('cjson').new()
local errors = require('fiber.internal.errors')

local SHAPES = {seq = 'seq', sequence = 'seq', array = 'seq', map = 'map', mapping = 'map'}

local function number_to_text(number, options)
    if number ~= number or math.abs(number) == math.huge then
        if not options.encode_invalid_numbers then
            return options.encode_invalid_as_nil and 'null'
                or error('number must not be NaN or Inf', 0)
        end
        return number ~= number and 'nan' or number > 0 and 'inf' or '-inf'
    elseif number % 1 ~= 0 or number < -2 ^ 63 or number >= 2 ^ 64 then
        return ('%.' .. options.encode_number_precision .. 'g'):format(number)
    end
    return (number < 2 ^ 63 and '%d' or '%.0f'):format(number)
end

local function int64_to_text(value)
    return (tostring(value):gsub('U?LL$', ''))
end

local function key_to_text(key)
    if type(key) == 'string' then
        return cjson.encode(key)
    elseif cdata.is_int64(key) then
        return '"' .. int64_to_text(key) .. '"'
    elseif type(key) ~= 'number' or key % 1 ~= 0 then
        error('table key must be a number or string', 0)
    end
    return '"' .. number_to_text(key, {encode_number_precision = 14}) .. '"'
end

---The length of the array that the table is, or nil for a map.
local function length_of(value, shape, options)
    if shape then
        return shape == 'seq' and #value or nil
    end
    local count, last = 0, 0
    for key in next, value do
        if type(key) ~= 'number' or key < 1 or key % 1 ~= 0 then
            return nil
        end
        count, last = count + 1, math.max(last, key)
    end
    local ratio = options.encode_sparse_ratio
    if ratio == 0 or last <= count * ratio or last <= options.encode_sparse_safe then
        return last
    elseif not options.encode_sparse_convert then
        error('excessively sparse array', 0)
    end
end

local encode

local function table_to_text(value, shape, options, depth)
    if depth >= options.encode_max_depth then
        return options.encode_deep_as_nil and 'null' or error('Too high nest level', 0)
    end
    local parts, length = {}, length_of(value, shape, options)
    if length then
        for position = 1, length do
            parts[position] = encode(rawget(value, position), options, depth + 1)
        end
        return '[' .. table.concat(parts, ',') .. ']'
    end
    for key, item in next, value do
        parts[#parts + 1] = key_to_text(key) .. ':' .. encode(item, options, depth + 1)
    end
    return '{' .. table.concat(parts, ',') .. '}'
end

local function other_to_text(value, options)
    local number = type(value) == 'cdata' and tonumber(value)
    if cdata.is_int64(value) then
        return int64_to_text(value)
    elseif number then
        return number_to_text(number, options)
    elseif options.encode_use_tostring then
        return cjson.encode(tostring(value))
    end
    return options.encode_invalid_as_nil and 'null'
        or error(("unsupported Lua type '%s'"):format(type(value)), 0)
end

---@param is_serialized? boolean It came from a `__serialize`, which may return its argument.
function encode(value, options, depth, is_serialized)
    local kind = type(value)
    if kind == 'string' or kind == 'boolean' then
        return cjson.encode(value)
    elseif kind == 'number' then
        return number_to_text(value, options)
    elseif value == nil or rawequal(value, cjson.null) then
        return 'null'
    elseif errors.is_error(value) then
        return cjson.encode(tostring(value))
    end
    local metatable = options.encode_load_metatables and getmetatable(value)
    local hint = type(metatable) == 'table' and rawget(metatable, '__serialize') or nil
    if type(hint) == 'function' and not is_serialized then
        return encode(hint(value), options, depth, true)
    elseif hint and type(hint) ~= 'function' and not SHAPES[hint] then
        error('invalid __serialize value', 0)
    elseif kind == 'table' then
        return table_to_text(value, SHAPES[hint], options, depth)
    end
    return other_to_text(value, options)
end

---@param value any
---@param options table
---@return string
return function(value, options)
    return encode(value, options, 0)
end
