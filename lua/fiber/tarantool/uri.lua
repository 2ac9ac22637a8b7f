-- `parse` and `format` of Tarantool's `uri` module. Besides a URL, it takes what a server listens
-- on: a port, "host:port" or the path of a Unix socket.
local vm = require('fiber.base.vm')

local uri = {}

local UNIX = 'unix/'

local function to_text(value)
    return vm.is_number(value) and vm.number_to_text(value) or value
end

local function parse_authority(parts, authority)
    local user, place = authority:match('^(.*)@(.*)$')
    if user then
        parts.login, parts.password = user:match('^([^:]*):(.*)$')
        parts.login = parts.login or user
    end
    place = place or authority
    local host, rest = place:match('^%[([%x:.]+)%](.*)$')
    parts.ipv6 = host
    if not host then
        host, rest = place:match('^([^:%[%]]+)(.*)$')
        parts.ipv4 = host and host:match('^%d+%.%d+%.%d+%.%d+$')
    end
    parts.host, parts.service = host, host and rest:match('^:(%w+)$')
    return host and (rest == '' or rest == ':' or parts.service) and parts
end

local function parse_params(query)
    local params = {}
    for name, sign, value in query:gmatch('([^&=]+)(=?)([^&]*)') do
        params[name] = params[name] or {}
        params[name][#params[name] + 1] = sign ~= '' and value or nil
    end
    return params
end

local function parse(text)
    if text:find('^%d+$') then
        return {service = text}
    end
    local parts = {fragment = text:match('#(.*)$'), query = text:match('^[^#?]*%?([^#]*)')}
    parts.params = parts.query and parts.query ~= '' and parse_params(parts.query) or nil
    text = text:match('^[^#?]*')
    parts.scheme = text:match('^(%a[%w+.-]*)://')
    text = parts.scheme and text:sub(#parts.scheme + #'://' + 1) or text
    local user, socket, path = text:match('^([^/]-@?)unix/:([^:]+):?(.*)$')
    if not socket and not parts.scheme and text:find('^%.?/') then
        user, socket, path = '', text, ''
    end
    if socket then
        parse_authority(parts, user .. 'unix')
        parts.host, parts.service, parts.unix = UNIX, socket, socket
    else
        path = text:match('/.*$') or ''
    end
    parts.path = path ~= '' and path or nil
    return socket and parts or parse_authority(parts, text:match('^[^/]*'))
end

---@param text string|integer
---@return table<string, any>? parts Nil if it is no URI.
function uri.parse(text)
    if type(text) ~= 'string' and type(text) ~= 'number' then
        error('Usage: uri.parse(string)', 2)
    end
    text = to_text(text)
    return not text:find('[%c ]') and parse(text) or nil
end

---@param parts table<string, any>
---@param shows_password? boolean
---@return string
function uri.format(parts, shows_password)
    if type(parts) ~= 'table' then
        error('Usage: uri.format(table [, include_password])', 2)
    end
    local function around(before, value, after)
        return value and before .. to_text(value) .. (after or '') or ''
    end
    local host = parts.host and parts.host:find(':') and '[' .. parts.host .. ']' or parts.host
    local password = around(':', shows_password and parts.password)
    return around('', parts.scheme, '://') .. around('', parts.login, password .. '@')
        .. around('', host) .. around(host and ':' or '', parts.service)
        .. around(host == UNIX and ':' or '', parts.path)
        .. around('?', parts.query) .. around('#', parts.fragment)
end

return uri
