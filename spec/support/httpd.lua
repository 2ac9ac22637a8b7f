-- A server on loopback, and a client that speaks HTTP and WebSocket byte by byte.
local httpd = require('fiber.httpd')
local llhttp = require('fiber.llhttp')
local sockets = require('spec.support.sockets')

local support = {}

-- Returns the port and the server, which is drained when the test ends.
function support.serve(handler, options)
    local server = assert(httpd.serve(sockets.HOST, 0, handler, options))
    sockets.keep({close = function() server:drain(0) end})
    return server:name().port, server
end

-- Such as request('GET /', {'Name: value'}, body).
function support.request(line, lines, body)
    return ('%s HTTP/1.1\r\nHost: spec\r\n%s%s%s\r\n'):format(line,
        table.concat(lines or {}, '\r\n'), lines and lines[1] and '\r\n' or '',
        body and 'Content-Length: ' .. #body .. '\r\n' or '') .. (body or '')
end

-- Connects, and sends `text`.
function support.send(port, text)
    local connection = sockets.connect(port)
    assert(connection:write(text))
    return connection
end

-- Returns {status, headers}. Repeats of a header are joined with '|'.
function support.read_head(connection)
    local head = assert(connection:read('\r\n\r\n'))
    local status = head:match('^HTTP/1%.1 (%d%d%d) [%a -]*\r\n') or error('no response: ' .. head)
    local headers = {}
    for name, value in head:gmatch('\n([^:\r]+): ([^\r]*)') do
        local earlier = headers[name:lower()]
        headers[name:lower()] = earlier and earlier .. '|' .. value or value
    end
    return {status = tonumber(status), headers = headers}
end

function support.read_chunk(connection)
    local size = tonumber(assert(connection:read('\r\n')):match('^(%x+)\r\n'), 16)
    return assert(assert(connection:read_exactly(size + 2)):match('^(.*)\r\n$'))
end

-- The same, with `body`.
function support.read_response(connection)
    local response = support.read_head(connection)
    local length = tonumber(response.headers['content-length'])
    if response.headers['transfer-encoding'] then
        response.body = ''
        repeat
            local chunk = support.read_chunk(connection)
            response.body = response.body .. chunk
        until chunk == ''
    else
        response.body = assert(connection:read(length or {}))
    end
    return response
end

function support.ask(port, ...)
    return support.read_response(support.send(port, support.request(...)))
end

support.HANDSHAKE = {
    'Upgrade: websocket', 'Connection: keep-alive, Upgrade', 'Sec-WebSocket-Version: 13',
    'Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==',
}

-- A connection after the handshake. `early` is sent along with that.
function support.upgrade(port, early)
    local connection =
        support.send(port, support.request('GET /', support.HANDSHAKE) .. (early or ''))
    assert(support.read_head(connection).status == 101)
    return connection
end

function support.number(value, size)
    return size == 0 and ''
        or support.number(math.floor(value / 256), size - 1) .. string.char(value % 256)
end

-- A client's frame with that first byte.
function support.frame(first, payload)
    local size = #payload
    return string.char(first) .. (size < 126 and string.char(128 + size)
        or size < 65536 and '\254' .. support.number(size, 2) or '\255' .. support.number(size, 8))
        .. 'mask' .. llhttp.apply_mask(payload, 'mask')
end

-- The first byte and the payload of a frame, and its mask if it has one.
function support.read_frame(connection)
    local first, second = assert(connection:read_exactly(2)):byte(1, 2)
    local size = second % 128
    if size >= 126 then
        size = tonumber(assert(connection:read_exactly(size == 126 and 2 or 8))
            :gsub('.', function(byte) return ('%02x'):format(byte:byte()) end), 16)
    end
    local mask = second >= 128 and connection:read_exactly(4) or nil
    local payload = assert(connection:read_exactly(size))
    return first, mask and llhttp.apply_mask(payload, mask) or payload, mask
end

-- The code of the next frame, which must be a close.
function support.read_close(connection)
    local first, payload = support.read_frame(connection)
    assert(first == 0x88, first)
    return payload ~= '' and payload:byte(1) * 256 + payload:byte(2) or nil
end

function support.echo(ws)
    for message, kind in ws:messages() do
        ws:send(message, kind)
    end
end

-- As `serve`, for a WebSocket on every path.
function support.serve_websocket(fn, options, server_options)
    return support.serve(function(request) return request:websocket(fn, options) end,
        server_options)
end

return support
