-- LuaJIT only. A call of a C function ends a trace, so the transfers that involve nothing but a
-- channel's ring are made here, where they are compiled. The rules stay in C: the core, called
-- through the FFI, names the slot. Everything else goes on to the C methods.
--
-- A finalizer can run between any two lines here, and use the same channel. So a slot is claimed,
-- then read or written, and then the transfer is committed, which fails if the channel was used
-- meanwhile. A put that finds one of our writes outstanding moves the messages to a new ring, so
-- that the write does no harm.
local core = require('fiber.core')
local ffi = require('ffi')

local NO_SLOT = 0

local access = core.ring_access
local rings, in_c = access.rings, getmetatable(core.channel()).__index
local c_put, c_get, c_recv, c_each = in_c.put, in_c.get, in_c.recv, in_c.each

local function import(name)
    return ffi.cast('int (*)(void *)', access[name])
end

local claim_free_slot, commit_put = import('claim_free_slot'), import('commit_put')
local claim_oldest_slot, commit_get = import('claim_oldest_slot'), import('commit_get')

local methods = getmetatable(core.channel(1)).__index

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
    if slot ~= NO_SLOT and rawequal(ring[slot], nil) and rings[self] == ring then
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
    if is_valid(timeout) then
        local message = take(self)
        if not rawequal(message, nil) then
            return true, message
        end
    end
    return c_recv(self, timeout)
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

methods.each, in_c.each = make_each(methods.recv), make_each(c_recv)
