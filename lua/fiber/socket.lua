-- Tarantool's socket module: TCP, Unix and UDP sockets whose waits suspend only the fiber.
local arguments = require('fiber.internal.io.arguments')
local check = require('fiber.internal.check')
local core = require('fiber.core')
local errors = require('fiber.internal.errors')
local lookup = require('fiber.internal.io.lookup')
local stream = require('fiber.internal.io.stream')
local tcp_server = require('fiber.internal.io.server')
local udp = require('fiber.internal.io.udp')
-- It completes the runtime, which a script may reach through this module alone.
require('fiber')

---@class fiber.socket
local socket = {getaddrinfo = lookup.getaddrinfo, tcp_server = tcp_server, udp = udp}

-- No event tells when a Unix socket's queue has room again.
local RETRY_SECONDS = 0.01

local function connect(connection, address, time_left)
    while true do
        local ok, err = core.socket_connect(connection, address.host, address.port, time_left())
        if ok or err.errno ~= core.socket_constants.errno.EAGAIN then
            return ok, err
        elseif time_left() == 0 then
            return nil, errors.timed_out()
        end
        core.sleep(math.min(RETRY_SECONDS, time_left() or RETRY_SECONDS))
    end
end

---Tries each of the host's addresses in turn, all within `timeout`.
---@param host string A name, an address or 'unix/'.
---@param port integer|string The path, for a Unix socket.
---@param timeout? number
---@return fiber.Stream? connection
---@return fiber.Error? err
function socket.tcp_connect(host, port, timeout)
    local call = 'socket.tcp_connect'
    check.type(call, 'host', host, 'string')
    local time_left = arguments.countdown(call, timeout)
    local addresses, err = lookup.resolve(call, host, port, time_left, {type = 'SOCK_STREAM'})
    for _, address in ipairs(addresses or {}) do
        local connection, ok
        connection, err = stream.open_socket(address.family, 'SOCK_STREAM')
        if connection then
            ok, err = stream.set_up(connection, connect, address, time_left)
        end
        if ok then
            return connection
        elseif stream.blame(err, 'connect to', address).type == 'TimedOut' then
            break
        end
    end
    return nil, err
end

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
