-- The two options of Tarantool's `compat` module that concern fibers.
local check = require('fiber.base.check')
local errors = require('fiber.base.errors')
local settings = require('fiber.base.settings')
local slice = require('fiber.diagnose.slice')

local chosen = {fiber_channel_close_mode = 'default', fiber_slice_default = 'default'}

local function check_name(name)
    if not chosen[name] then
        errors.misuse('compat: Invalid option %s; the options are fiber_channel_close_mode and '
            .. 'fiber_slice_default', check.describe(name))
    end
end

local function read_mode(name, value)
    check_name(name)
    local mode = type(value) == 'string' and value:lower() or ''
    if mode ~= 'old' and mode ~= 'new' and mode ~= 'default' then
        check.fail('compat', name, "'new', 'old' or 'default'", value)
    end
    return mode
end

local function set(_, name, value)
    local mode = read_mode(name, value)
    if name == 'fiber_slice_default' then
        slice.set_maximum(mode == 'old' and slice.UNLIMITED or slice.STANDARD)
    else
        settings.configure({channel_close_mode = mode --[[@as any]]})
    end
    chosen[name] = mode
end

local function current(name)
    local in_force = settings.current.channel_close_mode
    -- fiber.configure sets this one too.
    if name == 'fiber_channel_close_mode' and (in_force == 'old') ~= (chosen[name] == 'old') then
        return in_force
    end
    return chosen[name]
end

local function get(_, name)
    check_name(name)
    return {
        current = current(name),
        default = 'new',
        is_new = function() return current(name) ~= 'old' end,
        is_old = function() return current(name) == 'old' end,
    }
end

local function set_all(self, options)
    check.type('compat', 'options', options, 'table')
    for name, value in pairs(options) do
        read_mode(name, value)
    end
    for name, value in pairs(options) do
        set(self, name, value)
    end
end

return setmetatable({}, {__index = get, __newindex = set, __call = set_all})
