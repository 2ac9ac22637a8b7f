-- setsockopt, getsockopt and linger.
local check = require('fiber.base.check')
local native = require('fiber.core').io
local errno = require('fiber.tarantool.errno')
local object = require('fiber.tarantool.socket.object')

local Socket, constants = object.methods, native.constants
local begin, fail = object.begin, object.fail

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
---@return integer? errno
local function read_level(level)
    if type(level) == 'string' then
        level = level:lower():gsub('^ipproto_', ''):gsub('^sol_', '')
        if level == 'socket' then
            return SOL_SOCKET
        end
    end
    return object.constant(constants.protocol, level),
        type(level) == 'string' and errno.EPROTOTYPE or errno.EINVAL
end

---@return integer option
---@return string name
local function read_option(level, option)
    local name = tostring(option):upper()
    local number = object.constant(constants.option, option)
    if not number or type(option) == 'string' and name:match('^%w+_') ~= PREFIXES[level] then
        error('Unknown socket option name: ' .. tostring(option), 0)
    elseif name == 'SO_LINGER' then
        error('Use s:linger([active[, timeout]])', 0)
    end
    return number, name
end

local function read_int(call, name, value)
    if type(value) == 'boolean' then
        return value and 1 or 0
    end
    return check.count(call, name, tonumber(value or '') or value, -2 ^ 31, 2 ^ 31 - 1)
end

function Socket:setsockopt(given_level, given_option, value)
    local stream, level, failure = begin(self), read_level(given_level)
    if not level then
        return fail(self, failure --[[@as integer]], false)
    end
    local option, name = read_option(level, given_option)
    if READ_ONLY[name] then
        error(('Socket option %s is read only'):format(name), 0)
    elseif TEXTUAL[name] then
        check.type('socket:setsockopt', 'value', value, 'string')
    else
        value = read_int('socket:setsockopt', 'value', value)
    end
    return object.conclude(self, native.socket_set_option(stream, level, option, value))
end

function Socket:getsockopt(given_level, given_option)
    local stream, level, failure = begin(self), read_level(given_level)
    if not level then
        return fail(self, failure --[[@as integer]], false)
    end
    local option, name = read_option(level, given_option)
    local value, err = native.socket_get_option(stream, level, option, TEXTUAL[name])
    return value or fail(self, err)
end

function Socket:linger(is_active, seconds)
    local stream = begin(self)
    if is_active == nil then
        local flag, result = native.socket_get_option(stream, SOL_SOCKET, SO_LINGER)
        if not flag then
            return fail(self, result)
        end
        return flag ~= 0, result
    end
    seconds = read_int('socket:linger', 'timeout', seconds or 0)
    local ok, err =
        native.socket_set_option(stream, SOL_SOCKET, SO_LINGER, is_active and 1 or 0, seconds)
    if not ok then
        return fail(self, err --[[@as fiber.Error]])
    end
    return is_active, seconds
end
