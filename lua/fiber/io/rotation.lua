-- The files that have had one name, oldest first, kept open through rotation and truncation.
-- Its calls on the disk wait, and raise their failures. The list is in order at each such wait.
local fiber = require('fiber')
local fio = require('fiber.fio')
local inotify = require('fiber.io.inotify')
local position = require('fiber.io.position')

local ENOENT = require('fiber.core').io.constants.errno.ENOENT
local MOST_OPEN, MOST_FINISHED, MOST_SEARCHES = 64, 8, 20
-- How long a removed file stays open for a late writer, and a new one may refuse to be opened.
local REMOVED_SECONDS, LOCKED_SECONDS = 5, 1
local IS_COMPRESSED = {gz = true, bz2 = true, xz = true, zst = true, lz4 = true, zip = true}

---@class fiber.io.LogFile
---@field handle? fiber.fio.Handle Nil once its bytes are gone.
---@field inode number
---@field read fiber.io.Place How far it has been read.
---@field given fiber.io.Place How far it has been passed on.
---@field size integer What it is known to have had.
---@field modified number In microseconds.
---@field active_at number
---@field watch? integer
---@field gap? fiber.Error Set if it only stands for bytes that are lost.
---@field [string] any The reader's own.

---@class fiber.io.Rotation: fiber.io.Listener
---@field path string
---@field files fiber.io.LogFile[]
---@field since number A file beside the path that was last modified before this is old news.
---@field is_stale boolean Something may have changed since the last look.
---@field changed fiber.Cond Signalled when it turns stale.
---@field package _arrivals integer How many files inotify has seen get the name.
---@field package _found integer How many of them have been opened.
---@field package _named? number|false The inode that last had the name.
---@field [string] any
local Rotation = {}
Rotation.__index = Rotation

---@param path string
---@return fiber.io.Rotation
function Rotation.new(path)
    local directory, name = path:match('^(.-)([^/]*)$')
    local self = setmetatable({
        path = path, files = {}, since = 0, is_stale = true, changed = fiber.cond(), _arrivals = 0,
        _found = 0, _renames = 0, _directory = directory, _name = name,
        _stem = name:match('^(.+)%.%w+$') or name,
    }, Rotation)
    -- Another follower may watch this directory, and what has happened so far is not ours.
    inotify.dispatch()
    self._watch = inotify.watch(directory, true, self)
    return self
end

