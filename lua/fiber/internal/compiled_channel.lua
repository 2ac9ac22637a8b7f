-- LuaJIT only. A call of a C function ends a trace, so the transfers that involve nothing but a
-- channel's ring are made here, where they are compiled. The rules stay in C: the core, called
-- through the FFI, names the slot. Everything else goes on to the C methods.
--
-- A side exit of a trace can run finalizers, and they may use the same channel. So nothing that can
-- exit comes between taking a slot and writing it: "no slot" is slot 0, which is written too.
local core = require('fiber.core')
local ffi = require('ffi')

local NO_SLOT = 0

local access = core.ring_access
local rings, in_c = access.rings, access.c_methods
local c_put, c_get, c_recv, c_each = in_c.put, in_c.get, in_c.recv, in_c.each
local c_next = c_each(core.channel())
local take_free_slot = ffi.cast('int (*)(void *)', access.take_free_slot)
local find_oldest_slot = ffi.cast('int (*)(void *)', access.find_oldest_slot)
local take_oldest_slot = ffi.cast('int (*)(void *, int)', access.take_oldest_slot)

local methods = access.methods

local function is_valid(timeout)
    return timeout == nil or (type(timeout) == 'number' and timeout >= 0)
end

---@return boolean is_taken
---@return any message
local function take(self)
    if not rings[self] then
        return false
    end
    -- Reading the message exits when its type changes, so it comes before the slot is taken.
    local oldest = find_oldest_slot(self)
    local ring = rings[self]
    local message = ring[oldest]
    local slot = take_oldest_slot(self, oldest)
    ring[slot] = nil
    return slot ~= NO_SLOT, message
end

-- Only `...` tells put(nil) from put().
function methods.put(self, ...)
    local message, timeout = ...
    local ring = message ~= nil and is_valid(timeout) and rings[self]
    if ring then
        local slot = take_free_slot(self)
        ring[slot] = message
        if slot ~= NO_SLOT then
            return true
        end
        ring[NO_SLOT] = nil
    end
    return c_put(self, ...)
end

function methods.get(self, timeout)
    if is_valid(timeout) then
        local is_taken, message = take(self)
        if is_taken then
            return message
        end
    end
    return c_get(self, timeout)
end

function methods.recv(self, timeout)
    if is_valid(timeout) then
        local is_taken, message = take(self)
        if is_taken then
            return true, message
        end
    end
    return c_recv(self, timeout)
end

local function next_message(self, count)
    local is_taken, message = take(self)
    if is_taken then
        return count + 1, message
    end
    return c_next(self, count)
end

function methods.each(self)
    return next_message, select(2, c_each(self))
end
