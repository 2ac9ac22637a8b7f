-- Opening the sockets that a server listens on.
local arguments = require('fiber.io.arguments')
local check = require('fiber.base.check')
local native = require('fiber.core').io
local lookup = require('fiber.socket.lookup')
local stream = require('fiber.io.stream')
local system = require('fiber.io.system')

local constants = native.constants
local errno = constants.errno

-- The port that the system picks for one address may be taken on the next.
local PORT_ATTEMPTS = 8

---@class fiber.Listeners
---@field [integer] fiber.Stream
---@field file? {path: string, identity: string?} The socket file that was made.
---@field backlog? integer Unless it is the system's longest.

local listen = {}

---@return fiber.Address[]? addresses
---@return fiber.Error? err
function listen.resolve(call, host, port, timeout)
    return lookup.endpoints(call, host, port, arguments.countdown(call, timeout), 'SOCK_STREAM',
        host == nil and 'AF_INET' or nil)
end

---What tells the file from any other that may take its name.
local function identify(path)
    local status = system.now('lstat', path)
    return status and ('%d:%d'):format(status.dev, status.inode)
end

---@param listeners fiber.Listeners
function listen.close(listeners)
    -- The file goes first: while its socket is open, no other file can have its identity.
    local file = listeners.file
    listeners.file = nil
    if file and file.identity and identify(file.path) == file.identity then
        os.remove(file.path)
    end
    for _, socket in ipairs(listeners) do
        socket:close()
    end
end

---A name may have an address that this machine lacks, such as ::1 where IPv6 is off.
function listen.is_absent(err)
    return err.errno == errno.EADDRNOTAVAIL or err.errno == errno.EAFNOSUPPORT
end

---Returns the address of each socket, or nil and an error.
local function open_all(listeners, addresses)
    local opened, is_seen, failure = {}, {}, nil
    for _, address in ipairs(addresses) do
        if not is_seen[address.host] then
            is_seen[address.host] = true
            local socket, err = stream.open_socket(address.family, 'SOCK_STREAM')
            if socket then
                listeners[#listeners + 1], opened[socket] = socket, address
                socket:setsockopt('SOL_SOCKET', 'SO_REUSEADDR', true)
                if address.host == '::' then
                    socket:setsockopt('IPPROTO_IPV6', 'IPV6_V6ONLY', true)
                end
            elseif not listen.is_absent(err) then
                return nil, err
            end
            failure = err or failure
        end
    end
    return listeners[1] and opened, failure
end

---Removes the file of a Unix socket that nobody listens on any more. A datagram socket finds that
---out without troubling a live server, which gives EPROTOTYPE.
local function remove_if_dead(path)
    local status = system.now('lstat', path)
    local probe = status and system.kind_of(status) == constants.kind.S_IFSOCK
        and stream.open_socket('AF_UNIX', 'SOCK_DGRAM')
    if probe then
        native.socket_connect(probe, 'unix/', path)
        local _ = probe:errno() == errno.ECONNREFUSED and os.remove(path)
        probe:close()
    end
end

---Returns an error, if there is one.
local function bind(listeners, socket, address)
    if address.family == 'AF_UNIX' then
        remove_if_dead(address.port)
    end
    local ok, err = native.socket_bind(socket, address.host, address.port)
    if ok and address.family == 'AF_UNIX' then
        listeners.file = {path = system.anchor(address.port), identity = identify(address.port)}
    end
    if ok then
        err = select(2, native.socket_listen(socket, listeners.backlog))
    end
    return err and stream.blame(err, 'listen on', address)
end

---Returns an error, if there is one, and whether another port might do.
local function try_once(listeners, addresses, prepare)
    local address_of, err = open_all(listeners, addresses)
    if not address_of then
        return err
    end
    local backlog = prepare()
    listeners.backlog = type(backlog) == 'number'
        and check.count('socket.tcp_server', 'backlog', backlog, 0, 2 ^ 31 - 1) or nil
    local position, port = 1, addresses[1].port
    while listeners[position] do
        local socket = listeners[position]
        local address = address_of[socket]
        err = bind(listeners, socket, {host = address.host, port = port, family = address.family})
        if not err then
            position, port = position + 1, socket:name().port
        elseif listen.is_absent(err) and #listeners > 1 then
            table.remove(listeners, position):close()
        else
            return err, position > 1 and address.port == 0 and err.errno == errno.EADDRINUSE
        end
    end
end

---Fills `listeners` with a socket for each address, all on one port. The caller closes them, even
---if this fails or raises.
---@param listeners fiber.Listeners
---@param addresses fiber.Address[]
---@param prepare fun(): any Called before they are bound. May return the backlog.
---@return fiber.Address? address That of the first.
---@return fiber.Error? err
function listen.open(listeners, addresses, prepare)
    for attempt = 1, PORT_ATTEMPTS do
        local err, may_retry = try_once(listeners, addresses, prepare)
        if not err then
            return listeners[1]:name()
        elseif not may_retry or attempt == PORT_ATTEMPTS then
            return nil, err
        end
        while listeners[1] do
            table.remove(listeners):close()
        end
    end
end

return listen
