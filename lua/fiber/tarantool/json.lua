-- Tarantool's `json` module, over fiber.json.
local Decoder = require('fiber.json.decoder')
local cdata = require('fiber.tarantool.cdata')
local check = require('fiber.base.check')
local encode = require('fiber.json.encoder')
local vm = require('fiber.base.vm')

-- A script that tries for this module with pcall learns here that lua-cjson is missing.
require('fiber.json.library')()

local DEFAULTS = {
    encode_max_depth = 128,
    encode_deep_as_nil = false,
    encode_invalid_numbers = true,
    encode_number_precision = 14,
    encode_load_metatables = true,
    encode_use_tostring = false,
    encode_invalid_as_nil = false,
    encode_sparse_convert = true,
    encode_sparse_ratio = 2,
    encode_sparse_safe = 10,
    decode_invalid_numbers = true,
    decode_save_metatables = true,
    decode_max_depth = 128,
}

-- lua-cjson recurses in C, on the fiber's stack.
local RANGES = {
    decode_max_depth = {1, 1000}, encode_max_depth = {0, 1000}, encode_number_precision = {1, 99},
}

---Returns the options that `given` sets. As in Tarantool, other keys are ignored.
local function read_options(call, given)
    check.type(call, 'options', given, 'table')
    local options = {}
    for name, default in pairs(DEFAULTS) do
        local value, range = given[name], RANGES[name] or {0}
        if value ~= nil and type(default) == 'boolean' then
            options[name] = value and true or false
        elseif value ~= nil then
            options[name] = check.count(call, name, value, range[1], range[2])
        end
    end
    return options
end

local function configure(cfg, given)
    for name, value in pairs(read_options('json.cfg', given)) do
        cfg[name] = value
    end
end

local function refuse(problem)
    error(problem, 0)
end

local AS_DECODER = {__index = Decoder}

local function new()
    local json = {
        cfg = setmetatable({}, {__call = configure}),
        NULL = cdata.NULL,
        null = cdata.NULL,
        array_mt = Decoder.array_mt,
        map_mt = Decoder.map_mt,
        new = new,
    }
    json.cfg(DEFAULTS)

    local function options_of(call, given)
        return setmetatable(given == nil and {} or read_options(call, given), {__index = json.cfg})
    end

    function json.encode(value, given)
        local options = options_of('json.encode', given)
        options.refuse, options.too_deep, options.prefers_arrays = refuse, 'Too high nest level',
            true
        return encode(value, options)
    end

    function json.decode(text, given)
        text = type(text) == 'number' and vm.number_to_text(text) or text
        check.type('json.decode', 'text', text, 'string')
        local options = options_of('json.decode', given)
        local is_marking = options.decode_save_metatables
        return setmetatable({
            refuse = refuse, null = cdata.NULL, least_int64 = cdata.LARGE,
            max_depth = options.decode_max_depth,
            takes_invalid_numbers = options.decode_invalid_numbers,
            array_mt = is_marking and json.array_mt, map_mt = is_marking and json.map_mt,
        }, AS_DECODER):decode(text)
    end

    return json
end

return new()
