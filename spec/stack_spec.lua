local helpers = require('spec.support.helpers')
local native = require('spec.support.native')
local process = require('spec.support.process')

local SEGMENTATION_FAULT = 128 + 11

describe('stacks #native', function()
    for kernel, set_up in pairs({new = '', old = 'faults.act_old_kernel() '}) do
        local function run(source)
            local preload = kernel == 'old' and native.preload('faults') or ''
            return process.run(
                native.require('faults') .. native.require('host') .. set_up .. source,
                {prefix = 'ulimit -c 0; ' .. preload})
        end

        -- The neighbours are mapped, so only a guard can stop the overflow.
        local function use_stack(kibibytes)
            return run(([[
                fiber.configure({stack_size = 256 * 1024})
                -- The first 512 stacks have the old kind of guard on any kernel.
                fiber.configure({stacks = 'always'})
                for _ = 1, 523 do fiber.create(fiber.sleep, 1000) end
                fiber.create(host.use_stack, %d * 1024)
                io.write('survived')
                os.exit(0)
            ]]):format(kibibytes))
        end

        it(('with the %s kind of guard, can be used to their size'):format(kernel), function()
            assert.equal('survived', use_stack(160).stdout)
        end)

        it(('with the %s kind of guard, overflow into it #crashes'):format(kernel), function()
            local result = use_stack(400)
            assert.same({SEGMENTATION_FAULT, ''}, {result.status, result.stdout})
        end)
    end

    it('on an old kernel, name the setting once mappings run out', function()
        local text = process.output(native.require('faults') .. [[
            faults.act_old_kernel()
            faults.arm('mprotect', 50, 1e9)
            fiber.configure({stacks = 'always'})
            local ch, count, ok, err = fiber.channel(), -1
            repeat
                ok, err = pcall(fiber.create, ch.get, ch)
                count = count + 1
            until not ok
            print(count, err.type, err)
            ch:put(true)
            fiber.yield()
            fiber.create(print, 'goes on')
        ]], {prefix = native.preload('faults')})
        assert.matches('^50\tOutOfMemory\t.*vm.max_map_count.*\ngoes on\n$', text)
    end)

    it('are unmapped after a burst, in time', function()
        helpers.assert_contains(process.output([[
            local function mapped()
                return tonumber(io.open('/proc/self/status'):read('*a'):match('VmSize:%s*(%d+)'))
            end
            fiber.configure({stacks = 'always'})
            local ch, before = fiber.channel(), mapped()
            for _ = 1, 5000 do fiber.create(ch.get, ch) end
            local peak = mapped()
            ch:close()
            fiber.run()
            repeat fiber.sleep(0.1) until (mapped() - before) / (peak - before) < 0.2
            print(true)
        ]]), 'true')
    end)
end)
