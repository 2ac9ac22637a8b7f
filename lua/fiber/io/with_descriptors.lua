-- The collector cannot see that the descriptors of dropped objects are costly.
local native = require('fiber.core').io

---Calls `fn(...)`, and once more after a collection if it ran out of descriptors.
---@generic T
---@param fn fun(...: any): T?, fiber.Error?
---@param ... any
---@return T?
---@return fiber.Error?
return function(fn, ...)
    local result, err = fn(...)
    if err and err.errno == native.socket_constants.errno.EMFILE then
        collectgarbage()
        return fn(...)
    end
    return result, err
end
