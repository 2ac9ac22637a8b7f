-- Gives the C module the parts of the runtime that are written in Lua.
local core = require('fiber.core')
local dump = require('fiber.internal.dump')
local failures = require('fiber.internal.failures')
local info = require('fiber.internal.info')
local report = require('fiber.internal.report')
local shutdown = require('fiber.internal.shutdown')
local slice = require('fiber.internal.slice')
local vm = require('fiber.internal.vm')

local methods = core.fiber_methods
for name in ('id status name wakeup cancel testcancel join set_joinable set_daemon'):gmatch(
    '%S+') do
    methods[name] = core[name]
end
methods.info = info.of_fiber
methods.csw = info.count_switches
methods.set_max_slice = slice.set_maximum
methods.__serialize = info.serialize
getmetatable(core.self()).__serialize = info.serialize

local callbacks = core.callbacks
callbacks.report_failure = failures.report
callbacks.hold_unjoined = failures.hold_unjoined
callbacks.report_abandoned = shutdown.note_abandoned
callbacks.describe_deadlock = report.describe_deadlock
callbacks.print_dump = dump.print
callbacks.replay = require('fiber.internal.replay')
callbacks.shut_down = shutdown.run
callbacks.before_close = failures.report_unseen

if rawget(_G, 'require') == require and not core.shared.require then
    core.shared.require = require('fiber.internal.require')
    rawset(_G, 'require', core.shared.require)
end

if vm.is_compiling() then
    require('fiber.internal.compiled_channel')
end
