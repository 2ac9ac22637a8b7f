-- Error objects, as in Tarantool. C code makes them; their behaviour is here.
local core = require('fiber.core')

---@class fiber.Error
---@field type string Such as 'FiberIsCancelled', 'TimedOut' or 'IllegalParams'.
---@field base_type string The same as `type`.
---@field message string
---@field trace {file: string, line: integer}[] Where the user's code met it.
---@field errno? integer Set in a 'SystemError'.
---@field hint? string The likely cause, where the message is Tarantool's.
---@field prev? any The error that caused this one.
local Error = {}

---@return table fields A plain copy.
function Error:unpack()
    local fields = {base_type = self.type}
    for key, value in next, self do
        fields[key] = value
    end
    return fields
end

Error.__serialize = Error.unpack

---Raises this very object.
function Error:raise()
    core.raise(self)
end

---string.match on the message.
---@param pattern string
---@param init? integer
---@return any ...
function Error:match(pattern, init)
    return self.message:match(pattern, init)
end

local metatable = core.error_metatable

metatable.__name = 'fiber.error'

function metatable.__index(self, key)
    if key == 'base_type' then
        return rawget(self, 'type')
    end
    return Error[key]
end

function metatable.__tostring(self)
    return tostring(self.message)
end

---A message may have a path or a peer's text in it, which must not begin a line of a report.
local function indent(text)
    return (text:gsub('\n\t?', '\n\t'))
end

---The text for an error that nobody caught.
function metatable.explain(self)
    local text = self.hint and ('%s (%s)'):format(tostring(self), self.hint) or tostring(self)
    return indent(self.prev and ('%s, after: %s'):format(text, tostring(self.prev)) or text)
end

function metatable.__concat(left, right)
    return tostring(left) .. tostring(right)
end

local errors = {}

local this_source = core.inspection.frames(core.self())[1].source

---How the `source` of this project's Lua functions begins. Reports pass over their frames.
---@type string?
errors.library = this_source and this_source:match('^(.*)base/errors%.lua$')
core.set_library(errors.library)

---@param kind string
---@param message string A format, if there are further arguments.
---@param ... any
---@return fiber.Error
function errors.new(kind, message, ...)
    return core.new_error(kind, select('#', ...) > 0 and message:format(...) or message)
end

---@param kind string
---@param message string A format, if there are further arguments.
---@param ... any
function errors.raise(kind, message, ...)
    core.raise(errors.new(kind, message, ...))
end

---Raises for a bad argument or a call in the wrong state.
---@param message string A format, if there are further arguments.
---@param ... any
function errors.misuse(message, ...)
    errors.raise('IllegalParams', message, ...)
end

---@return fiber.Error
function errors.timed_out()
    return errors.new('TimedOut', 'timed out')
end

---@return fiber.Error
function errors.cancelled()
    return errors.new('FiberIsCancelled', 'fiber is cancelled')
end

---For a fiber that has ended without settling its future, or telling its scope.
---@return fiber.Error
function errors.lost_outcome()
    return errors.new('FiberError', 'the fiber left no outcome: it had no memory or was abandoned')
end

---Whether `value` is one of our error objects.
---@param value any
---@return boolean
function errors.is_error(value)
    return rawequal(getmetatable(value), metatable)
end

---Calls `fn(...)`, which gives a result or `nil, err`. Closes `object` if it fails or raises.
---@param object {close: function}
---@param fn function
---@return any result
---@return any err
function errors.or_close(object, fn, ...)
    local ok, result, detail = core.try(fn, ...)
    if ok and result then
        return result
    end
    object:close()
    if not ok then
        core.rethrow(result, detail)
    end
    return nil, detail
end

---Sets `prev`.
---@param prev fiber.Error?
function Error:set_prev(prev)
    local cause = prev
    while cause ~= nil do
        if not errors.is_error(cause) then
            errors.misuse('error:set_prev: prev must be an error object or nil')
        elseif rawequal(cause, self) then
            errors.misuse('error:set_prev: Cycles are not allowed')
        end
        cause = cause.prev
    end
    self.prev = prev
end

---`to_text`, and the hint if there is one.
---@param value any
---@return string
function errors.explain(value)
    return errors.is_error(value) and metatable.explain(value) or indent(errors.to_text(value))
end

---Text for any error value, even one whose __tostring raises.
---@param value any
---@return string
function errors.to_text(value)
    local ok, text = pcall(tostring, value)
    return ok and type(text) == 'string' and text or ('(a ' .. type(value) .. ' value)')
end

return errors
