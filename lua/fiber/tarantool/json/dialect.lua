-- Where Tarantool's JSON departs from fiber.json's. `options` are those of json.cfg.
local Decoder = require('fiber.json.decoder')
local Encoder = require('fiber.json.encoder')
local cdata = require('fiber.tarantool.cdata')
local vm = require('fiber.base.vm')

local INVALID_NUMBERS = {nan = 0 / 0, ['-nan'] = 0 / 0, inf = math.huge, ['-inf'] = -math.huge}

local function refuse(problem)
    error(problem, 0)
end

---@class fiber.tarantool.JsonDecoder: fiber.json.Decoder
---@field options table
local TarantoolDecoder = setmetatable(
    {null = cdata.NULL, least_int64 = cdata.LARGE, refuse = refuse}, {__index = Decoder})

function TarantoolDecoder:read_number(word)
    if self.options.decode_invalid_numbers and INVALID_NUMBERS[word] then
        return INVALID_NUMBERS[word]
    end
    return Decoder.read_number(self, word)
end

---@class fiber.tarantool.JsonEncoder: fiber.json.Encoder
---@field options table
local TarantoolEncoder = setmetatable({refuse = refuse}, {__index = Encoder})

function TarantoolEncoder:encode_number(number)
    local options = self.options
    if number ~= number or math.abs(number) == math.huge then
        if options.encode_invalid_numbers then
            return number ~= number and 'nan' or number > 0 and 'inf' or '-inf'
        end
        return options.encode_invalid_as_nil and 'null' or Encoder.encode_number(self, number)
    end
    local is_integer = number % 1 == 0 and number >= -2 ^ 63 and number < 2 ^ 64
    return vm.number_to_text(number, not is_integer and options.encode_number_precision or nil)
end

function TarantoolEncoder:encode_other(value)
    local number = type(value) == 'cdata' and tonumber(value)
    if number then
        return self:encode_number(number)
    elseif self.options.encode_use_tostring then
        return self:encode(tostring(value), 0)
    end
    return self.options.encode_invalid_as_nil and 'null' or Encoder.encode_other(self, value)
end

function TarantoolEncoder:encode_too_deep()
    return self.options.encode_deep_as_nil and 'null' or refuse('Too high nest level')
end

function TarantoolEncoder:is_sparse_array(count, last)
    local options = self.options
    local ratio = options.encode_sparse_ratio
    return ratio == 0 or last <= count * ratio or last <= options.encode_sparse_safe
        or not options.encode_sparse_convert and refuse('excessively sparse array')
end

function TarantoolEncoder:measure(value, shape)
    -- A table that the program has marked as an array is one, whatever other keys it has. One that
    -- was decoded may have been given them since.
    if shape == 'seq' and getmetatable(value) ~= Decoder.array_mt then
        return #value
    end
    return Encoder.measure(self, value, shape or 'seq')
end

local dialect = {}

local decoder_metatable = {__index = TarantoolDecoder}
local encoder_metatable = {__index = TarantoolEncoder}

---@param options table
---@param marks {array_mt: table, map_mt: table}
---@return fiber.tarantool.JsonDecoder
function dialect.new_decoder(options, marks)
    local is_marking = options.decode_save_metatables
    return setmetatable({
        options = options, max_depth = options.decode_max_depth,
        array_mt = is_marking and marks.array_mt, map_mt = is_marking and marks.map_mt,
    }, decoder_metatable)
end

---@param options table
---@return fiber.tarantool.JsonEncoder
function dialect.new_encoder(options)
    return setmetatable({
        options = options, max_depth = options.encode_max_depth,
        reads_metatables = options.encode_load_metatables,
    }, encoder_metatable)
end

return dialect
