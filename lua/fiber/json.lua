-- JSON that keeps its numbers' digits and its empty lists, in any locale. See docs/json.md.
local check = require('fiber.base.check')
local decoder = require('fiber.json.decoder')
local encode = require('fiber.json.encoder')
local errors = require('fiber.base.errors')
require('fiber.lowlevel')

---@class fiber.json
local json = {null = decoder.null, array_mt = decoder.array_mt, map_mt = decoder.map_mt}

---Raises a JsonError for a value that JSON cannot hold.
---@param value any
---@return string
function json.encode(value, ...)
    if ... ~= nil then
        errors.misuse('json.encode takes no options')
    end
    return encode(value)
end

---Raises a JsonError, which names the line, for a text that is not JSON.
---@param text string
---@return any
function json.decode(text, ...)
    check.type('json.decode', 'text', text, 'string')
    if ... ~= nil then
        errors.misuse('json.decode takes no options')
    end
    return decoder:decode(text)
end

return require('fiber.base.modules').publish('fiber.json', json)
