-- From values to JSON. A dialect, such as Tarantool's, inherits from this table.
--
-- lua-cjson knows neither `__serialize`, an empty array nor a number of more than 14 digits, and it
-- fills holes. So it gets only what it writes exactly: strings, and documents with none of those.
local core = require('fiber.core')
local errors = require('fiber.base.errors')
local library = require('fiber.json.library')
local vm = require('fiber.base.vm')

local concat, getmetatable, next, rawget, type = table.concat, getmetatable, next, rawget, type
local number_to_text = vm.number_to_text

local NULL, INFINITY = core.null, math.huge
local SHAPES = {seq = 'seq', sequence = 'seq', array = 'seq', map = 'map', mapping = 'map'}

-- A deeper document, or one that contains itself, takes the general way.
local DEEPEST_PLAIN = 16

local by_library
function by_library(value)
    by_library = library().encode
    return by_library(value)
end

---Whether lua-cjson writes the table exactly.
local function is_plain(value, depth)
    if depth > DEEPEST_PLAIN or getmetatable(value) then
        return false
    end
    local count = 0
    for key, item in next, value do
        count = count + 1
        local kind = type(item)
        if key ~= count and type(key) ~= 'string' or not (kind == 'string' or kind == 'boolean'
            or kind == 'number' and item % 1 == 0 and item > -1e14 and item < 1e14
            or kind == 'table' and is_plain(item, depth + 1)) then
            return false
        end
    end
    return true
end

---@class fiber.json.Encoder
local Encoder = {max_depth = 1000, reads_metatables = true, sorts_members = false}

---@param problem string
function Encoder.refuse(problem)
    errors.raise('JsonError', 'json.encode: %s', problem)
end

---@param number number
---@return string
function Encoder:encode_number(number)
    if not (number > -INFINITY and number < INFINITY) then
        self.refuse('number must not be NaN or Inf')
    end
    return number_to_text(number)
end

---For a key that is no string.
---@param key any
---@return string
function Encoder:name_key(key)
    if not vm.is_int64(key) and (type(key) ~= 'number' or key % 1 ~= 0) then
        self.refuse('table key must be a number or string')
    end
    return number_to_text(key)
end

---For a value of a type that JSON does not have.
---@param value any
---@return string?
function Encoder:encode_other(value)
    return self.refuse(("unsupported Lua type '%s'"):format(type(value)))
end

---@return string?
function Encoder:encode_too_deep()
    return self.refuse(('a table contains itself, or lies deeper than %d'):format(self.max_depth))
end

---Whether a table whose `count` keys are positions up to `last`, with holes, is an array.
---@param count integer
---@param last integer
---@return boolean?
function Encoder:is_sparse_array(count, last)
    return self.refuse(('a list of %s has only %d items: use json.null for a hole, or json.map_mt')
        :format(number_to_text(last), count))
end

---The length of the array that the table is, or nil for an object.
---@param value table
---@param shape? 'seq'|'map' What its metatable says.
---@return integer?
function Encoder:measure(value, shape)
    if shape == 'map' then
        return nil
    end
    local count, last = 0, 0
    for key in next, value do
        if type(key) ~= 'number' or key < 1 or key % 1 ~= 0 then
            return nil
        end
        count, last = count + 1, key > last and key or last
    end
    if count == 0 then
        return shape and 0
    end
    return (count == last or self:is_sparse_array(count, last)) and last or nil
end

---@param value table
---@param shape? 'seq'|'map'
---@param depth integer How many tables lie around it.
---@return string?
function Encoder:encode_table(value, shape, depth)
    if depth >= self.max_depth then
        return self:encode_too_deep()
    end
    local parts, length = {}, self:measure(value, shape)
    if length then
        for position = 1, length do
            parts[position] = self:encode(rawget(value, position), depth + 1)
        end
        return '[' .. concat(parts, ',') .. ']'
    end
    local count = 0
    for key, item in next, value do
        count = count + 1
        parts[count] = by_library(type(key) == 'string' and key or self:name_key(key)) .. ':'
            .. self:encode(item, depth + 1)
    end
    if self.sorts_members then
        table.sort(parts)
    end
    return '{' .. concat(parts, ',') .. '}'
end

---@param value any
---@param depth integer
---@param is_serialized? boolean It came from a `__serialize`, which may return its argument.
---@return string
function Encoder:encode(value, depth, is_serialized)
    local kind = type(value)
    if kind == 'string' then
        return by_library(value)
    elseif kind == 'number' then
        return self:encode_number(value)
    elseif kind == 'boolean' then
        return value and 'true' or 'false'
    elseif kind ~= 'table' and (value == nil or rawequal(value, NULL)) then
        -- A null pointer in cdata, as box.NULL is, equals nil.
        return 'null'
    elseif kind == 'cdata' and vm.is_int64(value) then
        return number_to_text(value)
    end
    local metatable, hint = getmetatable(value), nil
    if type(metatable) == 'table' then
        if errors.is_error(value) then
            return by_library(tostring(value))
        end
        hint = self.reads_metatables and rawget(metatable, '__serialize') or nil
        if type(hint) == 'function' and not is_serialized then
            return self:encode(hint(value), depth, true)
        elseif hint and type(hint) ~= 'function' and not SHAPES[hint] then
            self.refuse('invalid __serialize value')
        end
    end
    return kind == 'table' and self:encode_table(value, SHAPES[hint], depth)
        or self:encode_other(value) --[[@as string]]
end

---As `encode`, with a fast path that no dialect has a say in.
---@param value any
---@return string
function Encoder.encode_document(value)
    return type(value) == 'table' and is_plain(value, 1) and by_library(value)
        or Encoder:encode(value, 0)
end

return Encoder
