-- One thread of the service: a listener on the shared port, and its own connections to Redis.
local fiber = require('fiber')

fiber.luasocket.install()
-- Debian installs lua-redis for Lua 5.3 and older. The same file works on 5.4.
package.path = package.path .. ';/usr/share/lua/5.3/?.lua'
local redis = require('redis')

local function change(client, name, amount)
    local counter = {name = name, count = client:incrby('counter:' .. name, ('%d'):format(amount))}
    -- The feed's readers may be on other threads, so the news goes through Redis.
    client:publish('changes', fiber.json.encode(counter))
    return counter
end

local function send_changes(scope, ws, feed)
    -- A reader that falls behind must not hold up the others.
    local changes = feed:subscribe(1000, 'close')
    scope:defer(function() changes:close() end)
    scope:background(function()
        for _, text in changes:each() do
            ws:send(text)
        end
        ws:close(1013, 'too slow')
    end)
    repeat until not ws:receive()
end

local function routes(pool, feed)
    return fiber.httpd.router({
        ['GET /counters/{name}'] = function(request)
            local name = request.params.name
            local count = pool:with(function(client) return client:get('counter:' .. name) end)
            return {json = {name = name, count = tonumber(count or 0)}}
        end,
        ['POST /counters/{name}'] = function(request)
            local body = request:decode()
            local amount = type(body) == 'table' and body.add
            if type(amount) ~= 'number' or amount % 1 ~= 0 or math.abs(amount) > 1e6 then
                return {status = 400, json = {error = 'add must be a whole number up to a million'}}
            end
            return {json = pool:with(change, request.params.name, amount)}
        end,
        ['GET /feed'] = function(request)
            return request:websocket(function(ws) fiber.scope(send_changes, ws, feed) end)
        end,
    })
end

local function run(scope, config, listening, stop)
    local function connect() return redis.connect(config.redis_url) end
    local pool = fiber.pool({
        size = 8, open = connect, close = function(client) client.network.socket:close() end,
    })
    scope:defer(function() pool:close() end)
    local feed, news = fiber.topic(), connect():pubsub({subscribe = 'changes'})
    assert(news().kind == 'subscribe')
    scope:background(function()
        for message in news do
            feed:publish(message.payload)
        end
    end)
    local server, address = assert(fiber.httpd.serve('127.0.0.1', config.port, routes(pool, feed), {
        -- If it strikes before Redis has replied, the pool closes that connection.
        timeout = config.timeout,
        -- The system spreads the connections over the workers' listeners.
        prepare = function(listener) listener:setsockopt('SOL_SOCKET', 'SO_REUSEPORT', true) end,
    }))
    scope:defer(function() server:drain(5) end)
    listening:put(address.port)
    stop:get()
end

return {run = function(...) return fiber.scope(run, ...) end}
