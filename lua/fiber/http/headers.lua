-- The headers of a request, from the user's table to libcurl's lines.
local check = require('fiber.base.check')
local errors = require('fiber.base.errors')
local vm = require('fiber.base.vm')

local find = string.find

local headers = {}

---A header, and the list of its values.
---@class fiber.http.Field
---@field name string As the user wrote it.
---@field is_left_out? boolean Whether libcurl's own of that name is to be left out.
---@field [integer] string

---@alias fiber.http.Fields table<string, fiber.http.Field> By lower-case name.

---A string that cannot end its line early, here or in C.
---@param call string
---@param name string
---@param value any
---@return string
function headers.check_line(call, name, value)
    if type(value) ~= 'string' then
        check.fail(call, name, 'a string', value)
    elseif find(value, '\r', 1, true) or find(value, '\n', 1, true)
        or find(value, '\0', 1, true) then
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

---As check.items, but a table with named keys is one value, which its caller then refuses.
---@return any[]
function headers.list_of(call, name, given)
    local is_record = type(given) == 'table' and type((next(given))) == 'string'
    return check.items(call, name, is_record and {given} or given)
end

---@param call string
---@param option string
---@param given any
---@return fiber.http.Fields
function headers.check(call, option, given)
    check.type(call, option, given, 'table')
    local checked = {}
    for name, value in pairs(given) do
        local key = headers.check_token(call, 'a header name', name):lower()
        local field = checked[key] or {name = name}
        checked[key], field.is_left_out = field, field.is_left_out or value == false
        for _, item in ipairs(headers.list_of(call, 'header ' .. name, value or {})) do
            field[#field + 1] = headers.check_line(call, 'header ' .. name,
                vm.is_number(item) and vm.number_to_text(item) or item)
        end
    end
    return checked
end

---@param checked fiber.http.Fields
---@param keeps fun(name: string, field: fiber.http.Field): any
---@return fiber.http.Fields
function headers.filter(checked, keeps)
    local kept = {}
    for name, field in pairs(checked) do
        kept[name] = keeps(name, field) and field or nil
    end
    return kept
end

---A copy in which one header is another.
---@param checked fiber.http.Fields
---@param name string
---@param field fiber.http.Field?
---@return fiber.http.Fields
function headers.with(checked, name, field)
    local copy = headers.filter(checked, type)
    copy[name] = field
    return copy
end

---@param checked fiber.http.Fields
---@param has_body? boolean
---@return string[]
function headers.to_curl(checked, has_body)
    -- Before a large body libcurl would wait a second for a go-ahead that many servers never give.
    local lines = {has_body and not checked.expect and 'Expect:' or nil}
    for _, field in pairs(checked) do
        -- To libcurl, 'Name:' means no such header and 'Name;' an empty one.
        lines[#lines + 1] = field.is_left_out and field.name .. ':' or nil
        for _, text in ipairs(field) do
            lines[#lines + 1] = field.name .. (text:find('%S') and ': ' .. text or ';')
        end
    end
    return lines
end

return headers
