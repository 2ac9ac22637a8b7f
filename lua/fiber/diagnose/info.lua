-- Tarantool's statistics: info, csw and top.
local check = require('fiber.base.check')
local core = require('fiber.core')
local errors = require('fiber.base.errors')
local report = require('fiber.base.report')
local slice = require('fiber.diagnose.slice')

local info = {}

---@class fiber.InfoOptions
---@field backtrace? boolean False leaves backtraces out.
---@field bt? boolean The same.

---@class fiber.Info
---@field name string
---@field fid integer
---@field csw integer How often it has given up control.
---@field time number CPU seconds, counted only while top is enabled.
---@field memory {total: integer, used: integer} Bytes of C stack.
---@field waits_for? string The call that it waits in.
---@field waited? number Seconds in that wait.
---@field max_slice? fiber.Slice
---@field backtrace? {L: string?, C: string?}[]

---@class fiber.CpuUsage
---@field instant number Percent of the last iteration of the loop.
---@field average number A moving average of that.
---@field time number CPU seconds.

-- A fiber that has finished but is not joined has given its stack and its counters back.
local FINISHED = {switches = 0, stack_size = 0, stack_used = 0}

local function wants_backtrace(options)
    if options == nil then
        return true
    end
    check.type('fiber.info', 'options', options, 'table')
    return options.backtrace ~= false and options.bt ~= false
end

local function backtrace_of(f)
    local backtrace = {}
    for i, frame in ipairs(report.list_frames(f)) do
        backtrace[i] = {[frame.line and 'L' or 'C'] = report.describe_frame(frame)}
    end
    return backtrace
end

---@param f fiber.Fiber
---@param options? fiber.InfoOptions
---@return fiber.Info
function info.of_fiber(f, options)
    local facts = core.inspection.facts(f)
    local known = facts or FINISHED
    return {
        name = f:name(),
        fid = f:id(),
        csw = known.switches,
        time = facts and core.diagnose.cpu_usage(f:id()) or 0,
        memory = {total = known.stack_size, used = known.stack_used},
        waits_for = known.waits_for,
        waited = known.waited,
        max_slice = slice.describe_maximum(f),
        backtrace = wants_backtrace(options) and backtrace_of(f) or nil,
    }
end

---Describes every fiber that is not gone, by id.
---@param options? fiber.InfoOptions
---@return table<integer, fiber.Info>
function info.of_all(options)
    local entries = {}
    for _, f in ipairs(core.inspection.fibers()) do
        entries[f:id()] = info.of_fiber(f, options)
    end
    return setmetatable(entries, {__serialize = 'mapping'})
end

---@param f fiber.Fiber
---@return integer
function info.count_switches(f)
    return (core.inspection.facts(f) or FINISHED).switches
end

---@param f fiber.Fiber
---@return {id: integer, name: string?, status: string}
function info.serialize(f)
    local id = core.id(f)
    return {id = id, name = core.find(id) and f:name(), status = f:status()}
end

local POLLING_ID = 1

local function cpu_usage(id)
    local time, instant, average = core.diagnose.cpu_usage(id)
    return {instant = instant, average = average, time = time}
end

---CPU usage by fiber, under 'id/name'. Needs fiber.top_enable().
---@return {cpu_misses: integer, cpu: table<string, fiber.CpuUsage>}
function info.top()
    if not select(4, core.diagnose.cpu_usage(POLLING_ID)) then
        errors.misuse('fiber.top() is disabled. Enable it with fiber.top_enable() first')
    end
    local cpu = {[POLLING_ID .. '/sched'] = cpu_usage(POLLING_ID)}
    for _, f in ipairs(core.inspection.fibers()) do
        cpu[('%d/%s'):format(f:id(), f:name())] = core.inspection.facts(f) and cpu_usage(f:id())
    end
    return {cpu_misses = 0, cpu = cpu}
end

return info
