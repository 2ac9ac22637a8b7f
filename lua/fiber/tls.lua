-- TLS on OpenSSL, as a layer under the streams of fiber.socket.
local is_installed, openssl = pcall(require, 'fiber.openssl')
if not is_installed then
    error('fiber.tls needs the rock fiber-ev-tls, which builds on OpenSSL 3 (on Debian, '
        .. 'libssl-dev): ' .. tostring(openssl), 0)
end

local arguments = require('fiber.io.arguments')
local check = require('fiber.base.check')
local contexts = require('fiber.tls.contexts')
local native = require('fiber.core').io
local errors = require('fiber.base.errors')
local lowlevel = require('fiber.lowlevel')
local settings = require('fiber.tls.settings')
local socket = require('fiber.socket')

local CONNECT_OPTIONS = settings.names('source', 'source_port')
local SERVER_OPTIONS = settings.names('on_handshake_error')
local WRAP_OPTIONS = settings.names('server')

---@class fiber.tls.ConnectOptions: fiber.tls.Options, fiber.ConnectOptions

---@class fiber.tls.ServerOptions: fiber.tls.Options
---@field on_handshake_error? fun(err: fiber.Error, from: fiber.Address)

---@class fiber.tls.WrapOptions: fiber.tls.Options
---@field server? boolean Whether this is the server's side.

---@class fiber.tls.Certificate
---@field subject string Such as 'CN=alice,O=Example'.
---@field issuer string
---@field names string[] Its alternative names: hosts, addresses, URIs and mailboxes.
---@field fingerprint string SHA-256, in lower-case hexadecimal.

---@class fiber.tls.Info
---@field version string Such as 'TLSv1.3'.
---@field cipher string
---@field alpn? string
---@field server_name? string What the client sent as SNI.
---@field certificate? fiber.tls.Certificate The peer's.

---@type table<fiber.Stream, fiber.openssl.Session>
local sessions = setmetatable({}, {__mode = 'k'})

---@class fiber.tls
local tls = {}

local function shake_hands(stream, context, chosen, timeout)
    local session, transport = openssl.new_session(context, chosen.host, chosen.alpn)
    sessions[stream] = session
    -- Whatever was read ahead must pass for TLS, or a third party could add to it unseen.
    openssl.feed(session, native.add_transport(stream, transport))
    return native.flush_stream(stream, timeout)
end

---After half a handshake a stream is of no use, so it is closed unless that succeeds.
local function secure(call, stream, context, chosen, timeout)
    local ok, err = errors.or_close(stream, shake_hands, stream, context, chosen, timeout)
    if ok then
        return stream
    end
    err.message = err.message:gsub('^stream:flush', call)
    return nil, err
end

---Connects and shakes hands, all within `options.timeout`.
---@param host string A name, an address or 'unix/'.
---@param port integer|string
---@param options? fiber.tls.ConnectOptions
---@return fiber.Stream? stream
---@return fiber.Error? err
function tls.connect(host, port, options, ...)
    local call = 'tls.connect'
    check.no_more(call, ...)
    check.type(call, 'host', host, 'string')
    options = check.options(call, options, CONNECT_OPTIONS)
    local chosen = settings.read(call, options, false, host ~= 'unix/' and host or nil)
    local time_left = arguments.countdown(call, chosen.timeout)
    local context, err = contexts.find(call, chosen)
    if not context then
        return nil, err
    end
    local stream, failure = socket.tcp_connect(host, port, time_left(),
        {source = options.source, source_port = options.source_port})
    if not stream then
        return nil, failure
    end
    return secure(call, stream, context, chosen, time_left())
end

---Starts TLS on an open socket, and returns that same stream. A failed handshake closes it.
---@param stream fiber.Stream
---@param options fiber.tls.WrapOptions
---@return fiber.Stream? stream
---@return fiber.Error? err
function tls.wrap(stream, options, ...)
    local call = 'tls.wrap'
    check.no_more(call, ...)
    if not rawequal(getmetatable(stream), native.stream_metatable) then
        check.fail(call, 'stream', 'a stream', stream)
    elseif not pcall(stream.fd, stream) then
        errors.misuse('%s: the stream is closed', call)
    elseif not stream:name() then
        errors.misuse('%s: the stream must be a socket, not a pipe or a file', call)
    end
    options = check.options(call, options, WRAP_OPTIONS)
    check.optional(call, 'server', options.server, 'boolean')
    local chosen = settings.read(call, options, options.server == true)
    lowlevel.check_can_wait()
    local context, err = contexts.find(call, chosen)
    if not context then
        return nil, err
    end
    return secure(call, stream, context, chosen, chosen.timeout)
end

---As socket.tcp_server. The handler is called once the handshake has succeeded.
---@param host string?
---@param port integer|string
---@param handler fiber.ConnectionHandler|fiber.ServerOptions
---@param options fiber.tls.ServerOptions
---@return fiber.Server? server
---@return fiber.Address|fiber.Error|nil address_or_error
function tls.server(host, port, handler, options, ...)
    local call = 'tls.server'
    check.no_more(call, ...)
    local fields = {}
    for name, value in pairs(type(handler) == 'table' and handler or {handler = handler}) do
        fields[name] = value
    end
    options = check.options(call, options, SERVER_OPTIONS)
    local serve, on_failure = fields.handler, options.on_handshake_error
    check.type(call, 'handler', serve, 'function')
    check.optional(call, 'on_handshake_error', on_failure, 'function')
    local chosen = settings.read(call, options, true)
    if chosen.timeout <= 0 then
        check.fail(call, 'timeout', 'above 0', options.timeout)
    end
    local current_context, err = contexts.follow(call, chosen)
    if not current_context then
        return nil, err
    end
    local server, address
    function fields.handler(connection, from)
        local time_left = arguments.countdown(call, chosen.timeout)
        ---@cast server fiber.Server
        ---@type any, any
        local ok, failure = server:await_input(connection, time_left())
        if ok then
            ok, failure = secure(call, connection, current_context(), chosen, time_left())
        elseif failure.type == 'Closed' then
            -- A drain has begun, and this client has no request to finish.
            return
        end
        if ok then
            return serve(connection, from)
        end
        connection:close()
        -- Any stranger can make a handshake fail, so it is told only to those who ask.
        if on_failure then
            on_failure(failure, from)
        end
    end
    server, address = socket.tcp_server(host, port, fields)
    return server, address
end

---What the handshake agreed on; or nil, if the stream is plain or closed.
---@param stream fiber.Stream
---@return fiber.tls.Info?
function tls.info(stream)
    if not rawequal(getmetatable(stream), native.stream_metatable) then
        check.fail('tls.info', 'stream', 'a stream', stream)
    end
    local session = sessions[stream]
    return session and openssl.describe(session) or nil
end

return require('fiber.base.modules').publish('fiber.tls', tls)
