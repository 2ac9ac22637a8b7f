-- Builds the table that a request returns.
local check = require('fiber.base.check')
local errors = require('fiber.base.errors')
local failure = require('fiber.http.failure')
local json = require('fiber.json')
local lowlevel = require('fiber.lowlevel')

---@class fiber.http.Response
---@field status integer
---@field reason string The words after the status; empty under HTTP/2.
---@field headers table<string, string> By lower-case name.
---@field body string
---@field url string Where it came from, after any redirects.
---@field proto integer[] The major and minor version of HTTP.
---@field cookies? table<string, [string, string[]]> By name: the value and the attributes.
---@field trailers? table<string, string> The fields that came after the body, as `headers`.
local Response = {}

local metatable = require('fiber.base.modules').let_cross('fiber.http.response',
    {__index = Response, __name = 'fiber.http.response'})

local response = {}

---Raises for a text that is no JSON.
---@param text string
---@param content_type? string
---@return any
function response.decode(text, content_type)
    local ok, value, traceback = lowlevel.try(json.decode, text)
    if ok then
        return value
    elseif errors.is_error(value) and value.type == 'JsonError' then
        value = errors.new('HttpError', 'response:decode: the body (%s) is not JSON: %s',
            content_type or 'with no Content-Type',
            text == '' and 'it is empty' or value:match('^json%.decode: (.*)$'))
    end
    failure.note_cut_short(value)
    lowlevel.rethrow(value, traceback)
end

---Decodes the body as JSON. Raises if it is none.
---@return any
function Response:decode()
    check.self('response:decode', self, metatable, 'response')
    check.type('response:decode', 'body', self.body, 'string')
    return response.decode(self.body, self.headers['content-type'])
end

-- A repeat of these cannot be joined to the first with a comma.
local SINGLE = {
    age = true, ['content-length'] = true, ['content-type'] = true, etag = true, expires = true,
    ['last-modified'] = true, location = true, ['retry-after'] = true,
}

-- In linear time, which '^%s*(.-)%s*$' is not.
local function trim(text)
    return text:match('%S') and text:match('^%s*(.*%S)') or ''
end

local function add_cookie(cookies, line)
    local name, value, rest = line:match('^([^=;]+)=([^;]*)(.*)$')
    if name then
        local attributes = {}
        for attribute in rest:gmatch('[^;]+') do
            attributes[#attributes + 1] = trim(attribute)
        end
        cookies[trim(name)] = {trim(value), attributes}
    end
    return cookies
end

local function read_cookies(first, repeats)
    local cookies = add_cookie({}, first)
    for position = 1, repeats and #repeats or 0, 2 do
        if repeats[position] == 'set-cookie' then
            add_cookie(cookies, repeats[position + 1])
        end
    end
    return cookies
end

local function join(fields, repeats)
    local lists = {}
    for position = 1, #repeats, 2 do
        local name = repeats[position]
        lists[name] = lists[name] or {fields[name]}
        table.insert(lists[name], repeats[position + 1])
    end
    for name, values in pairs(lists) do
        fields[name] = SINGLE[name] and values[1] or table.concat(values, ',')
    end
    return fields
end

---The transfer's response without its body; nil until that has come.
---@param transfer fiber.curl.Transfer
---@return fiber.http.Response?
function response.of_head(transfer)
    local status, url, major, minor, reason, fields, repeats = transfer:head()
    if not status then
        return nil
    end
    local cookies = fields['set-cookie'] and read_cookies(fields['set-cookie'], repeats)
    return setmetatable({
        status = status, reason = reason, headers = repeats and join(fields, repeats) or fields,
        url = url, proto = {major, minor}, cookies = cookies,
    }, metatable)
end

---@param transfer fiber.curl.Transfer
---@return table<string, string>?
function response.of_trailers(transfer)
    local fields, repeats = transfer:trailers()
    return fields and next(fields) and join(fields, repeats or {})
end

---Adds `later` to `earlier`. Either may be nil.
---@param earlier table?
---@param later table?
---@return table?
function response.merge_cookies(earlier, later)
    if not earlier or not later then
        return earlier or later
    end
    for name, cookie in pairs(later) do
        earlier[name] = cookie
    end
    return earlier
end

return response
