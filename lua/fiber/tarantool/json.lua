-- Tarantool's `json` module, over fiber.json.
local NULL = require('fiber.tarantool.cdata').NULL
local check = require('fiber.base.check')
local dialect = require('fiber.tarantool.json.dialect')
local marks = require('fiber.json')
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

local function new()
    local json = {
        cfg = setmetatable({}, {__call = configure}),
        NULL = NULL,
        null = NULL,
        array_mt = marks.array_mt,
        map_mt = marks.map_mt,
        new = new,
    }
    json.cfg(DEFAULTS)

    local function options_of(call, given)
        return given == nil and json.cfg
            or setmetatable(read_options(call, given), {__index = json.cfg})
    end

    function json.encode(value, options)
        return dialect.new_encoder(options_of('json.encode', options)):encode(value, 0)
    end

    function json.decode(text, options)
        text = type(text) == 'number' and vm.number_to_text(text) or text
        check.type('json.decode', 'text', text, 'string')
        return dialect.new_decoder(options_of('json.decode', options), json):decode(text)
    end

    return json
end

return new()
