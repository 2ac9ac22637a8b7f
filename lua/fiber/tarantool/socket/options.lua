-- setsockopt, getsockopt and linger.
local check = require('fiber.base.check')
local native = require('fiber.core').io
local errno = require('fiber.tarantool.errno')
local object = require('fiber.tarantool.socket.object')

local constants, define = native.constants, object.define

local SOL_SOCKET, SO_LINGER = constants.level.SOL_SOCKET, constants.option.SO_LINGER
local PREFIXES = {
    [SOL_SOCKET] = 'SO_', [constants.protocol.tcp] = 'TCP_', [constants.protocol.ipv6] = 'IPV6_',
}
local READ_ONLY = {
    SO_ACCEPTCONN = true, SO_DOMAIN = true, SO_ERROR = true, SO_PEERCRED = true,
    SO_PROTOCOL = true, SO_TYPE = true,
}
local TEXTUAL = {SO_BINDTODEVICE = true, TCP_CONGESTION = true}

---@return integer? level
---@return integer option_or_errno
---@return string? name
local function read_option(given_level, option)
    local text = type(given_level) == 'string'
        and given_level:lower():gsub('^ipproto_', ''):gsub('^sol_', '')
    local level = text == 'socket' and SOL_SOCKET
        or object.constant(constants.protocol, text or given_level)
    local name, number = tostring(option):upper(), object.constant(constants.option, option)
    if not level then
        return nil, text and errno.EPROTOTYPE or errno.EINVAL
    elseif not number or type(option) == 'string' and name:match('^%w+_') ~= PREFIXES[level] then
        error('Unknown socket option name: ' .. tostring(option), 0)
    elseif name == 'SO_LINGER' then
        error('Use s:linger([active[, timeout]])', 0)
    end
    return level, number, name
end

local function read_int(call, name, value)
    if type(value) == 'boolean' then
        return value and 1 or 0
    end
    return check.count(call, name, tonumber(value or '') or value, -2 ^ 31, 2 ^ 31 - 1)
end

define('setsockopt', false, function(stream, given_level, given_option, value)
    local level, option, name = read_option(given_level, given_option)
    if not level then
        return nil, option
    elseif READ_ONLY[name] then
        error(('Socket option %s is read only'):format(name), 0)
    elseif TEXTUAL[name] then
        check.type('socket:setsockopt', 'value', value, 'string')
    else
        value = read_int('socket:setsockopt', 'value', value)
    end
    return native.socket_set_option(stream, level, option, value)
end)

define('getsockopt', nil, function(stream, given_level, given_option)
    local level, option, name = read_option(given_level, given_option)
    if not level then
        return nil, option, false
    end
    return native.socket_get_option(stream, level, option, TEXTUAL[name])
end)

define('linger', nil, function(stream, is_active, seconds)
    if is_active == nil then
        return stream:linger()
    end
    seconds = read_int('socket:linger', 'timeout', seconds or 0)
    local ok, err =
        native.socket_set_option(stream, SOL_SOCKET, SO_LINGER, is_active and 1 or 0, seconds)
    return ok and is_active, err or seconds
end)
