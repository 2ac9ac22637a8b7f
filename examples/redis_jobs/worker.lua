-- Works on four jobs at a time. Start any number of these, on any machines, and kill any of them.
-- On Ctrl-C or SIGTERM it finishes the jobs that it has taken.
--
--     lua worker.lua redis://HOST:PORT NAME [SECONDS_PER_JOB [LEASE_SECONDS]]
package.path = (arg[0]:match('^.*/') or '') .. '?.lua;' .. package.path
local fiber = require('fiber')
local Queue = require('queue')

local WORKERS, PATIENCE = 4, 0.2

local url, name = arg[1], arg[2]
local job_time, lease = tonumber(arg[3] or 1), tonumber(arg[4] or 5)
if not (name and job_time and lease) then
    io.stderr:write('usage: worker.lua redis://HOST:PORT NAME [SECONDS_PER_JOB [LEASE_SECONDS]]\n')
    os.exit(2)
end

local queues = fiber.pool({
    size = WORKERS + 1,
    open = function() return Queue.connect(url, name) end,
})

local function renew_lease(id)
    while true do
        fiber.sleep(lease / 3)
        queues:with(Queue.renew, id)
    end
end

local function work(scope, job)
    scope:background(renew_lease, job.id)
    assert(fiber.io.stdout:write(name .. ' took ' .. job.payload .. '\n'))
    fiber.sleep(job_time)
    return tonumber(job.payload) * tonumber(job.payload)
end

fiber.main(function(scope, stop)
    local function next_job()
        local job
        while not (job or stop:is_closed()) do
            job = queues:with(Queue.take, lease, PATIENCE)
        end
        return job
    end
    -- A slow stage asks its iterator only when a worker is free, so no job waits out its lease.
    scope:each(next_job, function(job)
        queues:with(Queue.finish, job.id, fiber.scope(work, job))
    end, {workers = WORKERS})
end)
