-- State that belongs to the Lua state, and must outlive a reload of the modules that use it.
local core = require('fiber.core')

---Returns the table kept under `name`, which is `initial` the first time.
---@generic T: table
---@param name string
---@param initial T
---@return T
return function(name, initial)
    core.shared[name] = core.shared[name] or initial
    return core.shared[name]
end
