-- JSON bodies.
local errors = require('fiber.base.errors')
local failure = require('fiber.http.failure')
local fiber_json = require('fiber.json')
local lowlevel = require('fiber.lowlevel')

local json = {}

---The words of a JsonError. Nil for any other error, such as that of a missing library.
local function problem_of(err)
    local is_json_error = errors.is_error(err) and err.type == 'JsonError'
    return is_json_error and err:match('^json%.%a+: (.*)$') or nil
end

---Raises for a value that JSON cannot hold.
---@param call string
---@param value table
---@return string
function json.encode(call, value)
    local ok, text, traceback = lowlevel.try(fiber_json.encode, value)
    if not ok and problem_of(text) then
        errors.misuse('%s: the body cannot be encoded as JSON: %s', call, problem_of(text))
    elseif not ok then
        lowlevel.rethrow(text, traceback)
    end
    return text
end

---Raises for a text that is no JSON.
---@param text string
---@param content_type? string
---@return any
function json.decode(text, content_type)
    local ok, value, traceback = lowlevel.try(fiber_json.decode, text)
    if not ok then
        local problem = problem_of(value)
        local err = problem and errors.new('HttpError',
            'response:decode: the body (%s) is not JSON: %s',
            content_type or 'with no Content-Type', text == '' and 'it is empty' or problem)
            or value
        failure.note_cut_short(err)
        lowlevel.rethrow(err, traceback)
    end
    return value
end

return json
