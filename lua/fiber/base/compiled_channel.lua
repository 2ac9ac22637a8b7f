-- LuaJIT only. A call of a C function ends a trace, so the transfers that need no wait are made
-- here, where they are compiled. The rules stay in C: the core, called through the FFI, names the
-- slot of the ring, or of a waiting fiber's message. Everything else goes on to the C methods.
--
-- A finalizer can run between any two lines here, and use the same channel. So a slot is claimed,
-- then read or written, and then the transfer is committed, which fails if the channel was used
-- meanwhile. A put that finds one of our writes outstanding moves the messages to a new ring, so
-- that the write does no harm.
local core = require('fiber.core')
local ffi = require('ffi')

local NO_SLOT = 0

local access = core.ring_access
local rings, registry = access.rings, access.registry
local RENDEZVOUS, BUFFERED = getmetatable(core.channel()), getmetatable(core.channel(1))
local plain = RENDEZVOUS.__index
local c_put, c_get, c_recv, c_each = plain.put, plain.get, plain.recv, plain.each

local function import(name)
    return ffi.cast('int (*)(void *)', access[name])
end

local claim_free_slot, commit_put = import('claim_free_slot'), import('commit_put')
local claim_oldest_slot, commit_get = import('claim_oldest_slot'), import('commit_get')
local meet_reader, meet_writer = import('meet_reader'), import('meet_writer')
local is_turn_long = import('is_turn_long')

local methods = BUFFERED.__index

local function is_valid(timeout)
    return timeout == nil or (type(timeout) == 'number' and timeout >= 0)
end

---A nil message is left to C, so that a free slot that is not nil is one that is yet to be cleared.
---@return any message Nil if none was taken.
local function take(self)
    local slot = rings[self] and claim_oldest_slot(self) or NO_SLOT
    if slot ~= NO_SLOT then
        local ring = rings[self]
        local message = ring[slot]
        if not rawequal(message, nil) and commit_get(self) ~= 0 then
            ring[slot] = nil
            return message
        end
    end
    return nil
end

local function put(self, message, timeout)
    local ring = is_valid(timeout) and rings[self]
    local slot = ring and claim_free_slot(self) or NO_SLOT
    if ring and slot ~= NO_SLOT and rawequal(ring[slot], nil) and rings[self] == ring then
        ring[slot] = message
        if commit_put(self) ~= 0 then
            return true
        end
    end
    return c_put(self, message, timeout)
end

-- Only `...` tells put(nil) from put(), but no trace can begin in such a function.
function methods.put(self, ...)
    local message, timeout = ...
    if rawequal(message, nil) then
        return c_put(self, ...)
    end
    return put(self, message, timeout)
end

function methods.get(self, timeout)
    if is_valid(timeout) then
        local message = take(self)
        if not rawequal(message, nil) then
            return message
        end
    end
    return c_get(self, timeout)
end

function methods.recv(self, timeout)
    if is_valid(timeout) and rings[self] and (timeout == 0 or is_turn_long(self) == 0) then
        local message = take(self)
        if not rawequal(message, nil) then
            return true, message
        end
    end
    return c_recv(self, timeout)
end

local function is_rendezvous(self)
    return type(self) == 'userdata' and getmetatable(self) == RENDEZVOUS
end

local function hand_over(self, message, timeout)
    local slot = is_valid(timeout) and is_rendezvous(self) and meet_reader(self) or NO_SLOT
    if slot == NO_SLOT then
        return c_put(self, message, timeout)
    end
    registry[slot] = message
    return true
end

function plain.put(self, ...)
    local message, timeout = ...
    if rawequal(message, nil) then
        return c_put(self, ...)
    end
    return hand_over(self, message, timeout)
end

local function take_offer(slot)
    local message = registry[slot]
    registry[slot] = false
    return message
end

function plain.get(self, timeout)
    local slot = is_valid(timeout) and is_rendezvous(self) and meet_writer(self) or NO_SLOT
    if slot == NO_SLOT then
        return c_get(self, timeout)
    end
    return take_offer(slot)
end

function plain.recv(self, timeout)
    local slot = is_valid(timeout) and is_rendezvous(self)
        and (timeout == 0 or is_turn_long(self) == 0) and meet_writer(self) or NO_SLOT
    if slot == NO_SLOT then
        return c_recv(self, timeout)
    end
    return true, take_offer(slot)
end

---@param recv function
local function make_each(recv)
    local function next_message(self, count)
        local ok, message = recv(self)
        if ok then
            return count + 1, message
        end
    end
    return function(self)
        return next_message, select(2, c_each(self))
    end
end

methods.each, plain.each = make_each(methods.recv), make_each(plain.recv)
