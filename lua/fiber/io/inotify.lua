-- Linux's notices of changes to files. A user may have only a few inotify descriptors, and closing
-- one is slow, so the Lua state keeps one for good. Whoever wakes for it hands out all its events.
local native = require('fiber.core').io

local IN_MODIFY, IN_MOVED_FROM, IN_MOVED_TO, IN_CREATE = 0x2, 0x40, 0x80, 0x100
local IN_DELETE, IN_MOVE_SELF = 0x200, 0x800
local HEADER_SIZE, OVERFLOW = 16, 2 ^ 32 - 1

---@class fiber.io.Listener
---@field notice fun(self: any, new_name: string?, has_missed_some: boolean?)

---@class fiber.io.Inotify
---@field stream? fiber.Stream Readable when there are events.
---@field listeners table<integer, table<fiber.io.Listener, true>> By watch. They are held weakly.
local state = {listeners = {}}

local inotify = {state = state}

---@param path string
---@param is_directory boolean
---@param listener fiber.io.Listener
---@return integer? watch Nil if the system has none to give.
function inotify.watch(path, is_directory, listener)
    state.stream = state.stream or native.open_inotify()
    -- Without the departures of a name, the system would merge its arrivals into one event.
    local mask = is_directory and IN_CREATE + IN_MOVED_TO + IN_MOVED_FROM + IN_DELETE
        or IN_MODIFY + IN_MOVE_SELF
    local watch = state.stream and native.inotify_watch(state.stream:fd(), path, mask) or -1
    if watch >= 0 then
        state.listeners[watch] = state.listeners[watch] or setmetatable({}, {__mode = 'k'})
        state.listeners[watch][listener] = true
        return watch
    end
end

---@param watch integer?
---@param listener fiber.io.Listener
function inotify.unwatch(watch, listener)
    local listeners = state.listeners[watch]
    if watch and listeners then
        listeners[listener] = nil
        if not next(listeners) then
            state.listeners[watch] = nil
            native.inotify_watch(state.stream:fd(), nil, watch)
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
    local events, at = state.stream and state.stream:sysread(math.huge), 1
    while events do
        local watch, mask = word_at(events, at), word_at(events, at + 4)
        local is_arrival = mask % IN_DELETE >= IN_MOVED_TO
        tell(state.listeners[watch], is_arrival and events:match('^[^%z]*', at + HEADER_SIZE))
        for _, listeners in pairs(watch == OVERFLOW and state.listeners or {}) do
            tell(listeners, nil, true)
        end
        at = at + HEADER_SIZE + word_at(events, at + 12)
        if at > #events then
            events, at = state.stream:sysread(math.huge), 1
        end
    end
end

return inotify
