-- Cancellation passes through socket.protect as any foreign error does, without calling the
-- finalizers of socket.newtry. So the connections that the protected call opened are closed here.
local lowlevel = require('fiber.lowlevel')

---By Lua thread: the set of sockets that its innermost protected call has opened.
local opened_by = setmetatable({}, {__mode = 'k'})

local WEAK_KEYS = {__mode = 'k'}

-- LuaSocket's own protected functions, which may have been made before ours was in place.
local ENTRY_POINTS = {
    ['socket.http'] = {'request'},
    ['socket.smtp'] = {'send'},
    ['socket.ftp'] = {'get', 'put', 'command'},
}

local protect = {}

local function this_thread()
    return coroutine.running() or 'main'
end

---@param sock any
function protect.note_opened(sock)
    local opened = opened_by[this_thread()]
    if opened then
        opened[sock] = true
    end
end

local function leave(outer, ok, ...)
    local opened = opened_by[this_thread()]
    opened_by[this_thread()] = outer
    if ok then
        return ...
    elseif lowlevel.is_cancellation((...)) then
        for sock in pairs(opened) do
            sock:close()
        end
    end
    lowlevel.rethrow((...))
end

local function closing_on_cancel(fn)
    return function(...)
        local outer = opened_by[this_thread()]
        opened_by[this_thread()] = setmetatable({}, WEAK_KEYS)
        -- Unlike lowlevel.try, pcall lets a coroutine yield through it.
        return leave(outer, pcall(fn, ...))
    end
end

---@param socket table LuaSocket's module.
function protect.patch(socket)
    local original = socket.protect
    function socket.protect(fn)
        return closing_on_cancel(original(fn))
    end
    for module_name, function_names in pairs(ENTRY_POINTS) do
        local module = package.loaded[module_name]
        for _, name in ipairs(module and function_names or {}) do
            module[name] = closing_on_cancel(module[name])
        end
    end
end

return protect
