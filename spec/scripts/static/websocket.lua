-- For scripts/check-static and scripts/check-rocks: fiber.httpd and fiber.websocket are whole.
local fiber = require('fiber')

local server = assert(fiber.httpd.serve('127.0.0.1', 0, function(request)
    return request:websocket(function(ws) ws:send(request.path) end)
end))
local ws = assert(fiber.websocket.connect('ws://127.0.0.1:' .. server:name().port .. '/hi'))
assert(ws:receive() == '/hi')
assert(server:drain())
