-- Makes LuaSocket and LuaSec wait on the scheduler.
--
-- The methods are replaced in the classes themselves. So sockets stay what they were, and those
-- that exist already, or come from a constructor that a library has kept, cooperate too.
local connect = require('fiber.luasocket.connect')
local errors = require('fiber.base.errors')
local lowlevel = require('fiber.lowlevel')
local names = require('fiber.luasocket.names')
local protect = require('fiber.luasocket.protect')
local select_sockets = require('fiber.luasocket.select')
local transfer = require('fiber.luasocket.transfer')
local waiting = require('fiber.luasocket.waiting')

---The tables that have been changed.
local patched = setmetatable({}, {__mode = 'k'})

---Makes a replacement from a method and the original methods of its class.
---@alias fiber.luasocket.Wrapper fun(method: function, raw: table<string, function>): function

local COMMON = {
    close = waiting.close,
    gettimeout = waiting.gettimeout,
    settimeout = waiting.settimeout,
}

local STREAM = {
    accept = waiting.retried('r'),
    dirty = transfer.dirty,
    receive = transfer.receive,
    send = transfer.send,
}

local DATAGRAM = {
    receive = waiting.retried('r'),
    receivefrom = waiting.retried('r'),
    send = waiting.retried('w'),
    sendto = waiting.retried('w'),
}

local TCP = {
    bind = names.resolving,
    setsockname = names.resolving,
    connect = connect.tcp,
    setpeername = connect.tcp,
}

local UDP = {setsockname = names.resolving, setpeername = names.resolving}

-- By the start of a class's name in the registry.
local FAMILIES = {
    ['tcp{'] = {COMMON, STREAM, TCP},
    ['udp{'] = {COMMON, DATAGRAM, UDP},
    ['unixstream{'] = {COMMON, STREAM},
    ['unixdgram{'] = {COMMON, DATAGRAM},
    ['SSL:Connection'] = {COMMON, STREAM, {dohandshake = connect.handshake}},
}

local function claim(subject)
    local is_new = not patched[subject]
    patched[subject] = true
    return is_new
end

local function patch_class(class, groups)
    local methods, raw = class.__index, {}
    for name, method in pairs(methods) do
        raw[name] = method
    end
    for _, wrappers in ipairs(groups) do
        for name, wrap in pairs(wrappers) do
            methods[name] = raw[name] and wrap(raw[name], raw)
        end
    end
    class.__close = class.__close and methods.close
end

local function sleep(seconds)
    local number = tonumber(seconds)
    lowlevel.pause(number and number < 0 and 0 or number or seconds)
end

local function patch_module(socket)
    socket.connect = connect.to_address(socket)
    socket.select = select_sockets
    socket.sleep = sleep
    socket.dns.getaddrinfo = names.getaddrinfo(socket.dns.getaddrinfo)
    socket.dns.toip = names.toip
    protect.patch(socket)
end

---@class fiber.luasocket
local luasocket = {}

---Loads LuaSocket, and LuaSec if it is installed, and makes their calls suspend only the calling
---fiber. It applies to the whole Lua state, for good; calling it again does no harm.
function luasocket.install()
    local is_installed, socket = pcall(require, 'socket')
    if not is_installed or not rawget(socket, 'dns') then
        errors.misuse("fiber.luasocket.install: require('socket') must give LuaSocket "
            .. '(on Debian, lua-socket): %s', is_installed and 'it gives another module' or socket)
    end
    pcall(require, 'socket.unix')
    pcall(require, 'ssl')
    for name, class in pairs(debug.getregistry()) do
        local groups = type(name) == 'string' and FAMILIES[name:match('^%l+{') or name]
        if groups and claim(class.__index) then
            patch_class(class, groups)
        end
    end
    if claim(socket) then
        patch_module(socket)
    end
end

return require('fiber.base.modules').publish('fiber.luasocket', luasocket)
