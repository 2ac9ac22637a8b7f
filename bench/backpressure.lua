-- usage: backpressure.lua LABEL fibers|threads    prints one row of bench/backpressure
local fiber = require('fiber')

local FEW, MANY, MOST_GROWTH = 1e6, 1e7, 1.25

local function peak()
    local file = assert(io.open('/proc/self/status'))
    local kib = file:read('*a'):match('VmHWM:%s*(%d+)')
    file:close()
    return kib / 1024
end

fiber.main(function(scope)
    local taken, early = 0, nil
    local items = scope:source(function()
        taken = taken + 1
        return taken <= MANY and 'item ' .. taken or nil
    end)
    local executor = arg[2] == 'threads' and fiber.executor.threads({size = 2}) or nil
    local results = scope:map(items, function(item) return item:upper() end,
        {workers = 8, executor = executor})
    local last
    for count, result in results:each() do
        if count % 1000 == 0 then
            fiber.sleep(0.001)
        end
        early, last = count == FEW and peak() or early, result
    end
    assert(last == ('ITEM %d'):format(MANY))
    print(('%-8s %-8s %10.1f %11.1f %6.2f'):format(arg[1], arg[2], early, peak(), peak() / early))
    assert(peak() <= MOST_GROWTH * early, 'memory is not flat')
end)
