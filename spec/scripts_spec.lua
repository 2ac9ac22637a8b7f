-- Whole scripts: conformance/ shows Tarantool's behaviour, and cases/ the hazards of ours.
-- Each must exit 0 and print its .out file or, where it has none, "ok".
local lfs = require('lfs')
local process = require('spec.support.process')

local function scripts_in(directory)
    local paths = {}
    for name in lfs.dir(directory) do
        paths[#paths + 1] = name:match('%.lua$') and directory .. '/' .. name or nil
    end
    table.sort(paths)
    assert(#paths > 0)
    return paths
end

for _, group in ipairs({'conformance', 'cases'}) do
    describe(group, function()
        for _, path in ipairs(scripts_in('spec/scripts/' .. group)) do
            local tag = path:find('order_sleep_deadlines', 1, true) and ' #real_time' or ''
            it(path:match('([^/]+)%.lua$') .. tag, function()
                local out = path:gsub('lua$', 'out')
                local needs_names = process.read_file(path):find("require('compat')", 1, true)
                    or process.read_file(path):find('\n%-%- under fiber.tarantool')
                local flags = needs_names and '-l fiber.tarantool'
                local expected = lfs.attributes(out) and process.read_file(out) or 'ok\n'
                local result = process.run_file(path, {flags = flags})
                assert.equal(0, result.status, result.stderr)
                assert.equal(expected, result.stdout)
            end)
        end
    end)
end
