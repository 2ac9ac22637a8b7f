-- fiber.io.follow: a daemon supplies a stream with the whole lines of the files that have had a
-- name. It holds the stream weakly, and reads only as far ahead as the stream asks.
local native = require('fiber.core').io
local errors = require('fiber.base.errors')
local fiber = require('fiber')
local inotify = require('fiber.io.inotify')
local lowlevel = require('fiber.lowlevel')
local position = require('fiber.io.position')
local Rotation = require('fiber.io.rotation')
local positions = require('fiber.io.stream').positions
local system = require('fiber.io.system')

local errno, kinds = native.constants.errno, native.constants.kind
local PIECE = 64 * 1024
-- An unfinished line that is longer is passed on, and meets the limit of its reader.
local LONGEST_HELD = 16 * 1024 * 1024
-- inotify misses the writes of other machines, so the daemon also looks now and then.
local LOOK_SECONDS, UNWATCHED_LOOK_SECONDS = 1, 0.1
-- How long the next file waits for the end of an unfinished line.
local LINE_SECONDS = 0.5
-- Between two looks on behalf of a reader that is behind.
local PAUSE_SECONDS = 0.01

---@class fiber.io.Follower
---@field stream fiber.Stream[] Weak.
---@field rotation fiber.io.Rotation
---@field hungry fiber.Cond Signalled when the stream wants more, or is closed.
---@field was_wanted? boolean Whether it did at the last step.
---@field fed integer How many bytes the stream has been given.
---@field unread {file: fiber.io.LogFile, place: fiber.io.Place, start: integer, text: string}[]
---@field look_at number
---@field is_running? boolean
---@field failure? any For the next read that the buffer does not meet.

---Forgets the pieces that have been read. Returns how many bytes that makes, and whether the stream
---wants more; or nil if it is closed.
local function catch_up(self)
    local wants_more, taken = native.supply(self.stream[1])
    while taken and self.unread[1] and self.unread[1].start + #self.unread[1].text <= taken do
        table.remove(self.unread, 1)
    end
    return taken, wants_more
end

---Where the user's reads have got in the file.
local function place_of(self, file, taken)
    for _, piece in ipairs(self.unread) do
        if piece.file == file then
            local count = math.max(taken - piece.start, 0)
            return position.advance(piece.place, piece.text, count)
        end
    end
    return file.given
end

