-- One thread of the service: a listener on the shared port, and its own connections to Redis.
local fiber = require('fiber')
local tls = require('fiber.tls')

require('fiber.luasocket').install()
-- Debian installs lua-redis for Lua 5.3 and older. The same file works on 5.4.
package.path = package.path .. ';/usr/share/lua/5.3/?.lua'
local redis = require('redis')

local REDIS_CONNECTIONS, MAX_CLIENTS, LONGEST_REQUEST = 8, 1000, 1024
local DRAIN_SECONDS = 30

local Worker = {}
Worker.__index = Worker

-- Whatever runs for a request can name it, without being passed the id.
local function log(problem)
    io.stderr:write(('request %s: %s\n'):format(fiber.context.get('request_id'), tostring(problem)))
end

-- The deadline covers the wait for a connection, connecting and the command. If it strikes before
-- Redis has replied, the pool closes that connection, so the reply reaches no other request.
function Worker:count(name)
    local has_returned, is_in_time, count = pcall(fiber.with_timeout, self.deadline, function()
        return self.redis:with(function(client) return client:incr('counter:' .. name) end)
    end)
    if has_returned and is_in_time then
        return ('ok %d'):format(count)
    end
    fiber.testcancel()
    log(has_returned and count or is_in_time)
    return has_returned and 'error timeout' or 'error unavailable'
end

-- Returns nil if the client has left, or is silent for a whole deadline while the service stops.
function Worker:read_request(connection)
    repeat
        local was_stopping = self.is_stopping
        local line, err = connection:read('\n', self.deadline)
        if line or err.type ~= 'TimedOut' then
            return line and line ~= '' and line:match('^(.-)\r?\n?$') or nil
        end
    until was_stopping
end

-- To close right after an ordinary reply would race with the client's next request. So once the
-- service is stopping, a reply ends in ' last', which tells the client to send no more.
function Worker:serve(connection)
    connection:set_limit(LONGEST_REQUEST)
    for name in function() return self:read_request(connection) end do
        self.requests = self.requests + 1
        local id = self.number .. '.' .. self.requests
        local result = fiber.context.with({request_id = id}, self.count, self, name)
        local is_last = self.is_stopping
        local reply = id .. ' ' .. result .. (is_last and ' last\n' or '\n')
        if not connection:write(reply) or is_last then
            return
        end
    end
end

local function run(number, config, listening, stop)
    local self = setmetatable({number = number, deadline = config.deadline, requests = 0}, Worker)
    self.redis = fiber.pool({
        size = REDIS_CONNECTIONS,
        open = function() return redis.connect(config.redis_url) end,
        close = function(client) client.network.socket:close() end,
    })
    local server, address = assert(tls.server('127.0.0.1', config.port, {
        handler = function(connection) self:serve(connection) end,
        -- The system spreads the connections over the workers' listeners.
        prepare = function(listener) listener:setsockopt('SOL_SOCKET', 'SO_REUSEPORT', true) end,
        max_connections = MAX_CLIENTS,
    }, {cert = config.cert, key = config.key}))
    listening:put(address.port)
    stop:get()
    self.is_stopping = true
    server:drain(DRAIN_SECONDS)
    self.redis:close()
end

return {run = run}
