-- How long do 100 blocking tasks of 100 ms take on a warm pool of 4, 40 and 100 threads?
-- usage: pool_sizes.lua [SCALE]    SCALE multiplies all durations; 1 by default. Needs LuaSocket.
local fiber = require('fiber')

local scale = tonumber(arg[1] or 1)
if not (scale and scale > 0 and scale <= 100) then
    io.stderr:write('usage: pool_sizes.lua [SCALE], where SCALE is above 0 and at most 100\n')
    os.exit(2)
end

local TASKS, DURATION = 100, 0.1 * scale

-- LuaSocket's sleep holds its whole thread, as a database driver or a slow disk would.
local function block_on(pool, count)
    local durations = {}
    for i = 1, count do
        durations[i] = DURATION
    end
    pool:map(durations, 'socket.sleep')
end

print(('%d blocking tasks of %g ms'):format(TASKS, DURATION * 1000))
print('threads   measured   published' .. (scale == 1 and '' or ', scaled'))
for _, case in ipairs({{4, 2505}, {40, 304}, {100, 113}}) do
    local size, published = case[1], case[2]
    local pool = fiber.executor.threads({size = size, init = function() require('socket') end})
    -- The first round starts the threads, and the second sees them all through `init`.
    block_on(pool, size)
    block_on(pool, size)
    local start = fiber.now()
    block_on(pool, TASKS)
    local elapsed = fiber.now() - start
    print(('%7d %7.0f ms %8.0f ms'):format(size, elapsed * 1000, published * scale))
    pool:close()
end