local function tell_position(self)
    local taken, files, saved = catch_up(self), self.rotation.files, {}
    for index, file in ipairs(files) do
        local place = place_of(self, file, taken)
        local is_read = place.offset >= file.size and not file.gap
        if file.handle or not is_read then
            saved[#saved + 1] =
                {inode = file.inode, place = place, is_done = is_read and index < #files}
        end
    end
    return position.encode(self.rotation.since, saved)
end

local function pass_on(self, file, last_piece, ending)
    local text = table.concat(file.held or {}) .. last_piece
    native.supply(self.stream[1], text .. ending)
    self.unread[#self.unread + 1] = {file = file, place = file.given, start = self.fed, text = text}
    self.fed = self.fed + #text + #ending
    file.given, file.held = position.advance(file.given, text), nil
end

local function read_on(self, file)
    local tail = file.read.tail
    -- The tail comes in the same call as the new bytes, so no truncation can fall between the two.
    local text = assert(file.handle:pread(#tail + math.min(file.size - file.read.offset, PIECE),
        file.read.offset - #tail))
    if #text <= #tail or text:sub(1, #tail) ~= tail then
        self.look_at = 0
        return false
    end
    text = text:sub(#tail + 1)
    file.read, file.line_ends_at = position.advance(file.read, text), nil
    if not file.has_text then
        -- A writer that keeps its offset through a truncation leaves a hole before its next line.
        local start = text:find('[^%z]') or #text + 1
        file.given = position.advance(file.given, text:sub(1, start - 1))
        text, file.has_text = text:sub(start), start <= #text
    end
    local whole = text:match('^.*()\n')
        or file.read.offset - file.given.offset > LONGEST_HELD and #text
    if whole then
        pass_on(self, file, text:sub(1, whole), '')
    end
    if (whole or 0) < #text then
        file.held = file.held or {}
        table.insert(file.held, text:sub((whole or 0) + 1))
    end
    return true
end

local function is_left(files, index)
    for later = index + 1, #files do
        if files[later].size > 0 or files[later].gap then
            return true
        end
    end
    return not files[index].handle
end

local function fail(self, err)
    self.failure = err
    native.supply(self.stream[1], '', true)
end

---Returns whether it has got on.
local function give_next(self)
    local files = self.rotation.files
    for index, file in ipairs(files) do
        if file.gap then
            return fail(self, file.gap)
        elseif file.read.offset < file.size then
            return read_on(self, file)
        elseif file.held and is_left(files, index) then
            file.line_ends_at = file.line_ends_at
                or fiber.now() + (file.handle and LINE_SECONDS or 0)
            if fiber.now() < file.line_ends_at then
                self.look_at = math.min(self.look_at, file.line_ends_at)
                return false
            end
            pass_on(self, file, '', '\n')
            return true
        end
    end
end

local function step(self)
    local rotation = self.rotation
    inotify.dispatch()
    if rotation.is_stale or fiber.now() >= self.look_at then
        self.look_at = fiber.now() + LOOK_SECONDS
        rotation:look()
        self.look_at = fiber.now()
            + (rotation.is_watched and LOOK_SECONDS or UNWATCHED_LOOK_SECONDS)
        rotation:prune(function(file)
            return place_of(self, file, catch_up(self) or 0).offset >= file.size
        end)
    end
    self.was_wanted = select(2, catch_up(self)) or false
    return self.was_wanted and give_next(self)
end

local function await_work(self)
    local taken, wants_more = catch_up(self)
    if taken and not wants_more then
        fiber.select({{wait = self.hungry}}, PAUSE_SECONDS)
    end
    -- The stream may have asked for more during the last step, or that pause.
    if select(2, catch_up(self)) == self.was_wanted and not self.rotation.is_stale then
        local events = inotify.stream
        fiber.select({{wait = self.hungry}, {wait = self.rotation.changed},
            events and {wait = events}}, math.max(self.look_at - fiber.now(), 0))
    end
end

local function supply_until_closed(self)
    while catch_up(self) do
        local ok, result = lowlevel.try(fiber.shield, step, self)
        if not ok then
            fail(self, result)
        end
        if not (ok and result) then
            await_work(self)
        end
        lowlevel.share_thread()
        fiber.testcancel()
    end
end

---The end of a fiber.run cancels all daemons. The stream's next read starts another.
local function stand_down(self)
    self.is_running = false
    if native.supply(self.stream[1], '', true) == nil then
        self.rotation:close()
    end
end

local function ensure_daemon(self)
    if not self.is_running then
        local daemon = fiber.new(lowlevel.finally, stand_down, self, supply_until_closed, self)
        self.is_running = true
        daemon:set_daemon(true)
        daemon:name('follow')
    end
end

---Returns the failure that the reader is to get, if there is one.
local function answer_alert(self)
    ensure_daemon(self)
    local failure = self.failure
    self.failure = nil
    for _, file in ipairs(failure and self.rotation.files or {}) do
        file.gap = file.gap ~= failure and file.gap or nil
    end
    native.supply(self.stream[1], '', false)
    self.hungry:signal()
    return failure
end

---The start of the line that is unfinished at `size`, unless that is too long.
local function find_line_start(file, size)
    for finish = size, math.max(size - LONGEST_HELD, 1), -PIECE do
        local start = math.max(finish - PIECE, 0)
        local newline = assert(file.handle:pread(finish - start, start)):match('^.*()\n')
        if newline or start == 0 then
            return start + (newline or 0)
        end
    end
    return size
end

local function begin(self, status, from_start, since, places)
    if places then
        self.rotation:resume(since, places)
    else
        local file = self.rotation:start(status ~= nil)
        if file and not from_start and status.size <= file.size then
            Rotation.skip_to(file, find_line_start(file, status.size))
        end
    end
    step(self)
    ensure_daemon(self)
end

---@param path string
---@param from_start boolean
---@param since? number With `places`, the position.
---@param places? fiber.io.SavedPlace[]
---@return fiber.Stream? stream
---@return fiber.Error? err
return function(path, from_start, since, places)
    -- Before any other fiber runs, so that none can add a line that would pass for an old one.
    local status, err = system.stat_readable(path, path)
    if status and system.kind_of(status) == kinds.S_IFDIR then
        return nil, system.error(path, errno.EISDIR)
    elseif status and system.kind_of(status) ~= kinds.S_IFREG then
        return nil, errors.new('SystemError', '%s: not a regular file', path)
    elseif err and (err.errno ~= errno.ENOENT or path == '') then
        return nil, err
    end
    local self = {hungry = fiber.cond(), fed = 0, unread = {}, look_at = 0}
    local stream, failure =
        native.open_supplied({self.hungry, function() return answer_alert(self) end})
    if not stream then
        return nil, failure
    end
    self.stream = setmetatable({stream}, {__mode = 'v'})
    self.rotation = Rotation.new(path)
    positions[stream] = function() return tell_position(self) end
    local ok, cause, traceback = lowlevel.try(begin, self, status, from_start, since, places)
    if ok then
        return stream
    end
    stream:close()
    self.rotation:close()
    if not (errors.is_error(cause) and (cause.type == 'Gap' or cause.type == 'SystemError')) then
        lowlevel.rethrow(cause, traceback)
    end
    return nil, cause
end
