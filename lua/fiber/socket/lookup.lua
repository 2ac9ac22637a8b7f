-- Turning a host and a port into addresses.
local arguments = require('fiber.io.arguments')
local check = require('fiber.base.check')
local constants = require('fiber.core').io.constants
local errors = require('fiber.base.errors')
local fiber = require('fiber')
local lowlevel = require('fiber.lowlevel')
local system = require('fiber.io.system')

---@class fiber.Address
---@field host string Numeric, or 'unix/'.
---@field port integer|string The path, for a Unix socket.
---@field family 'AF_INET'|'AF_INET6'|'AF_UNIX'
---@field type? string Such as 'SOCK_STREAM'.
---@field protocol? string|integer Such as 'tcp'.
---@field canonname? string

---@class fiber.LookupOptions
---@field family? string|integer 'AF_INET' or 'AF_INET6'.
---@field type? string|integer 'SOCK_STREAM' or 'SOCK_DGRAM'.
---@field protocol? string|integer 'tcp' or 'udp'.
---@field flags? string|string[] Such as 'AI_PASSIVE'.

---@alias fiber.LookupHints {family: integer?, type: integer?, protocol: integer?, flags: integer?}

local lookup = {}

local OPTIONS = {family = true, type = true, protocol = true, flags = true}

local TYPE_NAMES, IS_OCTET = {}, {}
for name, number in pairs(constants.type) do
    TYPE_NAMES[number] = name
end
for number = 0, 255 do
    IS_OCTET[tostring(number)] = true
end

-- Each lookup takes a thread of the blocking pool, which other Lua states need too.
local turns = fiber.semaphore(64)

local function read_service(call, port)
    if type(port) == 'string' and not tonumber(port) and port ~= '' then
        return arguments.text(call, 'port', port)
    end
    -- The resolver would take a larger number modulo 65536.
    return ('%d'):format(check.count(call, 'port', port, 0, 65535))
end

local function ask_resolver(service, host, ...)
    local addresses, cause, code = system.call('resolve', service, host, ...)
    if addresses then
        return addresses
    end
    local operation =
        ("cannot look up '%s'"):format(code == 'EAI_SERVICE' and service or host or '')
    if addresses == nil then
        return nil, system.error(operation, cause.errno)
    end
    local err = errors.new('LookupError', '%s: %s', operation, cause)
    -- The resolver got no answer, so the name may well exist.
    err.errno = code == 'EAI_AGAIN' and constants.errno.EAGAIN or nil
    return nil, err
end

local function look_up(...)
    turns:acquire()
    return lowlevel.finally(turns.release, turns, system.with_descriptors, ask_resolver, ...)
end

---@param call string For messages.
---@param host any
---@param port any
---@param time_left fun(): number?
---@param hints fiber.LookupHints
---@return fiber.Address[]? addresses
---@return fiber.Error? err
function lookup.resolve(call, host, port, time_left, hints)
    if host == 'unix/' then
        if arguments.text(call, 'path', port) == '' then
            check.fail(call, 'path', "a file's name", port)
        end
        return {{host = host, port = port, family = 'AF_UNIX', protocol = 0,
            type = TYPE_NAMES[hints.type]}}
    elseif host ~= nil then
        -- URLs put an IPv6 address in brackets.
        host = arguments.text(call, 'host', host):match('^%[(.*:.*)%]$') or host
    end
    local service, family, kind = read_service(call, port), hints.family or 0, hints.type or 0
    local protocol, flags = hints.protocol or 0, hints.flags or 0
    local addresses = system.now('parse_address', service, host, family, kind, protocol, flags)
    if addresses then
        return addresses
    elseif time_left() == 0 then
        return nil, errors.timed_out()
    end
    local is_in_time, result, err =
        fiber.with_timeout(time_left(), look_up, service, host, family, kind, protocol, flags)
    if not is_in_time then
        return nil, result
    end
    return result, err
end

---@param host string
---@return boolean?
function lookup.is_ipv4(host)
    local a, b, c, d = host:match('^(%d+)%.(%d+)%.(%d+)%.(%d+)$')
    return IS_OCTET[a] and IS_OCTET[b] and IS_OCTET[c] and IS_OCTET[d]
end

---As `resolve`, for the addresses to connect or bind to. A nil `host` is every interface.
---@param kind 'SOCK_STREAM'|'SOCK_DGRAM'
---@param family? string
---@return fiber.Address[]? addresses They may have only `host`, `port` and `family`.
---@return fiber.Error? err
function lookup.endpoints(call, host, port, time_left, kind, family)
    -- Each datagram comes this way, and the resolver would cost as much as the sending.
    if type(port) == 'number' and type(host) == 'string' and family ~= 'AF_INET6'
        and lookup.is_ipv4(host) then
        return {{host = host, port = check.count(call, 'port', port, 0, 65535), family = 'AF_INET'}}
    end
    return lookup.resolve(call, host, port, time_left, {type = constants.type[kind],
        family = constants.family[family], flags = constants.flags.AI_PASSIVE})
end

---Looks up a name without holding up other fibers. `options` may take the place of `timeout`.
---@param host string?
---@param port? integer|string A number or a service's name.
---@param timeout? number|fiber.LookupOptions
---@param options? fiber.LookupOptions
---@return fiber.Address[]? addresses
---@return fiber.Error? err
function lookup.getaddrinfo(host, port, timeout, options, ...)
    local call = 'socket.getaddrinfo'
    check.no_more(call, ...)
    if type(timeout) == 'table' and options == nil then
        timeout, options = nil, timeout
    end
    local hints = {}
    for group, value in pairs(check.options(call, options, OPTIONS)) do
        hints[group] = arguments.flags(call, group == 'flags' and value or {value or 0},
            function(name) return arguments.constant(call, group, name) end)
    end
    return lookup.resolve(call, host, port or 0, arguments.countdown(call, timeout), hints)
end

return lookup
