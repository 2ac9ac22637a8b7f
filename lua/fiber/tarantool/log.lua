-- Tarantool's `log` module as it is before box.cfg: bare lines on stderr.
local check = require('fiber.base.check')
local encode = require('fiber.json.encoder')
local errors = require('fiber.base.errors')
local vm = require('fiber.base.vm')

local LEVELS = {
    fatal = 0, syserror = 1, error = 2, crit = 3, warn = 4, info = 5, verbose = 6, debug = 7,
}

local threshold = LEVELS.info

---Tarantool logs a table as JSON. A log line is not refused for what its table holds.
local function to_json(value)
    return encode(value, {
        encode_max_depth = 16, encode_deep_as_nil = true, encode_invalid_numbers = true,
        encode_load_metatables = true, encode_use_tostring = true, encode_sparse_convert = true,
        encode_sparse_ratio = 2, encode_sparse_safe = 10, prefers_arrays = true, enclosing = {},
        refuse = error,
    })
end

local function to_text(value)
    local is_plain_table = type(value) == 'table' and not errors.is_error(value)
    return is_plain_table and to_json(value) or errors.to_text(value)
end

local function to_argument(value, conversion)
    if type(value) == 'number' then
        -- LuaJIT drops the fraction, where Lua 5.4 would raise.
        return conversion:find('[diouxXc]') and math.modf(value) or value
    end
    local metatable = getmetatable(value)
    return type(metatable) == 'table' and metatable.__tostring and errors.to_text(value)
        or to_text(value)
end

local function format(message, ...)
    local count = select('#', ...)
    if count == 0 or type(message) ~= 'string' then
        return to_text(message)
    end
    local arguments, position = {...}, 0
    for conversion in message:gmatch('%%[-+ #%d.]*(.)') do
        if conversion ~= '%' and position < count then
            position = position + 1
            arguments[position] = to_argument(arguments[position], conversion)
        end
    end
    local ok, text = pcall(string.format, message, vm.unpack(arguments, 1, count))
    if not ok then
        errors.misuse('log: the arguments do not fit the format %q: %s', message, text)
    end
    return text
end

local function new_logger()
    local logger = {}
    for _, name in ipairs({'error', 'warn', 'info', 'verbose', 'debug'}) do
        logger[name] = function(...)
            if LEVELS[name] <= threshold then
                io.stderr:write(format(...), '\n')
            end
        end
    end
    return logger
end

local log = new_logger()

log.new = new_logger

---@param level integer|string From 0 to 7, or a name such as 'debug'.
function log.level(level)
    threshold = LEVELS[type(level) == 'string' and level:lower()]
        or check.count('log.level', 'level', level, LEVELS.fatal, LEVELS.debug)
end

log.cfg = setmetatable({}, {
    __index = function(_, key) return key == 'level' and threshold or nil end,
    __call = function(_, options)
        log.level(check.options('log.cfg', options, {level = true}).level or threshold)
    end,
})

return log
