-- The metatables and cdata that cross between threads. Each goes by a name, for which the other
-- thread has a value of its own.
local core = require('fiber.core')
local modules = require('fiber.base.modules')
local vm = require('fiber.base.vm')

local names = {}

-- A metatable that has nothing but `__serialize` is a mark for JSON.
local MARKS = {
    seq = 'array_mt', sequence = 'array_mt', array = 'array_mt', map = 'map_mt', mapping = 'map_mt',
}

---@param value any A metatable, or a cdata.
---@return string?
function names.of(value)
    if type(value) == 'cdata' then
        return vm.is_int64(value) and tostring(value)
            or tostring(value) == 'cdata<void *>: NULL' and 'null' or nil
    elseif value == core.error_metatable then
        return 'error'
    end
    local first = next(value)
    return first == '__serialize' and next(value, first) == nil and MARKS[value[first]]
        or modules.homes[value]
end

---@param name string
---@return any
function names.find(name)
    local digits, suffix = name:match('^(%-?%d+)(U?LL)$')
    if name == 'error' then
        return core.error_metatable
    elseif name == 'array_mt' or name == 'map_mt' then
        return (modules.kept['fiber.json'] or modules.load('fiber.json'))[name]
    elseif name:find('%.') then
        return modules.homes[name] or modules.load(name) and modules.homes[name]
    end
    return vm.ffi.cast(not digits and 'void *' or suffix == 'LL' and 'int64_t' or 'uint64_t',
        digits and vm.parse_int64(digits) or 0)
end

return names
