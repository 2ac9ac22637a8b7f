-- usage: INTERPRETER unrelated.lua NAME_OF_VM
local fiber = require('fiber')

local function cost(operation)
    local best = math.huge
    for _ = 1, 5 do
        local start = os.clock()
        for _ = 1, 200 do operation() end
        best = math.min(best, os.clock() - start)
    end
    return best
end

-- `burden` returns the function that lifts it.
local function compare(name, operation, burden)
    local alone = cost(operation)
    local lift = burden()
    print(('%-8s %-62s %5.1f'):format(arg[1], name, cost(operation) / alone))
    lift()
    fiber.run()
    collectgarbage()
end

local function large_module()
    package.loaded.large = {}
    for i = 1, 20000 do package.loaded.large['key' .. i] = i end
    return function() package.loaded.large = nil end
end

compare('a caught error, beside a module of 20,000 fields',
    function() pcall(fiber.shield, error, 'x') end, large_module)

compare('a loop over a resumable, left early, beside that module', function()
    local iterator, _, _, resumable = fiber.resumable.wrap(fiber.resumable.suspend)
    iterator()
    resumable:close()
end, large_module)

compare('fiber.run, beside a suspended resumable and 300,000 tables',
    function() fiber.run(fiber.new, os.time) end, function()
        local heap, resumable = {}, fiber.resumable.new(fiber.resumable.suspend)
        for i = 1, 300000 do heap[i] = {} end
        resumable:start(heap)
        return function() resumable:close() end
    end)

fiber.top_enable()
compare('a yield with top enabled, beside 10,000 parked fibers', fiber.yield, function()
    local gate = fiber.channel()
    for _ = 1, 10000 do fiber.create(gate.get, gate) end
    return function() gate:close() end
end)
