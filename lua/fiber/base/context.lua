-- fiber.context: values that a call, and every fiber started under it, can read.
local check = require('fiber.base.check')
local core = require('fiber.core')

local context = {}

---All values that are visible in some place. It is never changed, so fibers can share it.
---@class fiber.Context
---@field package _values table

local metatable = {__name = 'fiber.context'}
local EMPTY = setmetatable({_values = {}}, metatable)

local function restore(outer, ok, ...)
    core.set_context(outer)
    if not ok then
        core.rethrow(...)
    end
    return ...
end

---@param inner fiber.Context
---@param fn function
local function call_in(inner, fn, ...)
    local outer = core.context()
    core.set_context(inner)
    return restore(outer, core.try(fn, ...))
end

---The caller's context, for `with_captured`.
---@return fiber.Context
function context.capture()
    return core.context() or EMPTY
end

---Calls `fn` with that context in place of the caller's.
---@param captured fiber.Context
---@param fn function
---@return any ...
function context.with_captured(captured, fn, ...)
    if not rawequal(getmetatable(captured), metatable) then
        check.fail('lowlevel.with_context', 'context', 'a result of capture_context', captured)
    end
    check.type('lowlevel.with_context', 'fn', fn, 'function')
    return call_in(captured, fn, ...)
end

---@class fiber.context
context.public = {}

---Calls `fn`. It and the fibers that it starts see these values, over those from outside.
---@param values table
---@param fn function
---@param ... any
---@return any ... What `fn` returned.
function context.public.with(values, fn, ...)
    check.type('fiber.context.with', 'values', values, 'table')
    check.type('fiber.context.with', 'fn', fn, 'function')
    local visible = {}
    for key, value in pairs(context.capture()._values) do
        visible[key] = value
    end
    for key, value in pairs(values) do
        visible[key] = value
    end
    return call_in(setmetatable({_values = visible}, metatable), fn, ...)
end

---@param key any
---@return any value
function context.public.get(key)
    if key == nil then
        check.fail('fiber.context.get', 'key', 'a value', key)
    end
    return context.capture()._values[key]
end

return context
