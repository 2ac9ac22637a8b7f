-- A pool of workers, each of which selects on the jobs and on a stop channel.
local fiber = require('fiber')

local WORKERS, JOBS = 3, 9

local jobs, results, stop = fiber.channel(), fiber.channel(JOBS), fiber.channel()

local function work(name)
    -- With priority, a stop wins over a job that is ready too.
    local cases = {{get = stop}, {get = jobs}, priority = true}
    while true do
        local index, _, job = fiber.select(cases)
        if index == 1 then
            print(name .. ' stopped')
            return
        end
        fiber.sleep(0.001)
        results:put(job * job)
    end
end

-- The scope ends when all workers have, and raises if one of them does.
fiber.scope(function(scope)
    for number = 1, WORKERS do
        scope:spawn(work, 'worker ' .. number)
    end
    for job = 1, JOBS do
        jobs:put(job)
    end
    local sum = 0
    for _ = 1, JOBS do
        sum = sum + results:get()
    end
    print(('the squares of 1 to %d add up to %d'):format(JOBS, sum))
    -- A close reaches every worker, where a message would reach one.
    stop:close()
end)
print('the pool has ended')
