-- Opening connections: TCP's connect, socket.connect and the TLS handshake.
local check = require('fiber.base.check')
local errors = require('fiber.base.errors')
local fiber = require('fiber')
local names = require('fiber.luasocket.names')
local protect = require('fiber.luasocket.protect')
local vm = require('fiber.base.vm')
local waiting = require('fiber.luasocket.waiting')

local connect = {}

local CONSTRUCTORS = {unspec = 'tcp', inet = 'tcp4', inet6 = 'tcp6'}

---Calls `fn`, and closes `sock` if that raises: half an opening is of no use to anyone.
local function or_close(sock, fn, ...)
    return vm.unpack(errors.or_close(sock, function(...) return {fn(...)} end, ...), 1, 2)
end

---Repeats a connect that is in progress until it has an outcome.
local function attempt(raw, state, sock, address, port)
    local started, ok, err = fiber.now(), raw.connect(sock, address, port)
    if err ~= 'timeout' then
        return ok, err
    end
    while err == 'timeout' or err == 'Operation already in progress' do
        err = or_close(sock, waiting.wait, state, sock, 'w', 'timeout', started)
        if err then
            return nil, err
        end
        ok, err = raw.connect(sock, address, port)
    end
    return ok or err == 'already connected' and 1 or nil, err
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
    local ok, err = true, nil
    if local_address then
        ok, err = sock:bind(local_address, local_port or 0)
    end
    if ok then
        ok, err = sock:connect(address, port)
    end
    return ok and sock, err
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
        return errors.or_close(sock, bind_and_connect, sock, address, port, local_address,
            local_port)
    end
end

return connect
