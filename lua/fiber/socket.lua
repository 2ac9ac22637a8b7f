-- Tarantool's socket module: TCP, Unix and UDP sockets whose waits suspend only the fiber.
---@class fiber.socket
local socket = {
    getaddrinfo = require('fiber.socket.lookup').getaddrinfo,
    tcp_connect = require('fiber.socket.connect').tcp_connect,
    tcp_server = require('fiber.socket.server').tcp_server,
    udp = require('fiber.socket.udp'),
}

-- Connections may take all descriptors, and then no module's file could be opened.
local modules = require('fiber.base.modules')
modules.load_all()

return modules.publish('fiber.socket', socket)
