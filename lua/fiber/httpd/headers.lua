-- Headers on their way out, and the lists of words in those that come in.
local check = require('fiber.base.check')
local errors = require('fiber.base.errors')
local vm = require('fiber.base.vm')

---@alias fiber.httpd.Headers table<string, string|number|(string|number)[]>

local headers = {}

---@return string token
function headers.check_token(call, name, value)
    if type(value) ~= 'string' or not value:find("^[a-zA-Z0-9!#$%%&'*+.^_`|~-]+$") then
        check.fail(call, name, "one word of letters, digits and !#$%&'*+-.^_`|~", value)
    end
    return value
end

---The items of a list are joined by `separator`.
local function to_text(call, name, value, separator)
    if type(value) == 'string' then
        return value:find('^[ -~\t\128-\255]*$') and value or errors.misuse(
            '%s: header %s must not contain CR, LF or another control character', call, name)
    elseif vm.is_number(value) then
        return vm.number_to_text(value)
    elseif type(value) ~= 'table' or not separator or type((next(value))) == 'string' then
        check.fail(call, 'header ' .. name, 'a string, a number or a list of them', value)
    end
    local texts = {}
    for position = 1, check.list(call, 'header ' .. name, value) do
        texts[position] = to_text(call, name, value[position])
    end
    return texts[1] and table.concat(texts, separator)
end

---@param call string
---@param given fiber.httpd.Headers
---@param reserved table<string, any> The lower-case names of those that the caller writes itself.
---@return string lines Of all the others.
---@return table<string, string> values Of the reserved ones.
function headers.format(call, given, reserved)
    check.type(call, 'headers', given, 'table')
    local lines, values = '', {}
    for name, value in pairs(given) do
        local key = headers.check_token(call, 'a header name', name):lower()
        if reserved[key] then
            values[key] = to_text(call, name, value, ', ')
        else
            local text = to_text(call, name, value, '\r\n' .. name .. ': ')
            lines = text and lines .. name .. ': ' .. text .. '\r\n' or lines
        end
    end
    return lines, values
end

---Whether a list such as 'keep-alive, Upgrade' has the word.
---@param list string?
---@param word string
---@param is_exact? boolean If not, `word` is in lower case, and the list may be in any.
function headers.has(list, word, is_exact)
    for item in (list or ''):gmatch('[^, \t]+') do
        if (is_exact and item or item:lower()) == word then
            return true
        end
    end
    return false
end

return headers
