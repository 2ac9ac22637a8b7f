-- stream:lines on LuaJIT, where only Lua code can go on after a yield.
--
-- A call of a C function ends a trace, so a line that is already in a stream's buffer is taken
-- through the FFI. A finalizer can run between the view and the take. The stream is marked as being
-- copied from meanwhile, which keeps that finalizer from reading it or freeing its buffer.
local native = require('fiber.core').io
local vm = require('fiber.base.vm')

local read_line = native.read_line

---@param check_arguments function The method that is replaced.
---@return function
return function(check_arguments)
    local ffi = vm.is_compiling() and require('ffi')
    ---@type any, any, any
    local new_view, view_line, take_line
    if ffi then
        new_view = ffi.typeof('struct { const char *bytes; int size; int kept; }')
        view_line = ffi.cast('void (*)(void *, void *)', native.view_line)
        take_line = ffi.cast('void (*)(void *, void *)', native.take_line)
    end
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
