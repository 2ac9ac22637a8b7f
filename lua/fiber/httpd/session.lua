-- One connection to the server: its requests, one after the other.
local fiber = require('fiber')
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
---@field is_peer_sending? boolean Whether the last request was answered before its end.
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
    if self.server._is_closed and self.fiber:status() ~= 'dead' then
        self.fiber:set_daemon(is_idle or false)
    end
end

---Never waits.
function Session:drain()
    if self.link then
        self.link:leave()
    elseif self.is_idle and self.fiber:status() ~= 'dead' and not self.wire.stream:readable(0) then
        self.is_idle = false
        self.wire.stream:close()
    end
end

---Returns what is wrong with a head that llhttp has accepted.
local function find_problem(self, request)
    local host, coding = request.headers.host, request.headers['transfer-encoding']
    if host and host ~= self.valid_host and not target.split_host(host)
        or not (host or request._is_http_1_0) then
        return 'there must be one valid Host'
    elseif coding and (coding:lower() ~= 'chunked' or request._is_http_1_0) then
        return 'the only Transfer-Encoding is chunked, in HTTP/1.1'
    elseif request.method == 'CONNECT' then
        return 'this server is no proxy'
    end
    self.valid_host = host
    return not request.path and target.parse(request) or nil
end

---Returns the result that refuses the request, if there is one; or false if no request has begun.
local function read_head(self, request, patience)
    local wire, deadline = self.wire, nil
    while true do
        if wire.taken < #wire.input then
            local taken, is_complete, status, problem =
                llhttp.parse_head(wire.parser, wire.input, wire.taken, request)
            wire.taken = taken
            if is_complete ~= nil then
                problem = problem or find_problem(self, request)
                return problem and response.plain(status or 400, problem)
            end
        end
        if request.method or wire.taken < #wire.input then
            deadline = deadline or fiber.now() + self.settings.head_timeout
            local has_more, err = wire:fill(deadline - fiber.now())
            if not has_more then
                return response.plain(requests.explain_silence(err))
            end
        else
            self:set_idle(true)
            local has_more = wire:fill(patience)
            self:set_idle(false)
            if not has_more then
                return false
            end
        end
    end
end

local function call_within(timeout, handler, request)
    local is_in_time, result, err = fiber.with_timeout(timeout, handler, request)
    return not is_in_time and response.plain(503) or result, err
end

local function call_handler(settings, request)
    local result, err
    if settings.timeout then
        result, err = call_within(settings.timeout, settings.handler, request)
    else
        result, err = settings.handler(request)
    end
    if not result and lowlevel.has_failed(true, result, err) then
        lowlevel.rethrow(err)
    end
    return response.check(request, result)
end

---A drain ends a connection after the requests that have arrived on it.
local function is_drained(self)
    if not (self.has_looked or lowlevel.is_cancelled()) then
        self.has_looked = true
        self.wire:fill(0)
    end
    return self.wire.taken == #self.wire.input
end

---Takes what `try` gave for `call_handler`. Returns whether to read another request, and
---the offer if the connection is upgraded.
local function answer(self, request, ok, status, lines, body, length, given)
    if not ok then
        status, lines, body, length, given =
            response.check(request, response.plain(response.report(status, lines)))
    end
    -- A body's function may yet read the request's. Any other unread body is skipped if it is here.
    if request._has_more and type(body) == 'function' then
        requests.invite(request)
    elseif request._has_more then
        requests.parse_body(request)
    end
    local is_last = request._is_last or request._has_more or lowlevel.is_cancelled()
        or self.server._is_draining and is_drained(self)
    local may_go_on = response.send(request, is_last, status, lines, body, length, given)
    request._session = nil
    self.is_peer_sending = request._has_more and status ~= 408
    if may_go_on and status == 101 then
        return false, request._upgrade
    end
    return may_go_on
end

local function serve_request(self, patience)
    -- It has all its keys, so that it does not have to grow.
    ---@type table
    local request = setmetatable({
        method = false, target = false, path = false, headers = false, query = {}, params = {},
        peer = self.peer, _session = self,
    }, requests.metatable)
    local refusal = read_head(self, request, patience)
    -- A handler may change `method`, but not what the client expects.
    if request.method == 'HEAD' then
        request._is_head = true
    end
    if refusal then
        self.is_peer_sending = refusal.status ~= 408
        return response.send(request, true, response.check(request, refusal))
    elseif refusal == nil then
        return answer(self, request, lowlevel.try(call_handler, self.settings, request))
    end
end

function Session:run()
    local settings, server = self.settings, self.server
    local may_go_on, offer = serve_request(self, server._is_draining and NEWCOMER_SECONDS
        or math.min(settings.head_timeout, settings.idle_timeout))
    while may_go_on do
        -- Behind a proxy, the next request is another user's.
        lowlevel.clear_storage()
        may_go_on, offer = serve_request(self, server._is_draining and 0 or settings.idle_timeout)
    end
    if offer then
        return upgrade.serve(self, offer)
    elseif self.is_peer_sending and not lowlevel.is_cancelled()
        and self.wire.stream:shutdown('W') then
        self.wire:linger()
    end
end

return Session
