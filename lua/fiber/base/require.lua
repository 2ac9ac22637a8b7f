-- `require`, for modules that wait while they load. Lua's own would load such a module once for
-- each fiber, and LuaJIT's would refuse it for good after a deadline had cut one attempt short.
local core = require('fiber.core')

local loaded, plain_require = package.loaded, require

---@type table<string, {loader: fiber.Fiber, ended: fiber.Cond}>
local loads = {}
---The module that each fiber waits for.
---@type table<fiber.Fiber, string>
local awaited = {}

---Whether the loader of `name` is the caller, or waits for a module of the caller's.
local function is_circular(name)
    local load = loads[name]
    while load and load.loader ~= core.self() do
        load = loads[awaited[load.loader]]
    end
    return load ~= nil
end

local function await_load(name)
    local self, ended = core.self(), loads[name].ended
    awaited[self] = name
    local ok, err, traceback = core.try(ended.wait, ended)
    awaited[self] = nil
    if not ok then
        core.rethrow(err, traceback)
    end
end

local function end_load(name, ok, ...)
    core.take(loads, name).ended:broadcast()
    if not ok then
        loaded[name] = nil
        core.rethrow(...)
    end
    return ...
end

return function(name)
    -- A module may publish its table early, for those that it requires itself.
    while loads[name] and type(loaded[name]) ~= 'table' and not is_circular(name) do
        await_load(name)
    end
    if loads[name] or loaded[name] or type(name) ~= 'string' then
        return plain_require(name)
    end
    loads[name] = {loader = core.self(), ended = core.cond()}
    return end_load(name, core.try(plain_require, name))
end
