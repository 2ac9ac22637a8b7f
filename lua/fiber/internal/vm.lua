-- The differences between Lua 5.4 and LuaJIT that Lua code meets.
local core = require('fiber.core')

local vm = {}

local newproxy = rawget(_G, 'newproxy')

vm.is_luajit = _VERSION == 'Lua 5.1'

-- A sandbox may leave these out, or take `require` away later.
local has_ffi, ffi = false, nil
local jit = vm.is_luajit and package.loaded.jit
if vm.is_luajit then
    has_ffi, ffi = pcall(require, 'ffi')
end

---Whether hot code is compiled. If not, a call through the FFI costs more than any other.
---@return boolean
function vm.is_compiling()
    return has_ffi and jit and (jit.status()) or false
end

---@type fun(list: table, first?: integer, last?: integer): ...
vm.unpack = rawget(table, 'unpack') or rawget(_G, 'unpack')

---@class fiber.Packed
---@field n integer
---@field [integer] any

---@return fiber.Packed
function vm.pack(...)
    return {n = select('#', ...), ...}
end

-- On LuaJIT a finalizer can run between any two instructions, table.insert's included. These are
-- one step each.
vm.append, vm.pop, vm.take = core.append, core.pop, core.take

---As tostring, but a whole number has all its digits and no '.0', on either VM.
---@param number number
---@return string
function vm.number_to_text(number)
    local text = tostring(number)
    local is_whole_float = number % 1 == 0 and text:find('[.e]')
    return is_whole_float and ('%.0f'):format(number) or text
end

---Returns a value that calls `fn`, as a finalizer, when it is collected.
---@param fn fun()
---@return any
function vm.on_collect(fn)
    if not newproxy then
        return setmetatable({}, {__gc = fn})
    end
    local proxy = newproxy(true)
    getmetatable(proxy).__gc = fn
    return proxy
end

local STEP_UNITS_PER_KIBIBYTE = _VERSION == 'Lua 5.5' and 1024 or 1

---Has the collector work as if that much had been allocated.
---@param kibibytes integer
function vm.charge_collector(kibibytes)
    collectgarbage('step', kibibytes * STEP_UNITS_PER_KIBIBYTE)
end

---A whole number as the VM's 64-bit integer: cdata on LuaJIT with the FFI, as in Tarantool.
---@param number integer
---@return integer
function vm.int64(number)
    if has_ffi then
        return (ffi --[[@as any]]).new('int64_t', number)
    end
    return number
end

return vm
