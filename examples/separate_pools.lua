-- Heavy tasks delay light ones that share their pool. With a pool for each kind, they do not.
-- usage: separate_pools.lua [SCALE]    SCALE multiplies all durations; 1 by default, which takes
-- half a minute. Needs LuaSocket.
local fiber = require('fiber')

local scale = tonumber(arg[1] or 1)
if not (scale and scale > 0 and scale <= 100) then
    io.stderr:write('usage: separate_pools.lua [SCALE], where SCALE is above 0 and at most 100\n')
    os.exit(2)
end

local INTERVAL, LIGHT, HEAVY = 0.1 * scale, 0.1 * scale, 5 * scale

-- The mean seconds from submitting a light task to having its result.
local function measure(light_pool, heavy_pool)
    local total, count, start = 0, 0, fiber.now()

    local function run_light()
        local submitted = fiber.now()
        assert(light_pool:submit('socket.sleep', LIGHT):await())
        total, count = total + fiber.now() - submitted, count + 1
    end

    local function run_heavy()
        assert(heavy_pool:submit('socket.sleep', HEAVY):await())
    end

    fiber.scope(function(scope)
        for number = 1, 100 do
            scope:spawn(number % 20 == 0 and run_heavy or run_light)
            for _ = 1, number == 50 and 5 or 0 do
                scope:spawn(run_heavy)
            end
            fiber.sleep(math.max(0, start + number * INTERVAL - fiber.now()))
        end
    end)
    light_pool:close()
    heavy_pool:close()
    return total / count
end

local function show(name, published, latency)
    print(('%-16s %6.0f ms %8.0f ms'):format(name, latency * 1000, published * scale))
end

local threads = fiber.executor.threads
print(('Mean latency of light tasks (%g ms) among heavy ones (%g ms)')
    :format(LIGHT * 1000, HEAVY * 1000))
print('                  measured   published' .. (scale == 1 and '' or ', scaled'))
local shared = threads({size = 8})
show('one pool of 8', 422, measure(shared, shared))
show('two pools of 4', 100, measure(threads({size = 4}), threads({size = 4})))
