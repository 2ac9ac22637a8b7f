-- Opening connections: TCP's connect, socket.connect and the TLS handshake.
local check = require('fiber.base.check')
local fiber = require('fiber')
local lowlevel = require('fiber.lowlevel')
local names = require('fiber.luasocket.names')
local protect = require('fiber.luasocket.protect')
local waiting = require('fiber.luasocket.waiting')

local connect = {}

local CONSTRUCTORS = {unspec = 'tcp', inet = 'tcp4', inet6 = 'tcp6'}

---Calls `fn`, and closes `sock` if that raises: half an opening is of no use to anyone.
local function or_close(sock, fn, ...)
    local ok, result, err = lowlevel.try(fn, ...)
    if not ok then
        sock:close()
        lowlevel.rethrow(result, err)
    end
    return result, err
end

---Repeats a connect that is in progress until it has an outcome.
local function finish(raw, state, sock, address, port)
    local started = fiber.now()
    while true do
        local err = waiting.wait(state, sock, 'w', 'timeout', started)
        if err then
            return nil, err
        end
        local ok
        ok, err = raw.connect(sock, address, port)
        if ok or err == 'already connected' then
            return ok or 1
        elseif err ~= 'timeout' and err ~= 'Operation already in progress' then
            return nil, err
        end
    end
end

local function attempt(raw, state, sock, address, port)
    local ok, err = raw.connect(sock, address, port)
    if ok or err ~= 'timeout' then
        return ok, err
    end
    return or_close(sock, finish, raw, state, sock, address, port)
end

---With a timeout of 0 LuaSocket ties a socket to the family of the first address that it tries.
---So while others remain, an address is tried on a stand-in, whose descriptor `sock` then takes.
local function attempt_aside(raw, state, sock, address, port)
    local stand_in = require('socket.core').tcp()
    raw.settimeout(stand_in, 0)
    local ok, err = attempt(raw, state, stand_in, address, port)
    if ok then
        -- Binding is the one other way to give a socket its family.
        ok, err = raw.bind(sock, raw.getsockname(stand_in), 0)
        raw.close(sock)
    end
    if ok then
        raw.setfd(sock, raw.getfd(stand_in))
        raw.setfd(stand_in, -1)
        debug.setmetatable(sock, getmetatable(stand_in))
    end
    raw.close(stand_in)
    return ok, err
end

---@type fiber.luasocket.Wrapper
function connect.tcp(_, raw)
    return function(sock, host, port)
        local state = waiting.begin(sock, raw)
        protect.note_opened(sock)
        local is_fresh = raw.getfd(sock) < 0 and sock.class == 'tcp{master}'
        local addresses, err = names.addresses_for(sock, raw, host)
        for index, address in ipairs(addresses or {}) do
            local is_aside = is_fresh and index < #addresses and state.block ~= 0
            local ok
            ok, err = (is_aside and attempt_aside or attempt)(raw, state, sock, address, port)
            if ok then
                return ok
            elseif err == 'closed' or err == 'timeout' and not is_aside then
                break
            end
        end
        return nil, err
    end
end

---@type fiber.luasocket.Wrapper
function connect.handshake(method, raw)
    local handshake = waiting.retried('r')(method, raw)
    return function(sock)
        waiting.state_of(sock, raw)
        protect.note_opened(sock)
        local ok, err = or_close(sock, handshake, sock)
        if ok then
            return ok
        end
        return ok, err
    end
end

local function bind_and_connect(sock, address, port, local_address, local_port)
    if local_address then
        local ok, err = sock:bind(local_address, local_port or 0)
        if not ok then
            return nil, err
        end
    end
    return sock:connect(address, port)
end

---Makes socket.connect.
---@param socket table LuaSocket's module.
---@return function
function connect.to_address(socket)
    return function(address, port, local_address, local_port, family)
        local constructor = CONSTRUCTORS[family or 'unspec']
            or check.fail('socket.connect', 'family', "'unspec', 'inet' or 'inet6'", family)
        local sock, err = socket[constructor]()
        if not sock then
            return nil, err
        end
        local ok
        ok, err = or_close(sock, bind_and_connect, sock, address, port, local_address, local_port)
        if not ok then
            sock:close()
            return nil, err
        end
        return sock
    end
end

return connect
