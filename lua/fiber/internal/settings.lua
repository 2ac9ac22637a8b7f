-- fiber.configure
local check = require('fiber.internal.check')
local core = require('fiber.core')
local errors = require('fiber.internal.errors')
local shared = require('fiber.internal.shared')

local CALL = 'fiber.configure'
local SMALLEST_STACK, LARGEST_STACK = 64 * 1024, 256 * 1024 * 1024

---@alias fiber.ErrorHandler fun(err: any, f: fiber.Fiber, traceback: string?)

---@class fiber.Settings
---@field stack_size? integer Bytes of C stack for each fiber that is made from now on.
---@field stacks? 'on_demand'|'always' Whether those fibers hold a C stack only when they need one.
---@field max_fibers? number The most that may live at once, the main fiber aside.
---@field channel_close_mode? 'new'|'old'|'default' With 'old', close() discards the buffer.
---@field on_error? fiber.ErrorHandler|false Gets the errors that nobody caught; false resets it.

local settings = {}

---The default `on_error`.
---@param err any
---@param f fiber.Fiber
---@param traceback string?
function settings.print_error(err, f, traceback)
    local is_named, name = pcall(f.name, f)
    core.write_error(("fiber %d '%s' failed: %s\n%s"):format(f:id(), is_named and name or 'lua',
        errors.explain(err), traceback and traceback .. '\n' or ''))
end

local default_stack_size, is_on_demand = core.default_settings()

---@type fiber.Settings
settings.current = shared('settings', {
    stack_size = default_stack_size,
    stacks = is_on_demand and 'on_demand' or 'always',
    max_fibers = math.huge,
    channel_close_mode = 'new',
    on_error = settings.print_error,
})

local readers = {}

function readers.stack_size(value)
    return check.count(CALL, 'stack_size', value, SMALLEST_STACK, LARGEST_STACK)
end

function readers.stacks(value)
    local modes = {on_demand = 'on_demand', always = 'always'}
    return modes[type(value) == 'string' and value:lower()]
        or check.fail(CALL, 'stacks', "'on_demand' or 'always'", value)
end

function readers.max_fibers(value)
    return check.count(CALL, 'max_fibers', value, 1)
end

function readers.channel_close_mode(value)
    local modes = {old = 'old', new = 'new', default = 'new'}
    return modes[type(value) == 'string' and value:lower()]
        or check.fail(CALL, 'channel_close_mode', "'new', 'old' or 'default'", value)
end

function readers.on_error(value)
    if value == false then
        return settings.print_error
    end
    check.type(CALL, 'on_error', value, 'function')
    return value
end

local function copy_into(target, source)
    for key, value in pairs(source) do
        target[key] = value
    end
    return target
end

---Changes the given settings, or none if one is bad, and returns a copy of all.
---@param changes? fiber.Settings
---@return fiber.Settings
function settings.configure(changes)
    local new = copy_into({}, settings.current)
    for key, value in pairs(check.options(CALL, changes, readers)) do
        new[key] = readers[key](value)
    end
    new.stack_size = core.apply_settings(new.stack_size, new.max_fibers,
        new.channel_close_mode == 'old', new.stacks == 'on_demand')
    copy_into(settings.current, new)
    return new
end

return settings
