-- Tarantool's `socket` module, over the streams of fiber.socket.
local constants = require('fiber.core').io.constants
local fiber = require('fiber')
local object = require('fiber.tarantool.socket.object')
require('fiber.tarantool.socket.methods')
require('fiber.tarantool.socket.options')
require('fiber.tarantool.socket.transfer')
local luasocket = require('fiber.tarantool.socket.luasocket')
local open = require('fiber.tarantool.socket.open')
local server = require('fiber.tarantool.socket.server')

local MODES = {'r', 'w', 'rw'}
local MASKS = {[''] = 0, R = 1, W = 2, RW = 3}

---Waits for any descriptor. With neither `fd` nor `events` it sleeps.
---@param fd integer?
---@param events string|integer|nil 'R' or 1, 'W' or 2, 'RW' or 3.
---@param timeout? number
---@return string|integer|nil ready In the notation of `events`; '' or 0 after the timeout.
local function iowait(fd, events, timeout)
    local number, mode = tonumber(fd or -1), MODES[events] or events
    if number and number < 0 and events == nil then
        fiber.sleep(math.max(timeout or math.huge, 0))
        return
    elseif not number or number < 0 or type(mode) ~= 'string' or not mode:find('^[rRwW]+$') then
        error("Usage: iowait(fd, 1 | 'r' | 2 | 'w' | 3 | 'rw' [, timeout])", 0)
    end
    local ready = object.await(number --[[@as integer]], mode, timeout)
    return type(events) == 'number' and MASKS[ready] or ready
end

local domains = {}
for name, number in pairs(constants.family) do
    domains[name], domains['P' .. name:sub(2)] = number, number
end

return setmetatable({
    internal = {
        AI_FLAGS = constants.flags,
        DOMAIN = domains,
        SEND_FLAGS = constants.message_flags,
        SOL_SOCKET = constants.level.SOL_SOCKET,
        SO_TYPE = constants.type,
        protocols = constants.protocol,
    },
    from_fd = open.from_fd,
    getaddrinfo = open.getaddrinfo,
    iowait = iowait,
    socketpair = open.socketpair,
    tcp_connect = open.tcp_connect,
    tcp_server = server.tcp_server,
    tcp_server_create = server.tcp_server_create,
    tcp_server_loop = server.tcp_server_loop,
    udp = require('fiber.socket.udp'),
}, {
    __index = luasocket,
    __call = function(_, ...) return open.socket(...) end,
})
