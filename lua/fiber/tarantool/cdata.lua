-- The values for which Tarantool uses LuaJIT's FFI, and what stands for them without it.
local core = require('fiber.core')
local vm = require('fiber.base.vm')

local cdata = {}

---box.NULL. Only as cdata is it equal to nil; the other is fiber.json's null.
---@type any
cdata.NULL = vm.ffi and vm.ffi.cast('void *', 0) or core.null

---Tarantool gives integers from here up as 64-bit cdata.
cdata.LARGE = 1e14

return cdata
