-- lua-cjson, which is loaded at its first use, so that a program without JSON does not need it.
local errors = require('fiber.base.errors')

local instance

---An instance of our own, so that the program's settings and ours stay apart.
---@return table
return function()
    if not instance then
        local is_installed, cjson = pcall(require, 'cjson')
        if not is_installed then
            errors.misuse('JSON needs the rock lua-cjson (on Debian, lua-cjson): %s', cjson)
        end
        instance = cjson.new()
        -- A buffer that is kept would never shrink, and a finalizer that encodes would spoil it.
        instance.encode_keep_buffer(false)
    end
    return instance
end