---Whether it is like app.log.1, app.log-20240131, app.log.old, app.1.log or app-2024-01-31.log.
local function is_rotated_name(self, name)
    local extension = self._name:sub(#self._stem + 1)
    local suffix = name:sub(1, #self._name) == self._name and name:sub(#self._name + 1) or ''
    local infix = name:sub(1, #self._stem) == self._stem and name:sub(-#extension) == extension
        and name:sub(#self._stem + 1, -#extension - 1) or ''
    return suffix == '.old' or suffix:find('^[._-]%d[%dT:._-]*$') or infix:find('^%.%d+$')
        or infix:find('^[._-]%d%d%d%d[%dT:._-]*$')
end

local function is_compressed_name(self, name)
    local rotated, extension = name:match('^(.*)%.(%w+)$')
    return IS_COMPRESSED[extension] and is_rotated_name(self, rotated)
end

local function is_past_name(self, name)
    return is_rotated_name(self, name) or is_compressed_name(self, name)
end

local function is_similar_name(self, name)
    return name:sub(1, #self._stem) == self._stem
end

function Rotation:notice(new_name, has_missed_some)
    local is_arrival = new_name == self._name
    local is_sibling = new_name and is_rotated_name(self, new_name)
    self._arrivals = self._arrivals + (is_arrival and 1 or 0)
    self._renames = self._renames + ((is_arrival or is_sibling) and 1 or 0)
    self._has_new_sibling = self._has_new_sibling or is_sibling
    self._must_search = self._must_search or has_missed_some
    if not new_name or is_arrival or is_sibling then
        self.is_stale = true
        self.changed:signal()
    end
end

local function microseconds(status)
    return math.max(math.floor(status.mtime * 1e6), 0)
end

local function find_open(self, inode)
    for _, file in ipairs(self.files) do
        if file.handle and file.inode == inode + 0.0 then
            return file
        end
    end
end

---@return fiber.io.Place
local function place_at(file, offset)
    local size = math.min(offset, position.SAMPLE)
    return {offset = offset, head = assert(file.handle:pread(size, 0)),
        tail = assert(file.handle:pread(size, offset - size))}
end

---@param file fiber.io.LogFile One of which nothing has been read.
---@param offset integer
function Rotation.skip_to(file, offset)
    file.read = place_at(file, offset)
    file.given = file.read
end

local function new_file(fields)
    fields.read, fields.given, fields.active_at = position.START, position.START, fiber.now()
    return fields
end

---@return fiber.io.LogFile? file Not in the list yet.
---@return fiber.Error? err
local function open(self, path)
    local handle, err = fio.open(path, {'O_RDONLY', 'O_NONBLOCK'})
    if not handle then
        ---@cast err fiber.Error
        err.message = path .. err.message:match(':[^:]*$')
        return nil, err.errno ~= ENOENT and err or nil
    end
    local status = assert(handle:stat())
    if status:is_reg() and not find_open(self, status.inode) then
        return new_file({handle = handle, inode = status.inode + 0.0, size = status.size,
            modified = microseconds(status), watch = inotify.watch(path, false, self)})
    end
    handle:close()
end

local function close(self, file)
    inotify.unwatch(file.watch, self)
    return file.handle and file.handle:close()
end

---The regular files beside the path that are not open, oldest first.
local function list_siblings(self, has_right_name)
    local siblings, has_dates = {}, false
    for _, name in ipairs(fio.listdir(self._directory) or {}) do
        local status = name ~= self._name and has_right_name(self, name)
            and fio.stat(self._directory .. name)
        if status and status:is_reg() and not find_open(self, status.inode) then
            has_dates = has_dates or name:find('%d%d%d%d', #self._stem + 1) ~= nil
            siblings[#siblings + 1] = {path = self._directory .. name, inode = status.inode + 0.0,
                modified = microseconds(status), is_rotated = is_rotated_name(self, name)}
        end
    end
    -- Within one tick of the clock, dates count up and logrotate's numbers count down.
    table.sort(siblings, function(a, b)
        if a.modified ~= b.modified then
            return a.modified < b.modified
        end
        return has_dates and a.path < b.path or not has_dates and a.path > b.path
    end)
    return siblings
end

---Calls `search` until it returns something. A file may slip through a search while the names are
---being shifted, so one that has found nothing is repeated only then.
local function search_until_settled(self, search)
    for _ = 1, MOST_SEARCHES do
        local renames = self._renames
        local result = search()
        inotify.dispatch()
        if result or self._renames == renames then
            return result
        end
    end
    position.gap(self.path, 'the files beside it are renamed faster than they can be found'):raise()
end

---Opens it, and keeps it if it is still the file with that inode, and `is_wanted(file)`.
---@param entry {path: string, inode: number?}
local function open_if(self, entry, is_wanted)
    local file, err = open(self, entry.path)
    if err then
        err:raise()
    elseif file and entry.inode and not (file.inode == entry.inode and is_wanted(file)) then
        close(self, file)
        return nil
    end
    return file
end

local function index_of(self, file)
    for index, other in ipairs(self.files) do
        if other == file then
            return index
        end
    end
    return #self.files + 1
end

local function add(self, file, before)
    table.insert(self.files, index_of(self, before), file)
end

local function add_gap(self, before, ...)
    add(self, new_file({inode = 0, size = 0, gap = position.gap(self.path, ...)}), before)
end

local function starts_with(file, head)
    return assert(file.handle:pread(#head, 0)) == head
end

---Adds the files that have had the name, or its bytes, while nobody looked, and returns them. A
---mere copy of `original` is left out. If there is no room for all, the next look searches again.
local function add_missed(self, before, original)
    local added = {}
    local function is_missed(file)
        return not (original and starts_with(original, place_at(file, file.size).head))
    end
    self._must_search = true
    self._must_search = search_until_settled(self, function()
        for _, sibling in ipairs(list_siblings(self, is_rotated_name)) do
            if #self.files >= MOST_OPEN then
                return true
            end
            local file = sibling.modified >= self.since and open_if(self, sibling, is_missed)
            if file then
                add(self, file, before)
                added[#added + 1] = file
            end
        end
    end)
    return added
end

local function is_at(file, place)
    local found = place_at(file, place.offset)
    return found.head == place.head and found.tail == place.tail
end

---A copy may be shorter than what was read, if lines were added between it and the truncation.
local function find_copy(self, place)
    for _, sibling in ipairs(list_siblings(self, is_similar_name)) do
        local copy = sibling.modified >= self.since and open_if(self, sibling, function(file)
            return starts_with(file, place.head)
                and (file.size < place.offset or is_at(file, place))
        end)
        if copy then
            return copy
        end
    end
end

---Goes on in the copy that was made before the truncation, and then in the file from its start.
local function recover(self, file, index)
    local place, known_size = file.read, file.size
    local copy = place.offset > 0 and search_until_settled(self, function()
        return find_copy(self, place)
    end)
    local emptied = new_file({handle = file.handle, inode = file.inode, size = 0,
        modified = file.modified, watch = file.watch})
    local source = copy and copy.size >= place.offset and copy
        or {size = place.offset, inode = file.inode}
    file.handle, file.inode, file.size, file.watch =
        source.handle, source.inode, source.size, source.watch
    table.insert(self.files, index + 1, emptied)
    if copy and copy ~= source then
        Rotation.skip_to(copy, copy.size)
        add(self, copy, emptied)
    end
    local kept_size = file.size
    for _, missed in ipairs(add_missed(self, emptied)) do
        kept_size = place.offset == 0 and math.max(kept_size, missed.size) or kept_size
    end
    if known_size > kept_size then
        add_gap(self, self.files[index + 1], 'it was truncated before its bytes %d to %d were read',
            kept_size + 1, known_size)
    end
    self.is_stale = true
end

local function measure(self, file, index)
    local status = assert(file.handle:stat())
    if status.size < file.size or not is_at(file, file.read) then
        return recover(self, file, index)
    elseif status.size > file.size or file.inode == self._named then
        file.active_at = fiber.now()
    end
    file.size, file.modified, file.is_removed = status.size, microseconds(status), status.nlink == 0
end

---A new file's mode may be about to change, so a failure to open it is told only if it lasts.
local function open_named(self)
    local file, err = open(self, self.path)
    self._locked_since = err and (self._locked_since or fiber.now())
    if err and fiber.now() - self._locked_since >= LOCKED_SECONDS then
        self._locked_since = math.huge
        err:raise()
    end
    return file
end

---Adds what has had the name between the last file that was seen and `named`, or else the gap.
local function account_for_arrivals(self, arrivals, named, is_new)
    -- More are found than have arrived where inotify does not see them, as behind a link.
    local is_missing_some = self._must_search or self._found < arrivals
        or is_new and self._found > arrivals
    -- With nothing read of it, only a copy beside it can tell that a file has been truncated.
    local is_blind = named and named.read.offset == 0 and not is_new
    if is_missing_some or is_blind and self._has_new_sibling then
        local count = #add_missed(self, named, not is_missing_some and named)
        self._found = math.max(self._found, math.min(self._found + count, self._arrivals))
        if is_blind and count > 0 then
            named.size, self.is_stale = 0, true
        end
    end
    if self._found < arrivals and not self._must_search then
        add_gap(self, named, '%d of the files that had this name came and went unread',
            arrivals - self._found)
        self._found = arrivals
    end
    self._has_new_sibling = is_blind and self._has_new_sibling
end

---A watch goes with its directory, and a new file may be in another that has taken its place.
local function renew_watch(self)
    local watch = inotify.watch(self._directory, true, self)
    if watch and watch ~= self._watch then
        inotify.unwatch(self._watch, self)
        self._watch, self._found = watch, math.min(self._found, self._arrivals)
    end
end

---Brings the list and the sizes up to date.
function Rotation:look()
    self.is_stale = false
    self._watch = self._watch or inotify.watch(self._directory, true, self)
    local arrivals, status = self._arrivals, fio.stat(self.path)
    local inode = status and status:is_reg() and status.inode
    local newcomer = inode and not find_open(self, inode) and #self.files < MOST_OPEN
        and open_named(self)
    -- Newest first, so that what a writer put in the old file before it went over is seen too.
    for index = #self.files, 1, -1 do
        local _ = self.files[index].handle and measure(self, self.files[index], index)
    end
    local named = newcomer or inode and find_open(self, inode)
    self.is_watched = self._watch and named and named.watch
    local is_new = named and named.inode ~= self._named
    if named and is_new then
        self._named, self._found = named.inode, self._found + 1
    end
    if newcomer and not find_open(self, newcomer.inode) then
        add(self, newcomer)
    end
    if named or not inode then
        account_for_arrivals(self, arrivals, named, is_new)
    end
    if is_new then
        renew_watch(self)
    end
end

---Closes the files that no writer is expected in any more.
---@param is_finished fun(file: fiber.io.LogFile): boolean
function Rotation:prune(is_finished)
    local finished = {}
    for index, file in ipairs(self.files) do
        if index < #self.files and not (file.handle and file.inode == self._named)
            and not file.gap and is_finished(file) then
            finished[#finished + 1] = file
        end
    end
    table.sort(finished, function(a, b) return a.active_at > b.active_at end)
    for rank, file in ipairs(finished) do
        if not file.handle or rank > MOST_FINISHED
            or file.is_removed and fiber.now() - file.active_at > REMOVED_SECONDS then
            self.since = math.max(self.since, file.handle and file.modified + 1 or 0)
            close(self, table.remove(self.files, index_of(self, file)))
        end
    end
end

---Starts with the file that has the name now, and returns that if there is one.
---@param has_file boolean Whether there was one when the watch began.
---@return fiber.io.LogFile?
function Rotation:start(has_file)
    local file = has_file and open_if(self, {path = self.path}) or nil
    self.files[1], self._named = file, file and file.inode or false
    self.since = file and file.modified or 0
    for _, sibling in ipairs(list_siblings(self, is_past_name)) do
        self.since = math.max(self.since, sibling.modified + 1)
    end
    return file
end

local function find_saved(self, saved)
    local function matches(file)
        Rotation.skip_to(file, saved.offset)
        return file.size >= saved.offset and position.fingerprint(file.read) == saved.fingerprint
    end
    local found = open_if(self, {path = self.path, inode = saved.inode}, matches)
    -- With no bytes to know it by, any file might have been given its inode.
    local siblings = found and {}
        or list_siblings(self, saved.offset > 0 and function() return true end or is_similar_name)
    for _, sibling in ipairs(siblings) do
        found = found or sibling.inode == saved.inode and open_if(self, sibling, matches) or nil
    end
    for _, sibling in ipairs(saved.offset > 0 and siblings or {}) do
        found = found or sibling.is_rotated and sibling.modified >= self.since
            and open_if(self, sibling, matches) or nil
    end
    return found
end

---Adds the files that came after `last`, and a gap for each one that cannot be read any more.
local function add_successors(self, last)
    local added = add_missed(self)
    for _, sibling in ipairs(list_siblings(self, is_compressed_name)) do
        while added[1] and added[1].modified <= sibling.modified do
            table.remove(added, 1)
        end
        if sibling.modified > (last and last.modified or self.since) then
            add_gap(self, added[1], '%s is compressed, and was not read', sibling.path)
        end
    end
end

---Starts at a position, or raises the gap.
---@param since number
---@param places fiber.io.SavedPlace[]
function Rotation:resume(since, places)
    self.since = since
    for _, saved in ipairs(places) do
        local file = search_until_settled(self, function() return find_saved(self, saved) end)
        if file then
            add(self, file)
            self.since = since == 0 and #places == 1 and file.modified or since
        elseif not saved.is_done then
            position.gap(self.path, 'the file that was read up to byte %d has been removed, '
                .. 'replaced or truncated, and is not beside it', saved.offset):raise()
        end
    end
    local last, status = self.files[#self.files], fio.stat(self.path)
    self._named = status and status.inode + 0.0 or false
    if not (last and status and last.inode == status.inode + 0.0) then
        add_successors(self, last)
        self._must_search = true
    end
    inotify.dispatch()
    self._found, self._has_new_sibling = self._arrivals, true
end

function Rotation:close()
    inotify.unwatch(self._watch, self)
    while self.files[1] do
        close(self, table.remove(self.files))
    end
end

return Rotation
