-- The differences between Lua 5.4 and LuaJIT that Lua code meets.
local core = require('fiber.core')

local vm = {}

local newproxy = rawget(_G, 'newproxy')

vm.is_luajit = _VERSION == 'Lua 5.1'

-- A sandbox may leave these out, or take `require` away later.
local has_ffi = false
---@type any
local ffi
local jit = vm.is_luajit and package.loaded.jit
if vm.is_luajit then
    has_ffi, ffi = pcall(require, 'ffi')
end

vm.ffi = has_ffi and ffi or nil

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

---Whether it is a 64-bit integer in cdata, as LuaJIT has them.
---@param value any
---@return boolean
function vm.is_int64(value)
    return type(value) == 'cdata' and has_ffi
        and (ffi.istype('int64_t', value) or ffi.istype('uint64_t', value))
end

---Whether `number_to_text` takes it.
---@param value any
---@return boolean
function vm.is_number(value)
    return type(value) == 'number' or vm.is_int64(value)
end

---The cdata that a long decimal integer spells. Nil without the FFI, or past 64 bits.
---@param text string
---@return any
function vm.parse_int64(text)
    local sign, digits = text:match('^(%-?)0*(%d+)$')
    local limit = sign == '' and '18446744073709551615' or '9223372036854775808'
    if not has_ffi or #digits > #limit or #digits == #limit and digits > limit then
        return nil
    end
    local size = ffi.new('uint64_t', tonumber(digits:sub(1, -10))) * 1e9 + tonumber(digits:sub(-9))
    if sign == '-' then
        return -ffi.cast('int64_t', size)
    end
    return ffi.cast('int64_t', size) < 0 and size or ffi.cast('int64_t', size)
end

local format = string.format
local FLOAT_FORMATS = {'%.15g', '%.16g', '%.17g'}

---Text that reads back as the same number, on either VM and in any locale. A whole number below
---10^21 is written out, with no '.0'.
---@param number number Or 64-bit cdata.
---@param precision? integer Rounds it to that many digits instead.
---@return string
function vm.number_to_text(number, precision)
    local text
    if type(number) == 'cdata' then
        return (tostring(number):gsub('U?LL$', ''))
    elseif precision then
        text = format('%.' .. precision .. 'g', number)
    elseif number % 1 == 0 and number > -1e21 and number < 1e21 then
        local fits_integer = number ~= 0 and number >= -2 ^ 63 and number < 2 ^ 63
        return format(fits_integer and '%d' or '%.0f', number)
    else
        for _, candidate in ipairs(FLOAT_FORMATS) do
            text = format(candidate, number)
            if tonumber(text) == number then
                break
            end
        end
    end
    -- Lua 5.4 writes the locale's decimal point.
    return (text:gsub('[^0-9a-z+-]+', '.'))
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
        return ffi.new('int64_t', number)
    end
    return number
end

return vm
