-- Works on four jobs at a time. Start any number of these, on any machines, and kill any of them.
-- On Ctrl-C or SIGTERM it finishes the jobs that it has taken.
--
--     lua worker.lua redis://HOST:PORT NAME [SECONDS_PER_JOB [LEASE_SECONDS]]
package.path = (arg[0]:match('^.*/') or '') .. '?.lua;' .. package.path
local fiber = require('fiber')
local Queue = require('queue')

local CONCURRENCY, PATIENCE = 4, 0.2

local url, name = arg[1], arg[2]
local job_time, lease = tonumber(arg[3] or 1), tonumber(arg[4] or 5)
if not (name and job_time and lease) then
    io.stderr:write('usage: worker.lua redis://HOST:PORT NAME [SECONDS_PER_JOB [LEASE_SECONDS]]\n')
    os.exit(2)
end

local is_stopping = false

local function square(payload)
    fiber.sleep(job_time)
    return tonumber(payload) * tonumber(payload)
end

local function work(scope)
    local queue = Queue.connect(url, name)
    while not is_stopping do
        local id, payload = queue:take(lease, PATIENCE)
        if id then
            print(name .. ' took ' .. payload)
            local job = scope:spawn(square, payload)
            while not job:await(lease / 3) do
                queue:renew(id)
            end
            queue:finish(id, (select(2, job:await())))
        end
    end
end

io.stdout:setvbuf('line')
fiber.run(fiber.scope, function(scope)
    local signals = assert(fiber.signal('INT', 'TERM'))
    for _ = 1, CONCURRENCY do
        scope:spawn(work, scope)
    end
    signals:get()
    signals:close()
    is_stopping = true
end)
