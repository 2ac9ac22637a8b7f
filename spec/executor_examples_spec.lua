-- The published experiments, at a fraction of their length. Their timings are not judged.
local process = require('spec.support.process')

local function run(name, scale)
    return process.run_file('examples/' .. name .. '.lua', {args = scale})
end

-- The first and the last column of each row.
local function read_rows(result)
    assert.same({0, ''}, {result.status, result.stderr})
    local rows = {}
    for name, published in result.stdout:gmatch('\n *([^\n]-) +%d+ ms +(%d+) ms') do
        rows[#rows + 1] = {name, tonumber(published)}
    end
    return rows
end

describe('the example', function()
    it('pool_sizes prints three sizes beside the published times', function()
        assert.same({{'4', 50}, {'40', 6}, {'100', 2}}, read_rows(run('pool_sizes', '0.02')))
    end)

    it('separate_pools prints both layouts beside the published latencies', function()
        assert.same({{'one pool of 8', 8}, {'two pools of 4', 2}},
            read_rows(run('separate_pools', '0.02')))
    end)

    it('of either name refuses a bad scale', function()
        for _, name in ipairs({'pool_sizes', 'separate_pools'}) do
            local result = run(name, 'fast')
            assert.equal(2, result.status)
            assert.matches('^usage:', result.stderr)
        end
    end)
end)
