-- An open WebSocket, on either side. A fiber of its own reads it, so that pings and closes are
-- answered whatever the user's code is doing. That fiber never waits for a write while the link is
-- open: two peers that did would wait for each other.
local check = require('fiber.base.check')
local errors = require('fiber.base.errors')
local fiber = require('fiber')
local frames = require('fiber.websocket.frames')
local headers = require('fiber.httpd.headers')
local lowlevel = require('fiber.lowlevel')

---@class fiber.websocket.Options
---@field max_message? number
---@field ping_interval? number
---@field protocols? string[] The preferred one first.

---@class fiber.websocket.Settings
---@field max_message number
---@field ping_interval number

-- The bytes of messages that may wait for `receive`. Once our close is out, the peer's answer lies
-- behind all that the systems have buffered.
local READ_AHEAD, READ_AHEAD_TO_CLOSE, OVERHEAD = 64 * 1024, 16 * 1024 * 1024, 128
-- How long the peer has to answer our close, and the user to take the messages before the peer's.
local CLOSE_SECONDS, CATCH_UP_SECONDS = 2, 0.25
local NO_CLOSE_FRAME = 1006

---@class fiber.websocket.Link: fiber.websocket.Source
---@field wire fiber.httpd.Wire
---@field first? table Of the messages that wait for `receive`: each is {data, kind, the next}.
---@field last? table
---@field queued integer Their bytes.
---@field owed? table The ping or pong that a fiber is sending, as {kind, payload}.
---@field change fiber.Cond
---@field send_error? fiber.websocket.Ending Why nothing more can be sent.
---@field ending? fiber.websocket.Ending Why nothing more will be queued.
---@field has_peer_closed? boolean By a valid close.
---@field is_cut? boolean Whether the stream is closed.
local Link = {}

local metatable = {__index = Link}

---@param options fiber.websocket.Options
---@return fiber.websocket.Settings
function Link.read_settings(call, options)
    local protocols = options.protocols or {}
    for position = 1, check.list(call, 'protocols', protocols) do
        headers.check_token(call, 'each of protocols', protocols[position])
    end
    local interval = check.to_number(options.ping_interval or 30) or 0
    return {
        max_message = check.count(call, 'max_message', options.max_message or 16 * 1024 * 1024, 0),
        ping_interval = interval > 0 and interval
            or check.fail(call, 'ping_interval', 'a number of seconds above 0',
                options.ping_interval),
    }
end

local function start_daemon(start, fn, ...)
    local f = start(fn, ...)
    if f:status() ~= 'dead' then
        f:set_daemon(true)
    end
end

local function cut(self, reason)
    self.ending = self.ending or frames.ending(NO_CLOSE_FRAME, reason)
    self.send_error, self.is_cut = self.send_error or self.ending, true
    self.wire.stream:close()
    self.change:broadcast()
end

---Whether `err` is one by which this link has told of its end.
function Link:has_given(err)
    return err ~= nil and (rawequal(err, self.ending) or rawequal(err, self.send_error))
end

local function write(self, kind, payload, timeout)
    local stream = self.wire.stream
    local has_returned, result, detail =
        lowlevel.try(stream.write, stream, frames.encode(kind, payload, self.is_client), timeout)
    if has_returned and result then
        return true
    end
    local err = has_returned and detail or result
    -- After half a frame the peer can make sense of nothing. But if the connection has broken, the
    -- peer's last messages may still be there to read.
    if errors.is_error(err) and (err.written or 0) > 0 and err.type ~= 'SystemError' then
        cut(self, 'a send was cut short: ' .. err.message)
    end
    if not has_returned then
        lowlevel.rethrow(result, detail)
    end
    self.send_error = self.send_error or frames.ending(NO_CLOSE_FRAME, err.message)
    return nil, self.send_error
end

---@return true? ok
---@return fiber.Error? err
function Link:send(kind, payload)
    if self.send_error then
        return nil, self.send_error
    end
    return write(self, kind, payload)
end

local function send_close(self, code, reason, timeout)
    if not self.send_error then
        self.send_error = frames.ending(code, reason)
        self.change:broadcast()
        write(self, 'close', frames.encode_close(code, reason), timeout)
    end
end

local function send_owed(self)
    repeat
        local owed = self.owed
        self:send(owed[1], owed[2])
    until owed == self.owed
    self.owed = nil
end

---Sends a ping or a pong without waiting. Of those that cannot go out yet, the last is enough.
local function owe(self, kind, payload)
    local has_sender = self.owed
    self.owed = {kind, payload}
    if not has_sender then
        start_daemon(fiber.create, send_owed, self)
    end
end

local function fill(self)
    local has_pinged, was_held_up = false, false
    while not self.ending do
        local has_more, err = self.wire:fill(self.settings.ping_interval)
        if has_more then
            return
        elseif not err or err.type ~= 'TimedOut' then
            cut(self, err and err.message or 'the peer left without a close')
        -- A slow reader cannot answer a ping that lies behind our data, but it does make room.
        elseif has_pinged and not (was_held_up and not self.owed) then
            cut(self, 'the peer is silent')
        else
            owe(self, 'ping', '')
            has_pinged, was_held_up = true, self.owed ~= nil
        end
    end
    self.ending:raise()
