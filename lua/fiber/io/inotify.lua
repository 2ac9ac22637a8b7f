-- Linux's notices of changes to files. A user may have only a few inotify descriptors, and closing
-- one is slow, so the Lua state keeps one for good. Whoever wakes for it hands out all its events.
local native = require('fiber.core').io
local system = require('fiber.io.system')

local IN_MODIFY, IN_MOVED_FROM, IN_MOVED_TO, IN_CREATE = 0x2, 0x40, 0x80, 0x100
local IN_DELETE, IN_MOVE_SELF = 0x200, 0x800
local HEADER_SIZE, OVERFLOW = 16, 2 ^ 32 - 1

---@class fiber.io.Listener
---@field notice fun(self: any, new_name: string?, has_missed_some: boolean?)

---@class fiber.io.Inotify
---@field stream? fiber.Stream Readable when there are events.
local inotify = {}

---@type table<integer, table<fiber.io.Listener, true>> They are held weakly.
local by_watch = {}

---@param path string
---@param is_directory boolean
---@param listener fiber.io.Listener
---@return integer? watch Nil if the system has none to give.
function inotify.watch(path, is_directory, listener)
    local fd = not inotify.stream and system.now('inotify_open')
    inotify.stream = inotify.stream or fd and native.socket_adopt(fd) or nil
    -- Without the departures of a name, the system would merge its arrivals into one event.
    local mask = is_directory and IN_CREATE + IN_MOVED_TO + IN_MOVED_FROM + IN_DELETE
        or IN_MODIFY + IN_MOVE_SELF
    local watch = inotify.stream and system.now('inotify_watch', path, inotify.stream:fd(), mask)
    if watch then
        by_watch[watch] = by_watch[watch] or setmetatable({}, {__mode = 'k'})
        by_watch[watch][listener] = true
        return watch
    end
end

---@param watch integer?
---@param listener fiber.io.Listener
function inotify.unwatch(watch, listener)
    local listeners = by_watch[watch]
    if watch and listeners then
        listeners[listener] = nil
        if not next(listeners) then
            by_watch[watch] = nil
            system.now('inotify_watch', inotify.stream:fd(), watch)
        end
    end
end

-- An event is four little-endian words (watch, mask, cookie, size of the name), and then the name.
local function word_at(events, at)
    local a, b, c, d = events:byte(at, at + 3)
    return a + 256 * (b + 256 * (c + 256 * d))
end

local function tell(listeners, ...)
    for listener in pairs(listeners or {}) do
        listener:notice(...)
    end
end

---Tells the listeners of what has happened. Never waits.
function inotify.dispatch()
    local events, at = inotify.stream and inotify.stream:sysread(math.huge), 1
    while events do
        local watch, mask = word_at(events, at), word_at(events, at + 4)
        local is_arrival = mask % IN_DELETE >= IN_MOVED_TO
        tell(by_watch[watch], is_arrival and events:match('^[^%z]*', at + HEADER_SIZE))
        for _, listeners in pairs(watch == OVERFLOW and by_watch or {}) do
            tell(listeners, nil, true)
        end
        at = at + HEADER_SIZE + word_at(events, at + 12)
        if at > #events then
            events, at = inotify.stream:sysread(math.huge), 1
        end
    end
end

return inotify
