-- Scripted peers on loopback. They are fibers of the spec's own process, on LuaSocket.
local fiber = require('fiber')
local lfs = require('lfs')
local socket = require('socket')

require('fiber.luasocket').install()

local peers = {}

local running = {}

-- Calls `handler(connection, peer)` for each connection, and closes it afterwards.
-- A peer has `port`, `url`, and `events`, a channel for the handler's use.
function peers.serve(handler)
    local listener = assert(socket.bind('127.0.0.1', 0, 512))
    local port = math.floor(tonumber((select(2, listener:getsockname()))))
    local peer = {port = port, url = 'http://127.0.0.1:' .. port, events = fiber.channel(1000)}
    running[#running + 1] = fiber.async(fiber.scope, function(scope)
        scope:defer(function() listener:close() end)
        while true do
            local connection = assert(listener:accept())
            connection:setoption('tcp-nodelay', true)
            scope:defer(function() connection:close() end)
            scope:spawn(function()
                handler(connection, peer)
                connection:close()
            end)
        end
    end)
    fiber.yield()
    return peer
end

-- Raises if a handler did.
function peers.stop_all()
    while #running > 0 do
        local server = table.remove(running)
        server:cancel()
        local _, err = server:await()
        assert(type(err) == 'table' and err.type == 'FiberIsCancelled', err)
    end
end

-- Returns {line, headers, body}, with lower-case names; nil if the connection ends first.
function peers.read_request(connection)
    local request = {line = connection:receive(), headers = {}}
    for line in function() return connection:receive() end do
        if line == '' then
            local length = tonumber(request.headers['content-length'] or 0)
            request.body = length > 0 and connection:receive(length) or ''
            return request
        end
        local name, value = line:match('^(.-): ?(.*)$')
        local earlier = request.headers[name:lower()]
        request.headers[name:lower()] = earlier and earlier .. '|' .. value or value
    end
end

function peers.response(status, header_lines, body)
    return ('HTTP/1.1 %s\r\n%sContent-Length: %d\r\n\r\n'):format(status, header_lines, #body)
        .. body
end

-- Answers with `reply` (a text, or a function of the request) and puts each request in `events`.
function peers.answering(reply)
    return peers.serve(function(connection, peer)
        for request in peers.read_request, connection do
            peer.events:put(request)
            connection:send(type(reply) == 'function' and reply(request) or reply)
        end
    end)
end

-- Sends `text` after the request and no more. Its events are 'stalled' and then 'hung up'.
function peers.stalling(text)
    return peers.serve(function(connection, peer)
        peers.read_request(connection)
        connection:send(text)
        peer.events:put('stalled')
        connection:receive('*a')
        peer.events:put('hung up')
    end)
end

-- Sends `text` a byte at a time, and then `endless`, if given, for as long as it can.
function peers.dripping(text, endless)
    return peers.serve(function(connection)
        peers.read_request(connection)
        for index = 1, #text do
            connection:send(text, index, index)
            fiber.sleep(0.001)
        end
        while endless and connection:send(endless) do
            fiber.sleep(0.001)
        end
    end)
end

-- Sends `text` after the request, and resets the connection.
function peers.resetting(text)
    return peers.serve(function(connection)
        peers.read_request(connection)
        connection:send(text)
        connection:setoption('linger', {on = true, timeout = 0})
    end)
end

function peers.count_descriptors()
    local count = 0
    for _ in lfs.dir('/proc/self/fd') do
        count = count + 1
    end
    return count
end

-- Fails if `fn` and its peers leave a descriptor open. The collector does not get to help.
function peers.assert_no_leak(fn)
    -- The first wait for a descriptor opens the loop, which stays open.
    local listener = assert(socket.bind('127.0.0.1', 0))
    fiber.wait_fd(listener, 'r', 0.001)
    listener:close()
    peers.stop_all()
    collectgarbage()
    collectgarbage()
    collectgarbage('stop')
    local before = peers.count_descriptors()
    local ok, err = pcall(fn)
    peers.stop_all()
    local after = peers.count_descriptors()
    collectgarbage('restart')
    assert(ok, err)
    assert(after == before, ('%d descriptors before, %d after'):format(before, after))
end

return peers
