-- A connection, with what has been read from it and is not parsed yet. HTTP and WebSocket share it,
-- so no byte is lost at an upgrade.
local fiber = require('fiber')

-- How long a peer may go on sending once all is said: in all, and without a byte.
local LINGER_SECONDS, LINGER_PAUSE = 5, 0.5
local SMALL_PIECE = 512

---@class fiber.httpd.Wire
---@field stream fiber.Stream
---@field parser? userdata Until an upgrade.
---@field input string
---@field taken integer How many bytes of `input` are parsed.
local wire = {}

local metatable = {__index = wire}

---@return fiber.httpd.Wire
function wire.new(stream, parser)
    return setmetatable({stream = stream, parser = parser, input = '', taken = 0}, metatable)
end

---Reads more input.
---@param timeout? number
---@return boolean has_more
---@return fiber.Error? err None at the end of the stream.
function wire:fill(timeout)
    if self.taken > 0 then
        self.input, self.taken = self.taken < #self.input and self.input:sub(self.taken + 1) or '',
            0
    end
    local data, err = self.stream:read_some(nil, timeout)
    if not data or data == '' then
        return false, err
    end
    self.input = self.input .. data
    return true
end

---Writes all of `data`, unless `patience` seconds pass in which the peer takes nothing.
---@return true? ok
---@return fiber.Error? err
function wire:send(data, patience)
    local count, err = self.stream:write(data, patience)
    ---@cast err any
    if count then
        return true
    elseif err.type == 'TimedOut' and err.written > 0 then
        return self:send(data:sub(err.written + 1), patience)
    end
    -- A close would go on offering the rest to a peer that takes nothing.
    pcall(self.stream.linger, self.stream, true, 0)
    return nil, err
end

---Throws input away until the peer closes. Many a peer reads only when it has sent everything, and
---a close before that would fail its write, so that it never learns why it was refused.
function wire:linger()
    local deadline = fiber.now() + LINGER_SECONDS
    repeat
        self.taken = #self.input
    until not self:fill(LINGER_PAUSE) or fiber.now() > deadline
end

---Adds to a list for table.concat. A peer that sends single bytes must not get a slot for each.
---@param pieces string[]
---@param piece string
function wire.collect(pieces, piece)
    local count = #pieces
    if count > 0 and #pieces[count] < SMALL_PIECE then
        pieces[count] = pieces[count] .. piece
    else
        pieces[count + 1] = piece
    end
end

return wire
