-- Gives the C module the parts of the runtime that are written in Lua.
local core = require('fiber.core')
local failures = require('fiber.base.failures')
local report = require('fiber.base.report')
local shutdown = require('fiber.base.shutdown')
local vm = require('fiber.base.vm')

local methods = core.fiber_methods
for name in ('id status name wakeup cancel testcancel join set_joinable set_daemon abandon'):gmatch(
    '%S+') do
    methods[name] = core[name]
end

local callbacks = core.callbacks
callbacks.report_failure = failures.report
callbacks.keep_unjoined = failures.keep_unjoined
callbacks.report_abandoned = shutdown.note_abandoned
callbacks.replay = require('fiber.base.replay')
callbacks.shut_down = shutdown.run
callbacks.before_close = failures.report_unseen
function callbacks.describe_deadlock(wait)
    return report.describe_deadlock(wait, failures.list_unseen())
end

if rawget(_G, 'require') == require then
    rawset(_G, 'require', (require('fiber.base.require')))
end

-- Drivers that were compiled against the module.h of 0.2 ask for its Lua half by this name.
package.preload['fiber.internal.tarantool.module'] = function()
    return require('fiber.' .. 'tarantool.module')
end

if vm.is_compiling() then
    require('fiber.base.compiled_channel')
end
