-- The values for which Tarantool uses LuaJIT's FFI, and what stands for them without it.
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

return cdata
