-- The client's side of bench/servers.
-- usage: connections.lua free-port | await PORT | hold PORT COUNT SERVER_PID
local fiber = require('fiber')
local socket = require('fiber.socket')

local HOST, REQUEST, TIMEOUT = '127.0.0.1', 'GET / HTTP/1.1\r\nHost: bench\r\n\r\n', 10

local commands = {}

commands['free-port'] = function()
    local server, address = assert(socket.tcp_server(HOST, 0, print))
    print(address.port)
    server:close()
end

function commands.await(port)
    os.exit((fiber.with_timeout(TIMEOUT, function()
        while not socket.tcp_connect(HOST, port) do
            fiber.sleep(0.01)
        end
    end)))
end

local function resident_kilobytes(pid)
    local status = assert(io.open('/proc/' .. pid .. '/status'))
    local kilobytes = status:read('*a'):match('VmRSS:%s*(%d+)')
    status:close()
    return tonumber(kilobytes)
end

local function is_answered(connection)
    return (connection:read('\r\n\r\nok', TIMEOUT) or ''):find('^HTTP/1.1 200') ~= nil
end

-- Prints how many were served while all were open, and the server's growth for each.
function commands.hold(port, count, pid)
    local before, connections, served = resident_kilobytes(pid), {}, 0
    for index = 1, tonumber(count) do
        connections[index] = assert(socket.tcp_connect(HOST, port, TIMEOUT))
        assert(connections[index]:write(REQUEST) and is_answered(connections[index]))
    end
    for _, connection in ipairs(connections) do
        assert(connection:write(REQUEST))
    end
    for _, connection in ipairs(connections) do
        served = served + (is_answered(connection) and 1 or 0)
    end
    print(('%d %.2f'):format(served, (resident_kilobytes(pid) - before) / count))
    -- A reset leaves no port in TIME_WAIT for the next run to miss.
    for _, connection in ipairs(connections) do
        connection:linger(true, 0)
    end
end

fiber.run(commands[arg[1]], arg[2], arg[3], arg[4])
