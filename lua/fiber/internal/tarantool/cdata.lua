-- The values for which Tarantool uses LuaJIT's FFI, and what stands for them without it.
local core = require('fiber.core')

local has_ffi = package.loaded.jit ~= nil and pcall(require, 'ffi')
---@type any
local ffi = has_ffi and package.loaded.ffi or nil

local cdata = {}

cdata.ffi = ffi

---box.NULL. Only as cdata is it equal to nil; the other is lua-cjson's null.
---@type any
cdata.NULL = has_ffi and ffi.cast('void *', 0) or core.null

---Tarantool gives integers from here up as 64-bit cdata.
cdata.LARGE = 1e14

---@param value any
---@return boolean
function cdata.is_int64(value)
    return has_ffi and type(value) == 'cdata'
        and (ffi.istype('int64_t', value) or ffi.istype('uint64_t', value))
end

---The integer that decimal digits spell, without loss if it fits in 64 bits.
---@param text string
---@return any
function cdata.parse_integer(text)
    local number = assert(tonumber(text))
    local sign, digits = text:match('^(%-?)0*(%d+)$')
    local limit = sign == '' and '18446744073709551615' or '9223372036854775808'
    if not has_ffi or math.abs(number) < cdata.LARGE or #digits > #limit
        or #digits == #limit and digits > limit then
        return number
    end
    local size = ffi.new('uint64_t', tonumber(digits:sub(1, -10))) * 1e9 + tonumber(digits:sub(-9))
    if sign == '-' then
        return -ffi.cast('int64_t', size)
    end
    return ffi.cast('int64_t', size) < 0 and size or ffi.cast('int64_t', size)
end

return cdata
