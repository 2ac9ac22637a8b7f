-- What the user has of a WebSocket. The link's fiber does not hold it, so it can be collected.
local arguments = require('fiber.io.arguments')
local check = require('fiber.base.check')
local errors = require('fiber.base.errors')
local frames = require('fiber.websocket.frames')
local llhttp = require('fiber.llhttp')
local vm = require('fiber.base.vm')

local KINDS = {text = 'text', binary = 'binary'}
local LONGEST_REASON = 123

---@class fiber.WebSocket
---@field protocol? string The one that was agreed on.
---@field package _link fiber.websocket.Link
local WebSocket = {}

local metatable = {__index = WebSocket, __name = 'fiber.websocket'}

local function link_of(call, ws, ...)
    check.self(call, ws, metatable, 'WebSocket')
    check.no_more(call, ...)
    return ws._link
end

---Sends one message, whole. It waits while the peer does not read.
---@param data string
---@param kind? 'text'|'binary'
---@return true? ok
---@return fiber.Error? err
function WebSocket:send(data, kind, ...)
    local link = link_of('ws:send', self, ...)
    check.type('ws:send', 'data', data, 'string')
    kind = KINDS[kind or 'text'] or arguments.choice('ws:send', 'kind', kind, KINDS)
    if kind == 'text' and not llhttp.is_utf8(data) then
        errors.misuse("ws:send: a text must be UTF-8; send other bytes as 'binary'")
    end
    return link:send(kind, data)
end

---@param timeout? number
---@return string? data
---@return any kind_or_error 'text' or 'binary'; or 'TimedOut', or 'Closed' with `code` and
---`reason`.
function WebSocket:receive(timeout, ...)
    local link = link_of('ws:receive', self, ...)
    local data, kind = link:receive(timeout and (check.to_number(timeout)
        or check.fail('ws:receive', 'timeout', 'a number', timeout)) or nil)
    -- Used after the wait, so that the WebSocket cannot be collected during it.
    return self._link and data, kind
end

---For a loop over the messages. It ends with the WebSocket, and `receive` then tells why.
---@return fun(): string?, 'text'|'binary'
function WebSocket:messages(...)
    link_of('ws:messages', self, ...)
    return function() return self:receive() end
end

---Sends a close, and waits briefly for the peer's.
---@param code? integer 1000 by default.
---@param reason? string
---@return true? ok
---@return fiber.Error? err
function WebSocket:close(code, reason, ...)
    local link = link_of('ws:close', self, ...)
    code, reason = check.count('ws:close', 'code', code or 1000, 0), reason or ''
    if not frames.is_valid_code(code) then
        check.fail('ws:close', 'code', '1000 to 1003, 1007 to 1014, or 3000 to 4999', code)
    elseif type(reason) ~= 'string' or #reason > LONGEST_REASON or not llhttp.is_utf8(reason) then
        check.fail('ws:close', 'reason', ('UTF-8 of up to %d bytes'):format(LONGEST_REASON), reason)
    end
    return link:close(code, reason)
end

function metatable.__close(self, err)
    self._link:close(err == nil and 1000 or 1011, '')
end

---@param link fiber.websocket.Link
---@param protocol? string
---@return fiber.WebSocket
return function(link, protocol)
    -- On a server, the end of the handler closes it.
    local sentinel = link.is_client and vm.on_collect(function() pcall(link.leave, link) end) or nil
    return setmetatable({protocol = protocol, _link = link, _sentinel = sentinel}, metatable)
end
