-- The server's side of a WebSocket.
local check = require('fiber.base.check')
local headers = require('fiber.httpd.headers')
local links = require('fiber.websocket.link')
local llhttp = require('fiber.llhttp')
local lowlevel = require('fiber.lowlevel')
local new_handle = require('fiber.websocket.handle')
local response = require('fiber.httpd.response')

---@class fiber.websocket.ServerOptions: fiber.websocket.Options
---@field origins? string[] Other sites whose pages may connect; '*' for any.

---@class fiber.httpd.Offer: fiber.websocket.Settings
---@field fn function
---@field protocol? string

local CALL = 'request:websocket'
local OPTIONS = {max_message = true, ping_interval = true, protocols = true, origins = true}

local upgrade = {}

local function normalise(site)
    return (site:lower():gsub('/$', ''):gsub(':80$', ''):gsub(':443$', ''))
end

---A browser lets a page of any site connect, with the user's cookies.
local function is_welcome(request, origins)
    local origin = request.headers.origin and normalise(request.headers.origin)
    local host = origin and origin:match('^[^/]+://(.*)$')
    local is_listed = false
    for position = 1, check.list(CALL, 'origins', origins) do
        check.type(CALL, 'each of origins', origins[position], 'string')
        local site = normalise(origins[position])
        is_listed = is_listed or site == '*' or site == origin or site == host
    end
    return not origin or is_listed or host == normalise(request.headers.host or '')
end

---@param request fiber.httpd.Request
---@return fiber.httpd.Response
function upgrade.offer(request, fn, options)
    check.type(CALL, 'fn', fn, 'function')
    options = check.options(CALL, options, OPTIONS)
    local offer, given = links.read_settings(CALL, options), request.headers
    ---@cast offer fiber.httpd.Offer
    local key = given['sec-websocket-key'] or ''
    if not is_welcome(request, options.origins or {}) then
        return response.plain(403, 'the Origin is another site')
    elseif request.method ~= 'GET' or request._is_http_1_0 or request._has_more
        or not headers.has(given.upgrade, 'websocket')
        or not headers.has(given.connection, 'upgrade')
        or #key ~= 24 or not key:find('^[%w+/]+==$') then
        return response.plain(400, 'this is not a WebSocket handshake')
    elseif given['sec-websocket-version'] ~= '13' then
        return response.plain(426, nil, {Upgrade = 'websocket', ['Sec-WebSocket-Version'] = 13})
    end
    for _, name in ipairs(options.protocols or {}) do
        if not offer.protocol and headers.has(given['sec-websocket-protocol'], name, true) then
            offer.protocol = name
        end
    end
    request._upgrade, offer.fn = offer, fn
    return {status = 101, headers = {
        Upgrade = 'websocket',
        ['Sec-WebSocket-Accept'] = llhttp.answer_key(key),
        ['Sec-WebSocket-Protocol'] = offer.protocol,
    }}
end

---Calls the function that was offered, and closes the WebSocket after it.
---@param session fiber.httpd.Session
---@param offer fiber.httpd.Offer
function upgrade.serve(session, offer)
    session.link = links.new(session.wire, offer, false)
    if session.server._is_draining then
        session:drain()
    end
    local has_returned, first, second =
        lowlevel.try(offer.fn, new_handle(session.link, offer.protocol))
    local has_failed, err, traceback = lowlevel.has_failed(has_returned, first, second)
    -- A peer that has left is no failure of the server's.
    local status = has_failed and not session.link:has_given(err)
        and response.report(err, traceback)
    local is_leaving = status == 503 or session.server._is_draining
    session.link:close(is_leaving and 1001 or status and 1011 or 1000, '', not is_leaving)
end

return upgrade
