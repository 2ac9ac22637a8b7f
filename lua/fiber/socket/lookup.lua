-- Turning a host and a port into addresses.
local arguments = require('fiber.io.arguments')
local check = require('fiber.base.check')
local native = require('fiber.core').io
local errors = require('fiber.base.errors')
local fiber = require('fiber')
local lowlevel = require('fiber.lowlevel')
local with_descriptors = require('fiber.io.with_descriptors')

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

local lookup = {}

local OPTIONS = {family = true, type = true, protocol = true, flags = true}

-- Each lookup takes a thread of the blocking pool, which other Lua states need too.
local turns = fiber.semaphore(64)

local function read_service(call, port)
    if type(port) == 'string' and not tonumber(port) and port ~= '' then
        return arguments.text(call, 'port', port)
    end
    -- The resolver would take a larger number modulo 65536.
    return ('%d'):format(check.count(call, 'port', port, 0, 65535))
end

local function read_hints(call, options)
    return arguments.constant(call, 'family', options.family or 0),
        arguments.constant(call, 'type', options.type or 0),
        arguments.constant(call, 'protocol', options.protocol or 0),
        options.flags == nil and 0 or arguments.flags(call, options.flags, function(flag)
            return arguments.constant(call, 'flags', flag)
        end)
end

local function look_up(time_left, host, service, family, kind, protocol, flags)
    return native.look_up(host, service, family, kind, protocol, flags, time_left())
end

---@param call string For messages.
---@param host any
---@param port any
---@param time_left fun(): number?
---@param options fiber.LookupOptions
---@return fiber.Address[]? addresses
---@return fiber.Error? err
function lookup.resolve(call, host, port, time_left, options)
    if host == 'unix/' then
        if arguments.text(call, 'path', port) == '' then
            check.fail(call, 'path', "a file's name", port)
        end
        return {{host = host, port = port, family = 'AF_UNIX', type = options.type, protocol = 0}}
    elseif host ~= nil then
        -- URLs put an IPv6 address in brackets.
        host = arguments.text(call, 'host', host):match('^%[(.*:.*)%]$') or host
    end
    local service = read_service(call, port)
    local family, kind, protocol, flags = read_hints(call, options)
    local addresses = native.parse_address(host, service, family, kind, protocol, flags)
    if addresses then
        return addresses
    elseif not turns:acquire(time_left()) then
        return nil, errors.timed_out()
    end
    local ok, result, err = lowlevel.try(with_descriptors, look_up, time_left,
        host, service, family, kind, protocol, flags)
    turns:release()
    if not ok then
        lowlevel.rethrow(result, err)
    end
    return result, err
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
    arguments.no_more(call, ...)
    if type(timeout) == 'table' and options == nil then
        timeout, options = nil, timeout
    end
    return lookup.resolve(call, host, port or 0, arguments.countdown(call, timeout),
        check.options(call, options, OPTIONS))
end

return lookup
