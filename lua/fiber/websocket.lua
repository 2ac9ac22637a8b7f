-- A WebSocket client. See docs/httpd.md.
local is_installed, llhttp = pcall(require, 'fiber.llhttp')
if not is_installed then
    error('fiber.websocket needs the rock fiber-ev-httpd, which builds on llhttp: '
        .. tostring(llhttp), 0)
end

local check = require('fiber.base.check')
local errors = require('fiber.base.errors')
local fiber = require('fiber')
local headers = require('fiber.httpd.headers')
local links = require('fiber.websocket.link')
local lowlevel = require('fiber.lowlevel')
local new_handle = require('fiber.websocket.handle')
local target = require('fiber.httpd.target')
local wires = require('fiber.httpd.wire')

---@class fiber.websocket.ClientOptions: fiber.websocket.Options
---@field headers? fiber.httpd.Headers
---@field tls? fiber.tls.ConnectOptions For wss.
---@field timeout? number For connecting and the handshake; 30 by default.

local CALL = 'websocket.connect'
local OPTIONS = {
    max_message = true, ping_interval = true, protocols = true, headers = true, tls = true,
    timeout = true,
}
local PORTS = {ws = 80, wss = 443}
local MAX_HEAD = 256 * 1024

local function parse_url(url)
    check.type(CALL, 'url', url, 'string')
    local scheme, authority, path = url:match('^(%a+)://([^/?#]+)/?([!-"$-~]*)$')
    local host, port = target.split_host(authority or '')
    if not (scheme and PORTS[scheme:lower()] and host) or host == '' then
        -- The URL is not quoted, since it may hold a password.
        errors.misuse('%s: url must be such as ws://host:port/path or wss://host/path, in ASCII, '
            .. 'with no space, password or fragment', CALL)
    end
    return {
        is_secure = scheme:lower() == 'wss', authority = authority, host = host,
        port = tonumber(port) or PORTS[scheme:lower()], path = '/' .. path,
    }
end

local function format_request(url, key, protocols, extra_headers)
    local lines, given = headers.format(CALL, extra_headers, {host = true})
    return ('GET %s HTTP/1.1\r\nHost: %s\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n'
        .. 'Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: %s\r\n%s%s\r\n'):format(
        url.path, given.host or url.authority, key, protocols[1]
            and 'Sec-WebSocket-Protocol: ' .. table.concat(protocols, ', ') .. '\r\n' or '', lines)
end

local function failure(problem, status)
    ---@class fiber.websocket.HandshakeError: fiber.Error
    local err = errors.new('HttpError', '%s: %s', CALL, problem)
    err.status = status
    return nil, err
end

local function read_head(wire)
    local head = {}
    while true do
        local has_more, err = wire:fill()
        if err then
            return nil, err
        elseif not has_more then
            return failure('the server closed the connection')
        end
        local taken, is_complete, _, problem =
            llhttp.parse_head(wire.parser, wire.input, wire.taken, head)
        wire.taken = taken
        if is_complete then
            return head
        elseif is_complete == false then
            return failure('the response is not HTTP: ' .. problem)
        end
    end
end

local function shake_hands(wire, request, key, protocols, settings)
    local is_sent, write_error = wire:send(request)
    local head, err = read_head(wire)
    if not (is_sent and head) then
        return nil, write_error or err
    elseif head.status ~= 101 then
        return failure('the server answered with status ' .. head.status, head.status)
    end
    local given = head.headers
    local protocol = given['sec-websocket-protocol']
    if not headers.has(given.upgrade, 'websocket') or not headers.has(given.connection, 'upgrade')
        or given['sec-websocket-accept'] ~= llhttp.answer_key(key) then
        return failure("the server's handshake is not valid")
    elseif given['sec-websocket-extensions']
        or protocol and not headers.has(table.concat(protocols, ','), protocol, true) then
        return failure('the server chose a protocol or an extension that was not offered')
    end
    return new_handle(links.new(wire, settings, true), protocol)
end

local function open(url, tls_options, ...)
    local connect = url.is_secure and fiber.tls.connect or fiber.socket.tcp_connect
    local stream, err = connect(url.host, url.port, url.is_secure and tls_options or nil)
    if not stream then
        return nil, err
    end
    local wire = wires.new(stream, llhttp.new_parser(true, MAX_HEAD, math.huge))
    local has_returned, result, detail = lowlevel.try(shake_hands, wire, ...)
    if not (has_returned and result) then
        stream:close()
    end
    if not has_returned then
        lowlevel.rethrow(result, detail)
    end
    return result, detail
end

---@class fiber.websocket
local websocket = {}

---@param url string With the scheme ws or wss.
---@param options? fiber.websocket.ClientOptions
---@return fiber.WebSocket? ws
---@return fiber.Error? err
function websocket.connect(url, options, ...)
    check.no_more(CALL, ...)
    options = check.options(CALL, options, OPTIONS)
    local place, settings, key = parse_url(url), links.read_settings(CALL, options),
        llhttp.new_key()
    local protocols = options.protocols or {}
    local request = format_request(place, key, protocols, options.headers or {})
    local is_in_time, result, err = fiber.with_timeout(
        check.timeout(CALL, 'timeout', options.timeout or 30),
        open, place, options.tls, request, key, protocols, settings)
    if not is_in_time then
        return nil, result
    end
    return result, err
end

return require('fiber.base.modules').publish('fiber.websocket', websocket)
