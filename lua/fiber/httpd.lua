-- An HTTP/1.1 server. See docs/httpd.md.
local is_installed, why_not = pcall(require, 'fiber.llhttp')
if not is_installed then
    error('fiber.httpd needs the rock fiber-ev-httpd, which builds on llhttp: '
        .. tostring(why_not), 0)
end

local Session = require('fiber.httpd.session')
local arguments = require('fiber.io.arguments')
local check = require('fiber.base.check')
local fiber = require('fiber')
local lowlevel = require('fiber.lowlevel')
local modules = require('fiber.base.modules')

---@alias fiber.httpd.Handler fun(request: fiber.httpd.Request): string|fiber.httpd.Response|nil,
---any

---@class fiber.httpd.Options
---@field tls? fiber.tls.ServerOptions
---@field prepare? fun(server: fiber.Server): integer? As for tcp_server.
---@field max_connections? integer
---@field max_head? integer
---@field max_body? number
---@field head_timeout? number
---@field idle_timeout? number
---@field io_timeout? number For a body, in either direction, without progress.
---@field timeout? number A handler's deadline.

local CALL = 'httpd.serve'
local DEFAULTS = {
    tls = false, prepare = false, max_connections = math.huge,
    max_head = 64 * 1024, max_body = 16 * 1024 * 1024,
    head_timeout = 10, idle_timeout = 60, io_timeout = 30, timeout = false,
}

---@class fiber.httpd.Server
---@field package _listener fiber.Server
---@field package _sessions table<fiber.httpd.Session, true> Weak, so some may have ended.
---@field _is_closed? boolean
---@field _is_draining? boolean
local Server = {}

local metatable = {__index = Server, __name = 'fiber.httpd.server'}

---@return fiber.Address
function Server:name()
    check.self('server:name', self, metatable, 'server')
    return self._listener:name()
end

---Stops accepting. Connections that are open go on.
---@return true
function Server:close()
    check.self('server:close', self, metatable, 'server')
    self._is_closed = true
    for session in pairs(self._sessions) do
        session:set_idle(session.is_idle)
    end
    return self._listener:close()
end

metatable.__close = Server.close

---Answers the requests that have come, and closes all connections. At `timeout` it cancels the
---handlers, and waits for their clean-up.
---@param timeout? number
---@return boolean have_all_ended By themselves.
---@return fiber.Error? err
function Server:drain(timeout, ...)
    check.self('server:drain', self, metatable, 'server')
    check.no_more('server:drain', ...)
    local time_left = arguments.countdown('server:drain', timeout)
    lowlevel.check_can_wait()
    self._is_draining = true
    for session in pairs(self._sessions) do
        fiber.shield(session.drain, session)
    end
    return self._listener:drain(time_left())
end

local function read_settings(handler, options)
    check.type(CALL, 'handler', handler, 'function')
    local settings = {handler = handler}
    for name, default in pairs(DEFAULTS) do
        local value = options[name]
        if value == nil then
            value = default or nil
        elseif name:find('^max_') then
            value = check.count(CALL, name, value, name == 'max_body' and 0 or 1)
        elseif name:find('timeout$') then
            value = check.to_number(value) and tonumber(value) > 0 and tonumber(value)
                or check.fail(CALL, name, 'a number of seconds above 0', value)
        else
            check.type(CALL, name, value, name == 'tls' and 'table' or 'function')
        end
        settings[name] = value
    end
    return settings
end

---@class fiber.httpd
local httpd = {router = require('fiber.httpd.router')}

---Listens, and calls `handler(request)` for each request, on its connection's fiber.
---@param host string? As for tcp_server.
---@param port integer|string
---@param handler fiber.httpd.Handler
---@param options? fiber.httpd.Options
---@return fiber.httpd.Server? server
---@return fiber.Address|fiber.Error|nil address_or_error
function httpd.serve(host, port, handler, options, ...)
    check.no_more(CALL, ...)
    local settings = read_settings(handler, check.options(CALL, options, DEFAULTS))
    -- It loads lua-cjson, which could not be opened once clients have all descriptors.
    pcall(fiber.json.decode, '0')
    local server = setmetatable({_sessions = setmetatable({}, {__mode = 'k'})}, metatable)
    local fields = {
        name = 'httpd', prepare = settings.prepare, max_connections = settings.max_connections,
        handler = function(stream, peer)
            local session = Session.new(server, settings, stream, peer)
            server._sessions[session] = true
            return session:run()
        end,
    }
    local tls = settings.tls and {timeout = settings.head_timeout}
    for name, value in pairs(settings.tls or {}) do
        tls[name] = value
    end
    local listen = tls and fiber.tls.server or fiber.socket.tcp_server
    local listener, address_or_error = listen(host, port, fields, tls)
    server._listener = listener --[[@as fiber.Server]]
    return listener and server, address_or_error
end

return modules.publish('fiber.httpd', httpd)