end

function Link:take(count)
    local wire = self.wire
    while #wire.input - wire.taken < count do
        fill(self)
    end
    wire.taken = wire.taken + count
    return wire.input:sub(wire.taken - count + 1, wire.taken)
end

function Link:on_control(kind, payload)
    if kind == 'ping' then
        owe(self, 'pong', payload)
    elseif kind == 'close' then
        local ending, is_valid = frames.decode_close(payload)
        self.has_peer_closed = is_valid
        ending:raise()
    end
end

local function queue_message(self, data, kind)
    local message = {data, kind, nil}
    if self.first then
        self.last[3] = message
    end
    self.first, self.last = self.first or message, message
    self.queued = self.queued + #data + OVERHEAD
    self.change:broadcast()
end

local function read_messages(self)
    local pong_due
    while not self.ending do
        if self.queued < (self.send_error and READ_AHEAD_TO_CLOSE or READ_AHEAD) then
            queue_message(self, frames.read_message(self))
        elseif pong_due and fiber.now() >= pong_due then
            -- The peer's pings are not being read, so it needs another sign of life.
            pong_due = nil
            owe(self, 'pong', '')
        else
            pong_due = pong_due or fiber.now() + self.settings.ping_interval / 2
            self.change:wait(math.max(pong_due - fiber.now(), 0))
        end
    end
    self.ending:raise()
end

---Waits until `is_met(self)`, or the timeout. Even under 0 the link's fiber gets a turn.
local function await(self, is_met, timeout)
    local deadline = timeout and fiber.now() + timeout
    while not is_met(self) and self.change:wait(timeout and math.max(timeout, 0)) do
        timeout = deadline and deadline - fiber.now()
        if timeout and timeout <= 0 then
            return
        end
    end
end

local function has_news(self) return self.queued > 0 or self.ending end
local function has_caught_up(self) return self.queued == 0 or self.send_error end
local function is_cut(self) return self.is_cut end

local function conclude(self, _, ending, traceback)
    if not errors.is_error(ending) or ending.type ~= 'Closed' then
        lowlevel.rethrow(ending, traceback)
    end
    -- The replies to the last messages could not follow our close.
    await(self, has_caught_up, CATCH_UP_SECONDS)
    send_close(self, ending.code, ending.reason, self.settings.ping_interval)
    self.ending = self.ending or ending
    self.change:broadcast()
    -- It is for the server to end the connection, but a peer at fault may still be sending.
    if not self.is_cut and (self.is_client
        or not self.has_peer_closed and self.wire.stream:shutdown('W')) then
        self.wire:linger()
    end
end

local function let_go(self)
    pcall(send_close, self, 1001, '', 0)
    self.ending = self.ending or self.send_error
    cut(self)
end

local function run(self)
    fiber.self():name('websocket')
    lowlevel.finally(let_go, self, conclude, self, lowlevel.try(read_messages, self))
end

---@param wire fiber.httpd.Wire After the handshake.
---@param settings fiber.websocket.Settings
---@param is_client boolean
---@return fiber.websocket.Link
function Link.new(wire, settings, is_client)
    wire.parser = nil
    local self = setmetatable({
        wire = wire, settings = settings, is_client = is_client, change = fiber.cond(), queued = 0,
    }, metatable)
    start_daemon(fiber.new, run, self)
    return self
end

---@return string? data
---@return any kind_or_error
function Link:receive(timeout)
    await(self, has_news, timeout)
    if self.queued == 0 then
        -- The stream is read on another fiber, so it cannot tell the caller's pool itself.
        lowlevel.mark('cut_short')
        return nil, self.ending or errors.timed_out()
    end
    local data, kind, following = self.first[1], self.first[2], self.first[3]
    self.first, self.last = following, following and self.last
    self.queued = self.queued - #data - OVERHEAD
    self.change:broadcast()
    return data, kind
end

local function shake_hands(self, code, reason, is_patient)
    -- A cancelled fiber that waited again would be abandoned.
    if lowlevel.is_cancelled() then
        return send_close(self, code, reason, 0)
    end
    send_close(self, code, reason, self.settings.ping_interval)
    await(self, is_cut, CLOSE_SECONDS)
    -- A slow reader may not have come to our close yet. If it sent something to a closed socket,
    -- the reset would take the messages that it has not read.
    if is_patient and not self.is_cut and self.wire.stream:shutdown('W') then
        await(self, is_cut, self.settings.ping_interval)
    end
end

---A cancellation only ends the wait for the peer's answer.
---@param is_patient? boolean For a close whose failure nobody would be told of.
---@return true? ok
---@return fiber.Error? err
function Link:close(code, reason, is_patient)
    local was_open = not self.send_error
    local ok, err, traceback = lowlevel.try(shake_hands, self, code, reason, is_patient)
    cut(self, 'the peer did not answer the close')
    if not ok and not lowlevel.is_cancellation(err) then
        lowlevel.rethrow(err, traceback)
    elseif was_open and self.ending.code == NO_CLOSE_FRAME then
        return nil, self.ending
    end
    return true
end

---Closes it with 1001 in the background.
function Link:leave()
    if not self.ending then
        start_daemon(fiber.new, self.close, self, 1001, '')
    end
end

return Link
