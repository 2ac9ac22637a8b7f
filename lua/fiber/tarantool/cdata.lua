-- The values for which Tarantool uses LuaJIT's FFI, and what stands for them without it.
local check = require('fiber.base.check')
local core = require('fiber.core')
local vm = require('fiber.base.vm')

local has_ffi = package.loaded.jit ~= nil and pcall(require, 'ffi')
---@type any
local ffi = has_ffi and package.loaded.ffi or nil

local cdata = {}

cdata.ffi = ffi

---box.NULL. Only as cdata is it equal to nil; the other is fiber.json's null.
---@type any
cdata.NULL = has_ffi and ffi.cast('void *', 0) or core.null

---Tarantool gives integers from here up as 64-bit cdata.
cdata.LARGE = 1e14

cdata.is_int64 = vm.is_int64

---The integer that decimal digits spell, without loss if it fits in 64 bits.
---@param text string
---@return any
function cdata.parse_integer(text)
    local number = assert(tonumber(text))
    return math.abs(number) >= cdata.LARGE and vm.parse_int64(text) or number
end

local HALF = 2 ^ 32

---The 64-bit integer with these halves. Without the FFI, an unsigned one from 2^63 up is a float.
---@return any
function cdata.join_halves(high, low, is_signed)
    if ffi then
        local bits = ffi.new('uint64_t', high) * HALF + low
        return is_signed and ffi.cast('int64_t', bits) or bits
    elseif high >= HALF / 2 and not is_signed then
        return high * HALF + low
    end
    -- Integers wrap around.
    return math.floor(high) * math.floor(HALF) + math.floor(low)
end

local PREFIXES = {['0x'] = 16, ['0b'] = 2}

---Tarantool's global: the integer that a text spells, or nil if that is none of 64 bits.
---@param value any
---@param base? integer
---@return any
function cdata.tonumber64(value, base)
    base = base and check.count('tonumber64', 'base', base, 2, 36)
    if type(value) ~= 'string' then
        return vm.is_number(value) and value or nil
    end
    local sign, digits = value:lower():match('^%s*([-+]?)%s*(%w+)%s*$')
    digits = digits or ''
    local implied, is_unsigned = PREFIXES[digits:sub(1, 2)],
        digits:find('ull$') or digits:find('llu$')
    if implied and implied == (base or implied) then
        base, digits = implied, digits:sub(3)
    end
    base, digits = base or 10, digits:gsub('u?llu?$', '')
    local high, low = 0, 0
    for character in digits:gmatch('.') do
        local digit = tonumber(character, base)
        if not digit or high >= HALF then
            return nil
        end
        low = low * base + digit
        high, low = high * base + math.floor(low / HALF), low % HALF
    end
    local size = high * HALF + low
    if digits == '' or high >= HALF or sign == '-' and high + math.min(low, 1) > HALF / 2 then
        return nil
    elseif sign ~= '-' or size == 0 then
        return size < cdata.LARGE and math.floor(size) or cdata.join_halves(high, low, false)
    elseif size < cdata.LARGE and not is_unsigned then
        return -math.floor(size)
    end
    return cdata.join_halves((-high - math.min(low, 1)) % HALF, -low % HALF, not is_unsigned)
end

return cdata
