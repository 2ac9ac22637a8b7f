-- From values to JSON.
--
-- lua-cjson knows neither `__serialize`, an empty array nor a number of more than 14 digits, and it
-- fills holes. So it gets only what it writes exactly: strings, and documents with none of those.
local core = require('fiber.core')
local decoder = require('fiber.json.decoder')
local errors = require('fiber.base.errors')
local library = require('fiber.json.library')
local vm = require('fiber.base.vm')

local concat, getmetatable, next, rawget, type = table.concat, getmetatable, next, rawget, type
local is_plain, number_to_text = core.is_plain_json, vm.number_to_text

local NULL, INFINITY = core.null, math.huge
local SHAPES = {seq = 'seq', sequence = 'seq', array = 'seq', map = 'map', mapping = 'map'}

local by_library
function by_library(value)
    by_library = library().encode
    return by_library(value)
end

---Where a dialect, such as Tarantool's, departs from exact JSON. The names are lua-cjson's.
---@class fiber.json.EncodeOptions
---@field refuse fun(problem: string)
---@field encode_max_depth integer
---@field too_deep? string The problem past that.
---@field encode_load_metatables boolean
---@field encode_deep_as_nil? boolean
---@field encode_invalid_numbers? boolean
---@field encode_invalid_as_nil? boolean
---@field encode_use_tostring? boolean
---@field encode_number_precision? integer
---@field encode_sparse_ratio? integer Without it, a hole is refused.
---@field encode_sparse_safe? integer
---@field encode_sparse_convert? boolean
---@field prefers_arrays? boolean An empty table is one, and so is any that the program has marked.
---@field enclosing? table<table, true> For a log: any key is named, members are sorted, and a table
---inside itself is null.

local function encode_number(options, number)
    if number > -INFINITY and number < INFINITY then
        local is_integer = number % 1 == 0 and number >= -2 ^ 63 and number < 2 ^ 64
        return number_to_text(number, not is_integer and options.encode_number_precision or nil)
    elseif options.encode_invalid_numbers then
        return number ~= number and 'nan' or number > 0 and 'inf' or '-inf'
    end
    return options.encode_invalid_as_nil and 'null'
        or options.refuse('number must not be NaN or Inf')
end

local function name_key(options, key)
    if vm.is_int64(key) or type(key) == 'number' and (key % 1 == 0 or options.enclosing) then
        return number_to_text(key)
    end
    return options.enclosing and errors.to_text(key)
        or options.refuse('table key must be a number or string')
end

---The length of the array that the table is, or nil for an object.
---@param shape? 'seq' What its metatable says.
local function measure(options, value, shape)
    -- One that was decoded as an array may have been given other keys since.
    if shape and options.prefers_arrays and getmetatable(value) ~= decoder.array_mt then
        return #value
    end
    local count, last, ratio = 0, 0, options.encode_sparse_ratio
    for key in next, value do
        if type(key) ~= 'number' or key < 1 or key % 1 ~= 0 then
            return nil
        end
        count, last = count + 1, key > last and key or last
    end
    if count == last then
        return (count > 0 or shape or options.prefers_arrays) and count or nil
    elseif not ratio then
        options.refuse(('a list of %s has only %d items: use json.null for a hole, or json.map_mt')
            :format(number_to_text(last), count))
    elseif ratio == 0 or last <= count * ratio or last <= options.encode_sparse_safe then
        return last
    elseif not options.encode_sparse_convert then
        options.refuse('excessively sparse array')
    end
end

local encode

---@param depth integer How many tables lie around it.
local function encode_table(options, value, shape, depth)
    local parts, length = {}, shape ~= 'map' and measure(options, value, shape)
    if length then
        for position = 1, length do
            parts[position] = encode(options, rawget(value, position), depth + 1)
        end
        return '[' .. concat(parts, ',') .. ']'
    end
    for key, item in next, value do
        local name = type(key) == 'string' and key or name_key(options, key)
        if name ~= key and rawget(value, name) ~= nil and not options.prefers_arrays then
            options.refuse(('the key %s is there both as a number and as a string'):format(name))
        end
        parts[#parts + 1] = by_library(name) .. ':' .. encode(options, item, depth + 1)
    end
    if options.enclosing then
        table.sort(parts)
    end
    return '{' .. concat(parts, ',') .. '}'
end

local function enter_table(options, value, shape, depth)
    local enclosing = options.enclosing
    if depth >= options.encode_max_depth or enclosing and enclosing[value] then
        return options.encode_deep_as_nil and 'null' or options.refuse(options.too_deep)
    elseif not enclosing then
        return encode_table(options, value, shape, depth)
    end
    enclosing[value] = true
    local text = encode_table(options, value, shape, depth)
    enclosing[value] = nil
    return text
end

---@param options fiber.json.EncodeOptions
---@param value any
---@param depth integer
---@param is_serialized? boolean It came from a `__serialize`, which may return its argument.
---@return string
function encode(options, value, depth, is_serialized)
    local kind = type(value)
    if kind == 'string' then
        return by_library(value)
    elseif kind == 'number' then
        return encode_number(options, value)
    elseif kind == 'boolean' then
        return value and 'true' or 'false'
    elseif kind ~= 'table' and (value == nil or rawequal(value, NULL)) then
        -- A null pointer in cdata, as box.NULL is, equals nil.
        return 'null'
    elseif kind == 'cdata' and tonumber(value) then
        return vm.is_int64(value) and number_to_text(value)
            or encode_number(options, tonumber(value))
    end
    local metatable, hint = getmetatable(value), nil
    if type(metatable) == 'table' then
        if errors.is_error(value) then
            return by_library(tostring(value))
        end
        hint = options.encode_load_metatables and rawget(metatable, '__serialize') or nil
        if type(hint) == 'function' and not is_serialized then
            return encode(options, hint(value), depth, true)
        elseif hint and type(hint) ~= 'function' and not SHAPES[hint] then
            options.refuse('invalid __serialize value')
        end
    end
    return kind == 'table' and enter_table(options, value, SHAPES[hint], depth)
        or options.encode_use_tostring and by_library(tostring(value))
        or options.encode_invalid_as_nil and 'null'
        or options.refuse(("unsupported Lua type '%s'"):format(kind)) --[[@as string]]
end

local EXACT = {
    refuse = function(problem) errors.raise('JsonError', 'json.encode: %s', problem) end,
    encode_max_depth = 1000,
    encode_load_metatables = true,
    too_deep = 'a table contains itself, or lies deeper than 1000',
}

---@param value any
---@param options? fiber.json.EncodeOptions
---@param refuse? fun(problem: string) For exact JSON, in place of raising a JsonError.
---@return string
return function(value, options, refuse)
    return not options and type(value) == 'table' and is_plain(value) and by_library(value)
        or encode(options or refuse and setmetatable({refuse = refuse}, {__index = EXACT}) or EXACT,
            value, 0)
end
