local native = require('spec.support.native')
local process = require('spec.support.process')

-- The interpreter's own compiler does not survive every failed allocation.
local function run(source)
    local result = process.run('if jit then jit.off() end ' .. native.require('faults') .. source
        -- Fibers that die of it are reported, which is no failure here.
        .. ' os.exit(0, true)', {prefix = native.preload('faults')})
    assert.same({0, 'ok\n'}, {result.status, result.stdout}, result.stderr)
end

describe('when each allocation fails in turn #native', function()
    for _, case in ipairs({
        {'channels', 'lua'}, {'failures', 'lua'}, {'composing', 'lua'}, {'futures', 'lua'},
        {'resumables', 'lua'},
        {'stacks', 'malloc'}, {'stacks', 'mmap'},
    }) do
        it(('in %s, by %s, nothing is lost or leaked'):format(case[1], case[2]), function()
            run(("dofile('spec/support/starve.lua')(faults, %q, %q)"):format(case[1], case[2]))
        end)
    end

    it('while the module opens, it can be opened again', function()
        run(native.require('host') .. ([[
            local OPEN = %q .. [=[
                local open = package.loadlib(package.searchpath('fiber.core', package.cpath),
                    'luaopen_fiber_core')
                faults.arm('lua', %%d, 1e9)
                pcall(open)
                local has_fired = faults.disarm()
                local core = open()
                local ch = core.channel()
                core.new(ch.put, ch, tostring(has_fired))
                local answer = ch:get()
                core.yield()
                return answer
            ]=]
            local successes = 0
            repeat
                local state = host.open()
                local has_fired = host.run(state, OPEN:format(successes))
                host.close(state)
                successes = successes + 1
            until has_fired == 'false'
            print(successes > 10 and 'ok')
        ]]):format(native.require('faults')))
    end)
end)
