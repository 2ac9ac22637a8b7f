-- Connections on loopback, for the specs of fiber.socket and fiber.io.
local fiber = require('fiber')
local peers = require('spec.support.peers')
local socket = require('fiber.socket')
local tidy = require('spec.support.tidy')

local sockets = {}

sockets.HOST = '127.0.0.1'
-- More than the system's buffers hold.
sockets.FLOOD = ('x'):rep(16 * 1024 * 1024)
sockets.errno = {
    ENOENT = 2, ESRCH = 3, EBADF = 9, EAGAIN = 11, EISDIR = 21, EPIPE = 32, ENOTSOCK = 88,
    EMSGSIZE = 90, EADDRINUSE = 98, ECONNRESET = 104, ETIMEDOUT = 110, ECONNREFUSED = 111,
}

local kept = {}

-- Has `object` closed when the test ends, and returns it.
function sockets.keep(object, err)
    kept[#kept + 1] = assert(object, err)
    return object
end

-- Returns the port and the server.
function sockets.serve(handler, host)
    local server = sockets.keep(socket.tcp_server(host or sockets.HOST, 0, handler))
    return server:name().port, server
end

function sockets.connect(port, host)
    return sockets.keep(socket.tcp_connect(host or sockets.HOST, port))
end

-- The two ends of one connection.
function sockets.pair()
    local ends = sockets.keep(fiber.channel())
    local port, server = sockets.serve(function(connection)
        ends:put(connection)
        ends:put('until the test ends')
    end)
    local near = sockets.connect(port)
    local far = ends:get()
    server:close()
    return near, far
end

function sockets.echo(connection)
    for line in connection:lines() do
        connection:write(line .. '\n')
    end
end

function sockets.close_all()
    while #kept > 0 do
        table.remove(kept):close()
    end
end

-- Makes a test that also fails if it leaves a descriptor, a fiber or an uncaught error behind.
function sockets.test(test)
    return function()
        peers.assert_no_leak(tidy(function()
            local before = fiber.info({backtrace = false})
            local ok, err = pcall(test)
            sockets.close_all()
            if not ok then
                error(err, 0)
            end
            -- A closed connection that still had output learns at a poll that its peer has left.
            fiber.yield()
            -- Handlers end once they have seen their connections close.
            fiber.with_timeout(10, function()
                for id in pairs(fiber.info({backtrace = false})) do
                    while not before[id] and fiber.find(id) do
                        fiber.sleep(0.001)
                    end
                end
            end)
        end))
    end
end

-- The same, on the virtual clock.
function sockets.virtual(test, options)
    return sockets.test(function()
        fiber.test.run(function()
            local ok, err = pcall(test)
            sockets.close_all()
            if not ok then
                error(err, 0)
            end
        end, options)
    end)
end

-- Starts `fn` and lets it run until it waits. Returns its future.
function sockets.begin(fn, ...)
    local future = fiber.async(fn, ...)
    fiber.yield()
    return future
end

-- What the future's function has returned. It must not have raised.
function sockets.results_of(future)
    return select(2, assert(future:await()))
end

-- Fails unless the results are a failure of that type, or with that errno. Returns the error.
function sockets.assert_fails(cause, result, err)
    local expected = sockets.errno[cause] or cause
    if result or type(err) ~= 'table' or (err.type ~= expected and err.errno ~= expected) then
        error(('expected %s, got %s, %s'):format(cause, tostring(result), tostring(err)), 2)
    end
    return err
end

return sockets
