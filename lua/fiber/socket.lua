-- Tarantool's socket module: TCP, Unix and UDP sockets whose waits suspend only the fiber.
local lookup = require('fiber.internal.io.lookup')

---@class fiber.socket
local socket = {getaddrinfo = lookup.getaddrinfo}

return socket
