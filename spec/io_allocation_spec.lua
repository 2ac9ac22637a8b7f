local native = require('spec.support.native')
local process = require('spec.support.process')

describe('when each allocation of an I/O call fails in turn #native', function()
    for _, case in ipairs({
        {'reads', 'lua'}, {'serving', 'lua'}, {'opening', 'lua'}, {'children', 'lua'},
        {'opening', 'malloc'}, {'children', 'malloc'},
    }) do
        local name, source = case[1], case[2]
        it(('in %s, by %s, nothing is lost or leaked'):format(name, source), function()
            -- The interpreter's own compiler does not survive every failed allocation.
            local result = process.run('if jit then jit.off() end ' .. native.require('faults')
                .. ("dofile('spec/support/starve_io.lua')(faults, %q, %q)"):format(name, source)
                -- Fibers that die of it are reported, which is no failure here.
                .. ' os.exit(0, true)',
                {prefix = native.preload('faults')})
            assert.same({0, 'ok\n'}, {result.status, result.stdout}, result.stderr)
        end)
    end
end)
