-- Whether memory comes back. Prints resident MiB, page tables included.
local fiber = require('fiber')

local function resident()
    collectgarbage()
    collectgarbage()
    local file = assert(io.open('/proc/self/status'))
    local status = file:read('*a')
    file:close()
    return (status:match('VmRSS:%s*(%d+)') + status:match('VmPTE:%s*(%d+)')) / 1024
end

local function run_short_fibers(count)
    for _ = 1, count do
        fiber.create(math.abs, 1)
    end
    return resident()
end

fiber.run(function()
    print(('after 1 million short fibers %.1f, after 10 million %.1f')
        :format(run_short_fibers(1e6), run_short_fibers(9e6)))
    local gate, before = fiber.channel(), resident()
    for _ = 1, 1e5 do
        fiber.create(gate.get, gate)
    end
    local peak = resident()
    gate:close()
    -- Spares are freed once they have not been needed for a second.
    fiber.sleep(3)
    print(('before a burst of 100,000 fibers %.1f, at its peak %.1f, after it %.1f')
        :format(before, peak, resident()))
end)
