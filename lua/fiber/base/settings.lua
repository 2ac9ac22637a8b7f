-- fiber.configure
local check = require('fiber.base.check')
local core = require('fiber.core')
local errors = require('fiber.base.errors')
local modules = require('fiber.base.modules')
local report = require('fiber.base.report')
local signal = require('fiber.base.signal')

local CALL = 'fiber.configure'
local SMALLEST_STACK, LARGEST_STACK = 64 * 1024, 256 * 1024 * 1024

---@alias fiber.ErrorHandler fun(err: any, f: fiber.Fiber, traceback: string?)

---@class fiber.Settings
---@field stack_size? integer Bytes of C stack for each fiber that is made from now on.
---@field stacks? 'on_demand'|'always' Whether those fibers hold a C stack only when they need one.
---@field max_fibers? number The most that may live at once, the main fiber aside.
---@field channel_close_mode? 'new'|'old'|'default' With 'old', close() discards the buffer.
---@field clock? 'real'|'manual' A manual one moves only by fiber.advance.
---@field on_error? fiber.ErrorHandler|false Gets the errors that nobody caught; false resets it.
---@field fail_fast? boolean Whether such an error ends the script.
---@field stall_warning? number|false Seconds of one turn after which its fiber is named on stderr.
---@field dump_signal? string|false The name of a signal that prints a dump.

local settings = {}

---@param err any
---@param f fiber.Fiber
---@param traceback string?
---@return string
local function describe_failure(err, f, traceback)
    local text = errors.explain(err)
    -- A script whose reader has left ends quietly, though its writers will have failed.
    local is_output_closed = core.script.is_output_closed
    if is_output_closed and is_output_closed() and text:find('Broken pipe') then
        return ''
    end
    return ('%s failed: %s\n%s'):format(report.label(f), text,
        traceback and traceback .. '\n' or '')
end

---The default `on_error`, which makes the exit status 1.
---@type fiber.ErrorHandler
function settings.report_error(err, f, traceback)
    core.report_loss(describe_failure(err, f, traceback))
end

---The same, but it leaves the exit status alone.
---@type fiber.ErrorHandler
function settings.print_error(err, f, traceback)
    core.write_error(describe_failure(err, f, traceback))
end

local default_stack_size, is_on_demand = core.settings.defaults()

---@type fiber.Settings
settings.current = {
    stack_size = default_stack_size,
    stacks = is_on_demand and 'on_demand' or 'always',
    max_fibers = math.huge,
    channel_close_mode = 'new',
    clock = 'real',
    on_error = settings.report_error,
    fail_fast = false,
    stall_warning = false,
    dump_signal = false,
}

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

function readers.clock(value)
    local modes = {real = 'real', manual = 'manual'}
    local mode = modes[type(value) == 'string' and value:lower()]
        or check.fail(CALL, 'clock', "'real' or 'manual'", value)
    -- Raises in a test, before any setting has changed.
    if mode ~= settings.current.clock then
        core.host.set_manual_clock(mode ~= 'manual')
    end
    return mode
end

function readers.on_error(value)
    if value == false then
        return settings.report_error
    end
    check.type(CALL, 'on_error', value, 'function')
    return value
end

function readers.fail_fast(value)
    check.type(CALL, 'fail_fast', value, 'boolean')
    return value
end

function readers.stall_warning(value)
    local seconds = check.to_number(value)
    if value ~= false and not (seconds and seconds > 0) then
        check.fail(CALL, 'stall_warning', 'a number of seconds above 0, or false', value)
    end
    return seconds or false
end

function readers.dump_signal(value)
    if value == false then
        return false
    end
    local _, name = signal.look_up(CALL, value)
    if not signal.can_watch(name) or name == 'SIGURG' or name == 'SIGINT' then
        errors.misuse('%s: %s cannot be the dump_signal', CALL, name)
    end
    -- The dump may be wanted when no file can be opened.
    modules.load_all()
    return name
end

local function apply_watchdog(wanted)
    core.diagnose.set_watchdog(wanted.stall_warning,
        core.io.signal_numbers[wanted.dump_signal] or 0)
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
    apply_watchdog(new)
    local ok, result = pcall(core.settings.apply, new.stack_size, new.max_fibers,
        new.channel_close_mode == 'old', new.stacks == 'on_demand')
    if not ok then
        apply_watchdog(settings.current)
        core.raise(result)
    end
    if new.clock ~= settings.current.clock then
        core.host.set_manual_clock(new.clock == 'manual')
    end
    new.stack_size = result
    signal.dump_signal = new.dump_signal
    copy_into(settings.current, new)
    return new
end

return settings
