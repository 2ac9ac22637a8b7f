-- Positions, which users store: docs/files.md has the format. Later releases must read version 1.
local check = require('fiber.base.check')
local errors = require('fiber.base.errors')

local SAMPLE = 256
-- The largest prime below 2^44, so that no product leaves the whole numbers of a double.
local MODULUS = 17592186044399

---An offset in a file, and the bytes by which that file is known again.
---@class fiber.io.Place
---@field offset integer
---@field head string The first bytes of the file, as far as they lie before the offset.
---@field tail string The last bytes before the offset.

---@class fiber.io.SavedPlace
---@field inode number
---@field offset integer
---@field fingerprint number
---@field is_done boolean It had a successor and was read to its end, so it may be gone.

local position = {SAMPLE = SAMPLE, START = {offset = 0, head = '', tail = ''}}

---@param place fiber.io.Place
---@param text string What the file has there.
---@param count? integer How much of it to pass; by default all.
---@return fiber.io.Place
function position.advance(place, text, count)
    count = count or #text
    return {
        offset = place.offset + count,
        head = place.head .. text:sub(1, math.min(SAMPLE - #place.head, count)),
        tail = (place.tail .. text:sub(math.max(count - SAMPLE + 1, 1), count)):sub(-SAMPLE),
    }
end

local function add_bytes(sum, text)
    local bytes = {text:byte(1, -1)}
    for i = 1, #bytes do
        sum = (sum * 257 + bytes[i] + 1) % MODULUS
    end
    return sum
end

-- A loader asks for the position after each line, and the head stays the same.
local last = {head = '', sum = 0}

---@param place fiber.io.Place
---@return number
function position.fingerprint(place)
    last = last.head == place.head and last or {head = place.head, sum = add_bytes(0, place.head)}
    return add_bytes(last.sum, place.tail)
end

---@param since number
---@param files {inode: number, place: fiber.io.Place, is_done: boolean?}[]
---@return string
function position.encode(since, files)
    local parts = {('v1,%.0f'):format(since)}
    for _, file in ipairs(files) do
        parts[#parts + 1] = ('%.0f:%.0f:%.0f%s'):format(file.inode, file.place.offset,
            position.fingerprint(file.place), file.is_done and ':done' or '')
    end
    return table.concat(parts, ',')
end

---@param call string
---@param text any White space around it is passed over.
---@return number since
---@return fiber.io.SavedPlace[]
function position.decode(call, text)
    check.type(call, 'position', text, 'string')
    local version, since, rest = text:match('^%s*v(%d+),(%d*)(%S*)%s*$')
    if version and version ~= '1' then
        errors.misuse('%s: the position has version %s, and needs a later release', call, version)
    end
    local places = {}
    while rest and rest ~= '' do
        local inode, offset, sum, flag, more = rest:match('^,(%-?%d+):(%d+):(%d+)([^,]*)(.*)$')
        rest = inode and #offset < 16 and (flag == '' or flag == ':done') and more or nil
        places[#places + 1] = rest and {inode = inode + 0.0, offset = tonumber(offset),
            fingerprint = tonumber(sum), is_done = flag ~= ''}
    end
    if not rest or since == '' then
        check.fail(call, 'position', 'a result of stream:position()', text)
    end
    return tonumber(since) --[[@as number]], places
end

---@param path string
---@param cause string A format.
---@return fiber.Error
function position.gap(path, cause, ...)
    return errors.new('Gap', 'there is a gap in %s: %s', path, cause:format(...))
end

return position
