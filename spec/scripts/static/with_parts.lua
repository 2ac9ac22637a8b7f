-- For scripts/check-static: the optional modules that pkg-config names are there, on threads too.
local fiber = require('fiber')

assert(require('fiber.tls').connect)

local server = fiber.socket.tcp_server('127.0.0.1', 0, function(stream)
    stream:read('\r\n\r\n')
    stream:write('HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nhi')
end)
local url = 'http://127.0.0.1:' .. server:name().port

local function fetch(address)
    return require('fiber.http').get(address, {proxy = ''}).body
end
assert(fetch(url) == 'hi')
local threads = fiber.executor.threads({size = 1})
assert(select(2, threads:submit(fetch, url):await()) == 'hi')
threads:close()
server:close()
