-- The headers of a request, from the user's table to libcurl's lines.
local check = require('fiber.internal.check')
local errors = require('fiber.internal.errors')
local vm = require('fiber.internal.vm')

local headers = {}

---libcurl's lines for each header, by lower-case name.
---@alias fiber.http.HeaderLines table<string, string[]>

---A string that cannot end its line early, here or in C.
---@param call string
---@param name string
---@param value any
---@return string
function headers.check_line(call, name, value)
    check.type(call, name, value, 'string')
    if value:find('[\r\n]') or value:find('\0', 1, true) then
        errors.misuse('%s: %s must not contain CR, LF or NUL', call, name)
    end
    return value
end

---A method or the name of a header.
---@param call string
---@param name string
---@param value any
---@return string
function headers.check_token(call, name, value)
    if not headers.check_line(call, name, value):find("^[A-Za-z0-9!#$%%&'*+.^_`|~-]+$") then
        check.fail(call, name, 'one word of letters, digits and !#$%&\'*+-.^_`|~', value)
    end
    return value
end

---One value or a list of them, as a list. A hole would hide the values after it, and raises.
---@param call string
---@param name string
---@param given any
---@return any[]
function headers.list_of(call, name, given)
    if type(given) ~= 'table' or type((next(given))) == 'string' then
        return {given}
    end
    local count = 0
    for _ in pairs(given) do
        count = count + 1
        if type(given[count]) == 'nil' then
            errors.misuse('%s: the list of %s has a nil at position %d', call, name, count)
        end
    end
    return given
end

---The values of a header or a parameter, which is one value or a list. Numbers become text.
---@param call string
---@param name string
---@param given any
---@return any[]
function headers.values_of(call, name, given)
    local values = {}
    for index, value in ipairs(headers.list_of(call, name, given)) do
        values[index] = vm.is_number(value) and vm.number_to_text(value) or value
    end
    return values
end

local function to_line(call, name, text)
    headers.check_line(call, 'header ' .. name, text)
    -- To libcurl, 'Name:' means no such header and 'Name;' an empty one.
    return text:find('%S') and name .. ': ' .. text or name .. ';'
end

---@param call string
---@param option string
---@param given any
---@return fiber.http.HeaderLines
function headers.check(call, option, given)
    check.type(call, option, given, 'table')
    local checked = {}
    for name, value in pairs(given) do
        local key = headers.check_token(call, 'a header name', name):lower()
        local lines = checked[key] or {}
        checked[key] = lines
        if value == false then
            lines[#lines + 1] = name .. ':'
        else
            for _, item in ipairs(headers.values_of(call, 'header ' .. name, value)) do
                lines[#lines + 1] = to_line(call, name, item)
            end
        end
    end
    return checked
end

---@param checked fiber.http.HeaderLines
---@param keeps fun(name: string, lines: string[]): any
---@return fiber.http.HeaderLines
function headers.filter(checked, keeps)
    local kept = {}
    for name, lines in pairs(checked) do
        kept[name] = keeps(name, lines) and lines or nil
    end
    return kept
end

---A copy with other lines for one header.
---@param checked fiber.http.HeaderLines
---@param name string
---@param lines string[]?
---@return fiber.http.HeaderLines
function headers.with(checked, name, lines)
    local copy = headers.filter(checked, type)
    copy[name] = lines
    return copy
end

---The values that these lines send, but for empty ones.
---@param lines string[]?
---@return string[]
function headers.texts_of(lines)
    local texts = {}
    for _, line in ipairs(lines or {}) do
        texts[#texts + 1] = line:match('^[^:]*: (.*)$')
    end
    return texts
end

---@param checked fiber.http.HeaderLines
---@return string[]
function headers.to_curl(checked)
    -- Before a large body libcurl would wait a second for a go-ahead that many servers never give.
    local all = {not checked.expect and 'Expect:' or nil}
    for _, lines in pairs(checked) do
        for _, line in ipairs(lines) do
            all[#all + 1] = line
        end
    end
    return all
end

return headers
