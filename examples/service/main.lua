-- A TLS service that keeps counters in Redis, with a worker on each core.
--
-- A request is a line with a counter's name, and the reply is the request's id and the new count:
--
--     > apples
--     < 2.17 ok 5
--
-- SIGTERM or Ctrl-C stops it, and every request that it has read is still answered.
local USAGE = 'usage: main.lua CERT KEY REDIS_URL [PORT [DEADLINE_SECONDS]]\n'

package.path = (arg[0]:match('.*/') or './') .. '?.lua;' .. package.path
local fiber = require('fiber')

local config = {
    cert = arg[1], key = arg[2], redis_url = arg[3],
    port = tonumber(arg[4] or 8443), deadline = tonumber(arg[5] or 1),
}
if not (config.redis_url and config.port and config.deadline and config.deadline > 0) then
    io.stderr:write(USAGE)
    os.exit(2)
end

local signals = fiber.signal('SIGTERM', 'SIGINT')
local threads = fiber.executor.threads()
local listening, stop = fiber.shared_channel(), fiber.shared_channel()

-- A worker that fails ends the scope, and with it the other workers.
local ok, err = pcall(fiber.scope, function(scope)
    local count = threads:stats().size
    for number = 1, count do
        scope:submit(threads, 'worker.run', number, config, listening, stop)
        -- If the system has picked the port, the other workers take that same one.
        config.port = listening:get()
    end
    fiber.io.stdout:write(('listening on port %d with %d workers\n'):format(config.port, count))
    signals:get()
    stop:close()
end)
if not ok then
    io.stderr:write(tostring(err), '\n')
    os.exit(1)
end
