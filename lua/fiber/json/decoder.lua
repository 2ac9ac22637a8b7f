-- From JSON to values. A dialect, such as Tarantool's, inherits from this table.
--
-- lua-cjson reads a number as a float, by the locale and more loosely than JSON allows, and reads
-- [] as it reads {}. So it gets a text in which each number is replaced by its position in a list,
-- and each [] by [0]. One walk over its result then puts the numbers back and marks the tables.
local core = require('fiber.core')
local errors = require('fiber.base.errors')
local library = require('fiber.json.library')
local vm = require('fiber.base.vm')

local find, gsub, match = string.find, string.gsub, string.match
local next, setmetatable, tonumber, type = next, setmetatable, tonumber, type

-- What lies between two strings, and the second of them up to its quote or a control character.
local UP_TO_STRING_END = '()([^"]*)(("?)[ !#-\255]*("?))'
local WORD = '()([^][{}:, \t\r\n]+)'
local LITERALS = {['true'] = true, ['false'] = true, null = true}
local INVALID_NUMBERS = {nan = 0 / 0, ['-nan'] = 0 / 0, inf = math.huge, ['-inf'] = -math.huge}
local QUOTE_AS_CODE = {['\\"'] = '\\u0022'}

---@class fiber.json.Decoder
---@field array_mt table|false
---@field map_mt table|false
---@field takes_invalid_numbers? boolean
local Decoder = {
    ---@type any
    null = core.null,
    array_mt = {__serialize = 'seq'},
    map_mt = {__serialize = 'map'},
    -- lua-cjson recurses in C, on the fiber's stack.
    max_depth = 1000,
    -- On LuaJIT an integer of this size or more is 64-bit cdata.
    least_int64 = 2 ^ 53,
}

---@param problem string
function Decoder.refuse(problem)
    errors.raise('JsonError', 'json.decode: %s', problem)
end

---@param word string Whatever stands where a number could.
---@return any number Nil if it is none, or cannot be held.
---@return string? problem
function Decoder:read_number(word)
    local whole, fraction, exponent = match(word, '^%-?(%d+)(%.?%d*)(.*)$')
    if not whole or fraction == '.' or #whole > 1 and find(whole, '^0')
        or exponent ~= '' and not find(exponent, '^[eE][-+]?%d+$') then
        return self.takes_invalid_numbers and INVALID_NUMBERS[word], 'Expected value but found %s'
    end
    local number = word == '-0' and -0.0 or tonumber(word)
    if not number or math.abs(number) == math.huge then
        return nil, 'The number %s is out of range'
    elseif fraction ~= '' or exponent ~= '' or math.abs(number + 0.0) < self.least_int64 then
        return number
    end
    local integer = vm.parse_int64(word) or number
    return vm.number_to_text(integer) == word and integer or nil,
        'The integer %s would lose digits'
end

local function refuse_at(self, problem, text, position)
    local _, line_ends = gsub(text:sub(1, position - 1), '\n', '')
    self.refuse(('%s on line %d'):format(problem, line_ends + 1))
end

local function show(word)
    return "'" .. gsub(word:sub(1, 40), '[^!-~]', '?') .. (#word > 40 and "...'" or "'")
end

---Returns the text for lua-cjson, which has the same lines, and the list of its numbers.
---@param self fiber.json.Decoder
local function take_numbers(self, text)
    local numbers, start = {}, nil
    local function replace_word(offset, word)
        if LITERALS[word] then
            return nil
        end
        local number, problem = self:read_number(word)
        if not number then
            refuse_at(self, assert(problem):format(show(word)), text, start + offset - 1)
        end
        numbers[#numbers + 1] = number
        -- In some locales a comma right after it would be read as a decimal point.
        return #numbers .. ' '
    end

    -- Most of what lies between strings is the same few marks, so each is looked at once.
    local replacements = {}
    local function replace(position, between, quoted, opening, closing)
        local replacement = replacements[between]
        if not replacement then
            start = position
            replacement = gsub(between, WORD, replace_word)
            replacement = gsub(replacement, '%[([ \t\r\n]*)%]', '[0%1]')
            replacements[between] = replacement
        end
        if opening ~= closing then
            refuse_at(self, 'A string has a control character or no end', text, position + #between)
        end
        return replacement ~= between and replacement .. quoted
    end
    return (gsub(text, UP_TO_STRING_END, replace)), numbers
end

---@param self fiber.json.Decoder
local function restore(self, container, numbers)
    local first = container[1]
    if first == 0 then
        container[1] = nil
    end
    for key, item in next, container do
        local kind = type(item)
        if kind == 'number' then
            container[key] = numbers[item]
        elseif kind == 'table' then
            restore(self, item, numbers)
        elseif kind == 'userdata' then
            container[key] = self.null
        end
    end
    return setmetatable(container, self[first == nil and 'map_mt' or 'array_mt'] or nil)
end

---@param text string
---@return any
function Decoder:decode(text)
    local cjson = library()
    if find(text, '^\239\187\191') then
        text = text:sub(4)
    end
    -- From here on every quote opens or closes a string.
    if find(text, '\\"', 1, true) then
        text = gsub(text, '\\.', QUOTE_AS_CODE)
    end
    local prepared, numbers = take_numbers(self, text)
    cjson.decode_max_depth(self.max_depth)
    local ok, value = pcall(cjson.decode, prepared)
    if not ok then
        local problem, position = match(errors.to_text(value), '^(.*) at character (%d+)$')
        if not problem then
            core.rethrow(value)
        end
        refuse_at(self, problem, prepared, tonumber(position))
    end
    return restore(self, {value}, numbers)[1]
end

return Decoder
