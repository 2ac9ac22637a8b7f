-- Both sides of bench/httpd.
-- usage: httpd.lua serve PORT | hold PORT COUNT SERVER_PID | stream PORT SERVER_PID
local fiber = require('fiber')

local PIECE, PIECES = ('x'):rep(64 * 1024), 16 * 1024

local commands = {}

function commands.serve(port)
    assert(fiber.httpd.serve('127.0.0.1', port, fiber.httpd.router({
        ['GET /items/{id}'] = function(request)
            return {json = {id = request.params.id, name = 'kettle', tags = {'kitchen', 'steel'}}}
        end,
        ['GET /echo'] = function(request)
            return request:websocket(function(ws)
                for message, kind in ws:messages() do ws:send(message, kind) end
            end)
        end,
        ['PUT /back'] = function(request)
            local size = 0
            repeat
                local piece = request:read()
                size = size + #piece
            until piece == ''
            return {body = function(write)
                for _ = 1, size / #PIECE do write(PIECE) end
            end}
        end,
    }), {max_body = math.huge}))
end

local function kibibytes(pid, field)
    local status = assert(io.open('/proc/' .. pid .. '/status'))
    local count = status:read('*a'):match(field .. ':%s*(%d+)')
    status:close()
    return tonumber(count)
end

-- Prints the server's growth in KiB for each WebSocket that has had a message, and is idle.
function commands.hold(port, count, pid)
    local before, sockets = kibibytes(pid, 'VmRSS'), {}
    for index = 1, tonumber(count) do
        sockets[index] = assert(fiber.websocket.connect('ws://127.0.0.1:' .. port .. '/echo'))
    end
    for _, ws in ipairs(sockets) do assert(ws:send('hello')) end
    for _, ws in ipairs(sockets) do assert(ws:receive() == 'hello') end
    print(('%.1f'):format((kibibytes(pid, 'VmRSS') - before) / count))
    for _, ws in ipairs(sockets) do assert(ws:close()) end
end

-- Prints the server's peak in MiB, after 1 GiB has gone each way.
function commands.stream(port, pid)
    local connection, size = assert(fiber.socket.tcp_connect('127.0.0.1', port)), 0
    connection:write(('PUT /back HTTP/1.0\r\nContent-Length: %d\r\n\r\n'):format(PIECES * #PIECE))
    for _ = 1, PIECES do assert(connection:write(PIECE)) end
    connection:read('\r\n\r\n')
    repeat
        local piece = assert(connection:read_some())
        size = size + #piece
    until piece == ''
    assert(size == PIECES * #PIECE)
    print(('%.1f'):format(kibibytes(pid, 'VmHWM') / 1024))
end

fiber.run(commands[arg[1]], arg[2], arg[3], arg[4])
