local helpers = require('spec.support.helpers')
local native = require('spec.support.native')
local process = require('spec.support.process')

local SCRIPT = [[
    local fiber = require('fiber')
    local ch = fiber.channel()
    local function wait() ch:get() end
    fiber.configure({stack_size = 128 * 1024})
    fiber.create(host.call, wait):name('under C')
    fiber.create(fiber.resumable.wrap(function() host.call(wait) end))
    fiber.create(function()
        fiber.new(print):name('queued')
        host.stop_here()
    end)
]]

local COMMANDS = "-ex 'info fibers' -ex 'fiber-bt all' -ex 'fiber-bt 999' -ex 'fiber-bt x'"

local function gdb(arguments)
    return process.shell('gdb -nx -batch -iex "set debuginfod enabled off" -x gdb/fibers.py '
        .. arguments)
end

local function check(result)
    local text = result.stdout
    local function section(id)
        return assert((text .. 'Fiber '):match('\nFiber ' .. id .. ' of (.-)Fiber '), text)
    end
    assert.matches('\n +1 +102 +under C +yes +0x%x+ +waits in channel:get\n', text)
    assert.matches('\n%* 1 +104 +lua +yes +0x%x+ +running\n', text)
    assert.matches('\n +1 +105 +queued +none +0x%x+ +not started\n', text)
    assert.matches('lua_pcall', section(101))
    assert.matches('host_call .*run_fibers .*fiber_context_bottom', section(102))
    assert.matches('host_call .*resumable.*side_stack_enter .*fiber_context_bottom', section(103))
    assert.matches('host_stop_here .*fiber_context_bottom', section(104))
    helpers.assert_contains(section(105), 'It holds no C stack.')
    assert.is_nil(text:find('Backtrace stopped'), text)
    assert.matches('no such fiber.*Usage: fiber%-bt', result.stderr)
end

describe('the gdb script #native #debian #unsanitized #on_demand', function()
    it('lists fibers and shows their C stacks, live and in a core file', function()
        local script = process.temporary_file(native.require('host') .. SCRIPT)
        local core = os.tmpname()
        finally(function()
            os.remove(script)
            os.remove(core)
        end)
        check(gdb(("-ex 'set breakpoint pending on' -ex 'break host_stop_here' -ex run "
            .. "-ex 'gcore %s' %s --args %s %s"):format(core, COMMANDS, process.interpreter,
            script)))
        check(gdb(('%s "$(command -v %s)" %s'):format(COMMANDS, process.interpreter, core)))
    end)
end)
