-- A job queue on a Redis stream and a consumer group. It needs Redis 6.2 or later.
--
-- A job that a worker takes stays pending in Redis until its result is stored. The worker renews
-- its lease meanwhile. If it dies the lease runs out, and another worker takes the job over. So a
-- job is never lost, but may run twice.
require('fiber.luasocket').install()

-- Debian installs lua-redis for Lua 5.3 and older. The same file works on 5.4.
package.path = package.path .. ';/usr/share/lua/5.3/?.lua'
local redis = require('redis')

for _, name in ipairs({'xack', 'xadd', 'xautoclaim', 'xclaim', 'xgroup', 'xreadgroup'}) do
    redis.commands[name] = redis.command(name)
end

local STREAM, GROUP, RESULTS = 'jobs', 'workers', 'jobs:results'

local Queue = {}
Queue.__index = Queue

local function milliseconds(seconds)
    return math.ceil(seconds * 1000)
end

-- One connection, and so for one fiber at a time.
function Queue.connect(url, consumer)
    local client = redis.connect(url)
    local ok, err = pcall(client.xgroup, client, 'CREATE', STREAM, GROUP, 0, 'MKSTREAM')
    if not ok and not tostring(err):find('BUSYGROUP') then
        error(err, 0)
    end
    return setmetatable({client = client, consumer = consumer}, Queue)
end

function Queue:close()
    self.client.network.socket:close()
end

-- Returns the job's id.
function Queue:add(payload)
    return self.client:xadd(STREAM, '*', 'payload', payload)
end

-- Returns a job whose lease has run out, or else a new one; or nil if none comes for `patience`
-- seconds. A job has an `id` and a `payload`.
function Queue:take(lease, patience)
    local claimed = self.client:xautoclaim(STREAM, GROUP, self.consumer, milliseconds(lease),
        self.cursor or 0, 'COUNT', 1)
    self.cursor = claimed[1]
    local entry = claimed[2][1]
    if not entry then
        local streams = self.client:xreadgroup('GROUP', GROUP, self.consumer, 'COUNT', 1,
            'BLOCK', milliseconds(patience), 'STREAMS', STREAM, '>')
        entry = streams and streams[1][2][1]
    end
    return entry and {id = entry[1], payload = entry[2][2]}
end

function Queue:renew(id)
    self.client:xclaim(STREAM, GROUP, self.consumer, 0, id, 'JUSTID')
end

-- The result is stored first, so a crash in between repeats the job and does not lose it.
function Queue:finish(id, result)
    self.client:hset(RESULTS, id, result)
    self.client:xack(STREAM, GROUP, id)
end

-- Nil until the job is finished.
function Queue:result(id)
    return self.client:hget(RESULTS, id)
end

return Queue
