-- Tarantool's socket module: TCP, Unix and UDP sockets whose waits suspend only the fiber.
local lookup = require('fiber.internal.io.lookup')
local stream = require('fiber.internal.io.stream')
local tcp_connect = require('fiber.internal.io.connect')
local tcp_server = require('fiber.internal.io.server')
local udp = require('fiber.internal.io.udp')

---@class fiber.socket
local socket = {
    getaddrinfo = lookup.getaddrinfo,
    tcp_connect = tcp_connect,
    tcp_server = tcp_server,
    udp = udp,
}

local left_out = {}
stream.leave_out(left_out, 'socket.', {'tcp', 'connect', 'bind'},
    "use tcp_connect or tcp_server, or fiber.luasocket for LuaSocket's calls")
stream.leave_out(left_out, 'socket.', {'iowait'}, 'use fiber.wait_fd')

return setmetatable(socket, {
    __index = left_out,
    __call = function()
        stream.refuse('socket(domain, type, protocol)', 'use tcp_connect, tcp_server or udp')
    end,
})
