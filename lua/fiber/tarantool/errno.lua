-- Tarantool's `errno` module. The number is C's own, so ffi.errno() agrees with it.
local check = require('fiber.base.check')
local native = require('fiber.core').io

local function read_number(call, number)
    return check.count(call, 'the number', tonumber(number) or number, -2 ^ 31, 2 ^ 31 - 1)
end

---@class fiber.tarantool.errno
---@field [string] integer
---@overload fun(number?: integer): integer
local errno = {}

---@param number? integer By default, that of the last failure.
---@return string
function errno.strerror(number)
    return native.explain_errno(number == nil and native.swap_errno()
        or read_number('errno.strerror', number))
end

setmetatable(errno --[[@as table]], {
    __index = native.constants.errno,
    __newindex = function()
        error("Can't create new errno constants", 2)
    end,
    __call = function(_, number)
        return native.swap_errno(number and read_number('errno', number))
    end,
})

return errno
