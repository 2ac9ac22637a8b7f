-- A JSON API that keeps counters in Redis, with a worker on each core.
--
--     GET  /counters/NAME                 {"name":"apples","count":5}
--     POST /counters/NAME  {"add": 2}     {"name":"apples","count":7}
--     GET  /feed                          a WebSocket with each change
--
-- SIGTERM or Ctrl-C stops it, and every request that it has read is still answered.
package.path = (arg[0]:match('.*/') or './') .. '?.lua;' .. package.path
local fiber = require('fiber')

fiber.main(function(scope, stop)
    local config = {
        redis_url = arg[1], port = tonumber(arg[2] or 8080), timeout = tonumber(arg[3] or 1),
    }
    if not (config.redis_url and config.port and config.timeout) then
        io.stderr:write('usage: main.lua REDIS_URL [PORT [TIMEOUT_SECONDS]]\n')
        return 2
    end
    local threads = fiber.executor.threads()
    local listening, stop_workers = fiber.shared_channel(), fiber.shared_channel()
    -- A worker that fails ends the scope, and with it the other workers.
    for _ = 1, threads:stats().size do
        scope:submit(threads, 'worker.run', config, listening, stop_workers)
        -- If the system has picked the port, the other workers take that same one.
        config.port = listening:get()
    end
    fiber.io.stdout:write(('listening on port %d\n'):format(config.port))
    stop:get()
    stop_workers:close()
    return 0
end)
