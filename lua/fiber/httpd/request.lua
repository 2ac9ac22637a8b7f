-- What a handler is given, and the reading of its body.
local check = require('fiber.base.check')
local errors = require('fiber.base.errors')
local headers = require('fiber.httpd.headers')
local json = require('fiber.json')
local llhttp = require('fiber.llhttp')
local lowlevel = require('fiber.lowlevel')
local upgrade = require('fiber.httpd.upgrade')
local wires = require('fiber.httpd.wire')

---@class fiber.httpd.Request
---@field method string
---@field target string As it was sent.
---@field path string Decoded.
---@field query table<string, string|string[]>
---@field params table<string, string> Set by a router.
---@field headers table<string, string> By lower-case name.
---@field peer fiber.Address
---@field _session? fiber.httpd.Session Until the response is out.
---@field _has_more? boolean Whether a part of the body is not parsed yet.
---@field _is_http_1_0? boolean
---@field _is_head? boolean
---@field _is_last? boolean Whether the client wants the connection closed.
---@field _escaped_path? string
---@field _is_invited? boolean
---@field _failure? fiber.Error Of reading the body.
---@field _pieces? string[] What `body` has got so far.
---@field _body? string
---@field _upgrade? fiber.httpd.Offer
local Request = {}

local metatable = {__index = Request, __name = 'fiber.httpd.request'}

local requests = {metatable = metatable}

local function refusal(status, cause)
    ---@class fiber.httpd.RequestError: fiber.Error
    local err = errors.new('RequestError', 'httpd: bad request: %s', cause)
    err.status, err.cause = status, cause
    return err
end

---The status and the cause for what `wire:fill` has failed with.
---@param err fiber.Error?
function requests.explain_silence(err)
    if err and err.type == 'TimedOut' then
        return 408, 'the rest of the request did not come in time'
    end
    return 400, 'the connection ended in the middle of the request'
end

---Returns what has been read of the body and not yet parsed, or false if that is malformed.
---@param request fiber.httpd.Request
function requests.parse_body(request)
    local wire = request._session.wire
    local taken, piece, outcome, problem = llhttp.parse_body(wire.parser, wire.input, wire.taken)
    wire.taken = taken
    if not piece then
        request._failure = refusal(outcome, problem)
    elseif outcome then
        request._has_more = false
    end
    return piece
end

---Tells a client that waits for leave to send its body.
---@param request fiber.httpd.Request
function requests.invite(request)
    local session = assert(request._session)
    if not request._is_invited and not request._is_http_1_0
        and headers.has(request.headers.expect, '100-continue') then
        request._is_invited = true
        session.wire:send('HTTP/1.1 100 Continue\r\n\r\n', session.settings.io_timeout)
    end
end

local function next_piece(call, request)
    while true do
        local session = request._session
        if request._failure then
            lowlevel.rethrow(request._failure)
        elseif not session then
            errors.misuse('%s: the request has been answered', call)
        elseif not request._has_more then
            return ''
        end
        ---@cast session -?
        local piece = requests.parse_body(request)
        if piece and piece ~= '' then
            return piece
        elseif piece and request._has_more then
            requests.invite(request)
            local has_more, err = session.wire:fill(session.settings.io_timeout)
            request._failure = not has_more and refusal(requests.explain_silence(err)) or nil
        end
    end
end

---The next piece of the body, and '' at its end.
---@return string
function Request:read(...)
    check.self('request:read', self, metatable, 'request')
    check.no_more('request:read', ...)
    return next_piece('request:read', self)
end

local function whole_body(call, request, ...)
    check.self(call, request, metatable, 'request')
    check.no_more(call, ...)
    -- They are kept in the request, so that a call that is cancelled loses none.
    request._pieces = request._pieces or {}
    while not request._body do
        local piece = next_piece(call, request)
        wires.collect(request._pieces, piece)
        if piece == '' then
            request._body, request._pieces = table.concat(request._pieces), nil
        end
    end
    return request._body
end

---All of the body that `read` has not taken. It may be asked for again.
---@return string
function Request:body(...)
    return whole_body('request:body', self, ...)
end

---The body as JSON.
---@return any
function Request:decode(...)
    local ok, value, traceback = lowlevel.try(json.decode, whole_body('request:decode', self, ...))
    if not ok and errors.is_error(value) and value.type == 'JsonError' then
        refusal(400, (value.message:gsub('^json%.decode', 'the body is not JSON'))):raise()
    elseif not ok then
        lowlevel.rethrow(value, traceback)
    end
    return value
end

---A result that upgrades the connection and calls `fn`, or else one that refuses the request.
---@param fn fun(ws: fiber.WebSocket): ...
---@param options? fiber.websocket.ServerOptions
---@return fiber.httpd.Response
function Request:websocket(fn, options, ...)
    check.self('request:websocket', self, metatable, 'request')
    check.no_more('request:websocket', ...)
    return upgrade.offer(self, fn, options)
end

return requests
