-- Tarantool's `json` module, over lua-cjson.
local is_installed, why_not = pcall(require, 'cjson')
if not is_installed then
    error("Tarantool's json needs the rock lua-cjson (on Debian, lua-cjson): "
        .. tostring(why_not), 0)
end

local NULL = require('fiber.internal.tarantool.cdata').NULL
local check = require('fiber.internal.check')
local decode = require('fiber.internal.tarantool.json.decode')
local encode = require('fiber.internal.tarantool.json.encode')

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

---The mark holds until the table is written to, since it may then have another shape.
local function new_mark(shape)
    return {
        __serialize = shape,
        __newindex = function(self, key, value)
            rawset(setmetatable(self, nil), key, value)
        end,
    }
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
        array_mt = new_mark('seq'),
        map_mt = new_mark('map'),
        new = new,
    }
    json.cfg(DEFAULTS)

    local function options_of(call, given)
        return given == nil and json.cfg
            or setmetatable(read_options(call, given), {__index = json.cfg})
    end

    function json.encode(value, options)
        return encode(value, options_of('json.encode', options))
    end

    function json.decode(text, options)
        if type(text) ~= 'number' then
            check.type('json.decode', 'text', text, 'string')
        end
        return decode(tostring(text), options_of('json.decode', options), json)
    end

    return json
end

return new()
