-- One connection to the server: its requests, one after the other.
local fiber = require('fiber')
local links = require('fiber.websocket.link')
local llhttp = require('fiber.llhttp')
local lowlevel = require('fiber.lowlevel')
local requests = require('fiber.httpd.request')
local response = require('fiber.httpd.response')
local target = require('fiber.httpd.target')
local upgrade = require('fiber.httpd.upgrade')
local wires = require('fiber.httpd.wire')

-- A client that is accepted during a drain has had no time yet to send its request.
local NEWCOMER_SECONDS = 0.25

---@class fiber.httpd.Session
---@field server fiber.httpd.Server
---@field settings table The options of `serve`, and `handler`.
---@field wire fiber.httpd.Wire
---@field peer fiber.Address
---@field fiber fiber.Fiber
---@field is_idle? boolean Whether it waits for the first byte of a request.
---@field valid_host? string The last Host, which need not be checked again.
---@field has_looked? boolean For pipelined requests, since the drain began.
---@field link? fiber.websocket.Link
local Session = {}

local metatable = {__index = Session}

---@return fiber.httpd.Session
function Session.new(server, settings, stream, peer)
    return setmetatable({
        server = server, settings = settings, peer = peer, fiber = fiber.self(),
        wire = wires.new(stream, llhttp.new_parser(false, settings.max_head, settings.max_body)),
    }, metatable)
end

---Once the server is closed, a connection that is only kept alive does not keep the script running.
function Session:set_idle(is_idle)
    self.is_idle = is_idle
    if self.server._is_closed then
        self.fiber:set_daemon(is_idle or false)
    end
end

---Never waits.
function Session:drain()
    if self.link then
        self.link:leave()
    elseif self.is_idle and not self.wire.stream:readable(0) then
        self.is_idle = false
        self.wire.stream:close()
    end
end

---Returns what is wrong with a head that llhttp has accepted.
local function find_problem(self, request)
    local host, coding = request.headers.host, request.headers['transfer-encoding']
    if not host and request._is_http_1_1
        or host and host ~= self.valid_host and not target.split_host(host) then
        return 'there must be one valid Host'
    elseif coding and (coding:lower() ~= 'chunked' or not request._is_http_1_1) then
        return 'the only Transfer-Encoding is chunked, in HTTP/1.1'
    elseif request.method == 'CONNECT' then
        return 'this server is no proxy'
    end
    self.valid_host = host
    return target.parse(request)
end

---Returns true and whether the client wants to keep the connection; or false, a status and its
---cause; or nothing, if no request has begun.
local function read_head(self, request, patience)
    local wire, deadline = self.wire, nil
    while true do
        if wire:has_input() then
            local taken, is_complete, first, second, is_http_1_1 =
                llhttp.parse_head(wire.parser, wire.input, wire.taken, request)
            wire.taken = taken
            if is_complete then
                request._has_more, request._is_http_1_1 = first, is_http_1_1
                local problem = find_problem(self, request)
                if problem then
                    return false, 400, problem
                end
                return true, second
            elseif is_complete == false then
                return false, first, second
            end
        end
        if request.method or wire:has_input() then
            deadline = deadline or fiber.now() + self.settings.head_timeout
            local has_more, err = wire:fill(deadline - fiber.now())
            if not has_more then
                return false, requests.explain_silence(err)
            end
        else
            self:set_idle(true)
            local has_more = wire:fill(patience)
            self:set_idle(false)
            if not has_more then
                return
            end
        end
    end
end

local function call_handler(settings, request)
    local is_in_time, result, err = fiber.with_timeout(settings.timeout, settings.handler, request)
    if not result and lowlevel.has_failed(true, result, err) then
        lowlevel.rethrow(err)
    end
    return response.check(request, not is_in_time and response.plain(503) or result)
end

---A drain ends a connection after the requests that have arrived on it.
local function is_drained(self)
    if self.server._is_draining and not self.has_looked then
        self.has_looked = true
        self.wire:fill(0)
    end
    return self.server._is_draining and not self.wire:has_input()
end

---Returns whether to go on with the connection, and if not, whether the client may still be
---sending.
local function serve_request(self, patience)
    local request, settings = requests.new(self), self.settings
    local is_valid, keeps_alive, cause = read_head(self, request, patience)
    if is_valid == nil then
        return false
    end
    local reply
    if is_valid then
        local ok, result, traceback = lowlevel.try(call_handler, settings, request)
        reply = ok and result
            or response.check(request, response.plain(response.report(result, traceback)))
    else
        reply = response.check(request, response.plain(keeps_alive, cause))
    end
    -- A body's function may yet read the request's. Any other unread body is skipped if it is here.
    if is_valid and request._has_more and type(reply.body) ~= 'function' then
        requests.parse_body(request)
    elseif is_valid and request._has_more then
        requests.invite(request)
    end
    local is_unread = not is_valid or request._has_more
    local is_last = is_unread or not keeps_alive or reply.closes or lowlevel.is_cancelled()
        or is_drained(self)
    local may_go_on = response.send(self.wire, request, reply, is_last, settings.io_timeout)
    request._session = nil
    if may_go_on and reply.status == 101 then
        self.link = links.new(self.wire, request._upgrade.settings, false)
        if self.server._is_draining then
            self:drain()
        end
        upgrade.serve(self.link, request._upgrade)
        return false
    end
    return may_go_on, (not is_valid or request._has_more) and reply.status ~= 408
end

function Session:run()
    local settings, server = self.settings, self.server
    local may_go_on, is_sending = serve_request(self, server._is_draining and NEWCOMER_SECONDS
        or math.min(settings.head_timeout, settings.idle_timeout))
    while may_go_on do
        -- Behind a proxy, the next request is another user's.
        lowlevel.clear_storage()
        may_go_on, is_sending =
            serve_request(self, server._is_draining and 0 or settings.idle_timeout)
    end
    if is_sending and self.wire.stream:shutdown('W') then
        self.wire:linger()
    end
end

return Session
