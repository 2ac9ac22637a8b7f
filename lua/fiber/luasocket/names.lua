-- Name lookup for LuaSocket, which is then given numeric addresses only.
local lookup = require('fiber.socket.lookup')
local waiting = require('fiber.luasocket.waiting')

local names = {}

local FAMILIES = {inet4 = 'AF_INET', inet6 = 'AF_INET6'}

-- LuaSocket's words for those of glibc's resolver, and then musl's.
local MESSAGES = {
    ['Name or service not known'] = 'host or service not provided, or not known',
    ['Temporary failure in name resolution'] = 'temporary failure in name resolution',
    ['Non-recoverable failure in name resolution'] = 'non-recoverable failure in name resolution',
    ['Name does not resolve'] = 'host or service not provided, or not known',
    ['Try again'] = 'temporary failure in name resolution',
    ['Non-recoverable error'] = 'non-recoverable failure in name resolution',
    ['timed out'] = 'timeout',
}

-- LuaSocket deals with anything else, or refuses it, without a lookup.
local function is_name(host)
    return type(host) == 'string' and host ~= '*' and host ~= '' and not host:find(':', 1, true)
        and not lookup.is_ipv4(host)
end

---@return fiber.Address[]?
---@return string? err
local function look_up(host, family, timeout)
    local found, err = lookup.getaddrinfo(host, 0, timeout, {family = family, type = 'SOCK_STREAM'})
    if not found then
        local cause = tostring(err):match('[^:]*$'):match('^ ?(.*)')
        return nil, MESSAGES[cause] or cause
    end
    return found
end

local function hosts_of(addresses)
    local hosts = {}
    for index, address in ipairs(addresses) do
        hosts[index] = address.host
    end
    return hosts
end

---The addresses of `host` that suit the socket. Its timeout applies, unless that is 0.
---@param sock any
---@param raw table<string, function>
---@param host any
---@return any[]? addresses
---@return string? err
function names.addresses_for(sock, raw, host)
    if not is_name(host) then
        return {host or false}
    end
    local state = waiting.state_of(sock, raw)
    local family = raw.getfd(sock) >= 0 and FAMILIES[raw.getfamily(sock)] or nil
    local timeout = waiting.patience(state)
    local has_returned, found, err =
        waiting.until_closed(sock, look_up, host, family, timeout ~= 0 and timeout or nil)
    if not (has_returned and found) then
        return nil, has_returned and err or 'closed'
    end
    return hosts_of(found)
end

---For a method that takes a host and a port, and otherwise does not wait.
---@type fiber.luasocket.Wrapper
function names.resolving(method, raw)
    return function(sock, host, port)
        local addresses, err = names.addresses_for(sock, raw, host)
        for _, address in ipairs(addresses or {}) do
            local ok
            ok, err = method(sock, address, port)
            if ok then
                return ok
            end
        end
        return nil, err
    end
end

---Makes socket.dns.getaddrinfo.
---@param original function
---@return function
function names.getaddrinfo(original)
    return function(host)
        if not is_name(host) then
            return original(host)
        end
        local found, err = look_up(host)
        if not found then
            return nil, err
        end
        local list = {}
        for index, address in ipairs(found) do
            local family = address.family == 'AF_INET' and 'inet' or 'inet6'
            list[index] = {family = family, addr = address.host}
        end
        return list
    end
end

---socket.dns.toip
---@param host string
---@return string? address
---@return table|string details_or_error
function names.toip(host)
    local found = lookup.getaddrinfo(host, 0,
        {family = 'AF_INET', type = 'SOCK_STREAM', flags = 'AI_CANONNAME'})
    if not found then
        return nil, 'host not found'
    end
    return found[1].host, {name = found[1].canonname or host, alias = {}, ip = hosts_of(found)}
end

return names
