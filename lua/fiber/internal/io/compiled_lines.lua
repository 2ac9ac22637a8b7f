-- stream:lines on LuaJIT, where only Lua code can go on after a yield.
--
-- A call of a C function ends a trace, so a line that is already in a stream's buffer is taken
-- through the FFI. A finalizer can run between the view and the take. The stream is marked as being
-- copied from meanwhile, which keeps that finalizer from reading it or freeing its buffer.
local core = require('fiber.core')
local vm = require('fiber.internal.vm')

local read_line = core.read_line

---@param check_arguments function The method that is replaced.
---@return function
return function(check_arguments)
    local ffi = vm.is_compiling() and require('ffi')
    local new_view = ffi and ffi.typeof('struct { const char *bytes; int size; int kept; }')
    local view_line = ffi and ffi.cast('void (*)(void *, void *)', core.view_line)
    local take_line = ffi and ffi.cast('void (*)(void *, void *)', core.take_line)
    return function(self, timeout)
        check_arguments(self, timeout)
        if not ffi then
            return function() return read_line(self, timeout) end
        end
        ---@type any
        local view = new_view()
        return function()
            view_line(self, view)
            if view.size == 0 then
                return read_line(self, timeout)
            end
            local line = ffi.string(view.bytes, view.kept)
            take_line(self, view)
            return line
        end
    end
end
