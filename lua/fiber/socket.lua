-- Tarantool's socket module: TCP, Unix and UDP sockets whose waits suspend only the fiber.
---@class fiber.socket
local socket = {
    getaddrinfo = require('fiber.internal.io.lookup').getaddrinfo,
    tcp_connect = require('fiber.internal.io.connect').tcp_connect,
    tcp_server = require('fiber.internal.io.server').tcp_server,
    udp = require('fiber.internal.io.udp'),
}

return socket
