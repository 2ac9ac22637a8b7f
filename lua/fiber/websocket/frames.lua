-- The frames of RFC 6455. The two VMs have no bitwise operator in common, hence the arithmetic.
local errors = require('fiber.base.errors')
local llhttp = require('fiber.llhttp')
local wires = require('fiber.httpd.wire')

local byte, char, floor = string.byte, string.char, math.floor

local frames = {text = 1, binary = 2, close = 8, ping = 9, pong = 10}

local KINDS = {[0] = 'continuation', 'text', 'binary', [8] = 'close', [9] = 'ping', [10] = 'pong'}
local HIGH_BIT, LONGEST_CONTROL = 128, 125
-- A long payload is taken in parts, so that input never piles up. The mask's size divides it.
local PART = 16 * 1024

local function to_bytes(number, count)
    return count == 0 and '' or to_bytes(floor(number / 256), count - 1) .. char(number % 256)
end

local function to_number(bytes)
    -- A float, since an integer would wrap.
    local number = 0.0
    for position = 1, #bytes do
        number = number * 256 + byte(bytes, position)
    end
    return number
end

---The error that says how a WebSocket has ended.
---@param code integer
---@param reason string
---@return fiber.websocket.Ending
function frames.ending(code, reason)
    ---@class fiber.websocket.Ending: fiber.Error
    local err = errors.new('Closed', 'the WebSocket is closed (%d%s)', code,
        reason == '' and '' or ': ' .. reason:gsub('%c', '?'))
    err.code, err.reason = code, reason
    return err
end

---Whether a close frame may have it.
function frames.is_valid_code(code)
    return code >= 1000 and code <= 1014 and not (code >= 1004 and code <= 1006)
        or code >= 3000 and code <= 4999
end

---@param kind string
---@param payload string
---@param is_masked boolean
---@return string
function frames.encode(kind, payload, is_masked)
    local size, mask = #payload, is_masked and llhttp.new_mask()
    local length = size < 126 and size or size < 65536 and 126 or 127
    return char(HIGH_BIT + frames[kind], (mask and HIGH_BIT or 0) + length)
        .. to_bytes(size, length == 126 and 2 or length == 127 and 8 or 0)
        .. (mask and mask .. llhttp.apply_mask(payload, mask) or payload)
end

---The payload of a close frame. 1005 stands for no code.
function frames.encode_close(code, reason)
    return code == 1005 and '' or to_bytes(code, 2) .. reason
end

---@return fiber.Error ending
---@return boolean is_valid
function frames.decode_close(payload)
    local code, reason = floor(to_number(payload:sub(1, 2))), payload:sub(3)
    if payload ~= '' and not frames.is_valid_code(code) then
        return frames.ending(1002, 'a close has a bad code'), false
    elseif not llhttp.is_utf8(reason) then
        return frames.ending(1007, 'a reason is not UTF-8'), false
    end
    return frames.ending(payload == '' and 1005 or code, reason), true
end

local function require_that(condition, code, reason)
    if not condition then
        frames.ending(code, reason):raise()
    end
end

---@class fiber.websocket.Source
---@field is_client boolean
---@field settings fiber.websocket.Settings
---@field take fun(self, count: integer): string
---@field on_control fun(self, kind: string, payload: string)

---Reads a message, and the control frames before and within it. Raises the ending that a breach of
---the protocol calls for.
---@param source fiber.websocket.Source
---@return string data
---@return string? kind
function frames.read_message(source)
    local pieces, room, message_kind = {}, source.settings.max_message, nil
    repeat
        local first, second = byte(source:take(2), 1, 2)
        local is_final, kind, size = first >= HIGH_BIT, KINDS[first % HIGH_BIT], second % HIGH_BIT
        require_that(kind, 1002, 'a frame has a reserved bit or opcode')
        require_that((second >= HIGH_BIT) ~= source.is_client, 1002,
            'a client must mask its frames, and a server must not')
        local is_control = first % HIGH_BIT >= frames.close
        if is_control then
            require_that(is_final and size <= LONGEST_CONTROL, 1002, 'a control frame is too long')
        else
            require_that((kind == 'continuation') == (message_kind ~= nil), 1002,
                'fragments are out of order')
            size = size < 126 and size or to_number(source:take(size == 126 and 2 or 8))
            require_that(size <= room, 1009, 'a message is too long')
            room, message_kind = room - size, message_kind or kind
        end
        local mask, payload = not source.is_client and source:take(4), ''
        while size > 0 do
            payload = source:take(size < PART and floor(size) or PART)
            payload, size = mask and llhttp.apply_mask(payload, mask) or payload, size - PART
            if not is_control then
                wires.collect(pieces, payload)
            end
        end
        if is_control then
            source:on_control(kind, payload)
        end
    until is_final and not is_control
    local data = table.concat(pieces)
    require_that(message_kind == 'binary' or llhttp.is_utf8(data), 1007, 'a text is not UTF-8')
    return data, message_kind
end

return frames
