-- LuaJIT only. A call of a C function ends a trace, so a line that is already in a stream's buffer
-- is taken through the FFI. All else goes on to the iterator in C.
--
-- A finalizer can run between the view and the take. The stream is marked as being copied from
-- meanwhile, which keeps that finalizer from reading it or freeing its buffer.
local core = require('fiber.core')
local ffi = require('ffi')

local new_view = ffi.typeof('struct { const char *bytes; int size; int kept; }')
local view_line = ffi.cast('void (*)(void *, void *)', core.line_access.view_line)
local take_line = ffi.cast('void (*)(void *, void *)', core.line_access.take_line)

---@param lines_in_c function The method that is replaced. It checks the arguments.
---@return function
return function(lines_in_c)
    return function(self, timeout)
        ---@type function, any
        local next_line, view = lines_in_c(self, timeout), new_view()
        return function()
            view_line(self, view)
            if view.size == 0 then
                return next_line()
            end
            local line = ffi.string(view.bytes, view.kept)
            take_line(self, view)
            return line
        end
    end
end
