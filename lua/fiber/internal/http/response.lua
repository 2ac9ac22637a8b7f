-- Builds the table that a request returns.
local check = require('fiber.internal.check')
local json = require('fiber.internal.http.json')
local shared = require('fiber.internal.shared')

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

local metatable =
    shared('http_response_metatable', {__index = Response, __name = 'fiber.http.response'})

local response = {
    ---The responses to such requests. It is no field, as users pass a response on as plain data.
    ---@type table<fiber.http.Response, true?>
    unsafe_to_repeat = setmetatable({}, {__mode = 'k'}),
}

---Decodes the body as JSON. Raises if it is none.
---@return any
function Response:decode()
    check.self('response:decode', self, metatable, 'response')
    check.type('response:decode', 'body', self.body, 'string')
    return json.decode(self.body, self.headers['content-type'],
        response.unsafe_to_repeat[self] == true)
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

---The fields by name, and the cookies if there are any. Each line must come after a line feed.
local function parse_fields(text)
    local fields, repeats, cookies = {}, {}, nil
    for spelling, rest in text:gsub('\r?\n[ \t]+', ' '):gmatch('\n([^:%s]+)[ \t]*:([^\n]*)') do
        local name, value = spelling:lower(), trim(rest)
        if not fields[name] then
            fields[name] = value
        elseif not SINGLE[name] then
            repeats[name] = repeats[name] or {fields[name]}
            table.insert(repeats[name], value)
        end
        cookies = name == 'set-cookie' and add_cookie(cookies or {}, value) or cookies
    end
    for name, values in pairs(repeats) do
        fields[name] = table.concat(values, ',')
    end
    return fields, cookies
end

---A response without its body, from what `transfer:head` gives; nil for nothing.
---@param head? string
---@param url string
---@param status integer
---@return fiber.http.Response?
function response.of_head(head, url, status)
    if not head then
        return nil
    end
    local major, minor, reason = head:match('^HTTP/(%d)%.?(%d?) +%d+([^\n]*)')
    local fields, cookies = parse_fields(head)
    return setmetatable({
        status = status, reason = trim(reason or ''), headers = fields, url = url,
        proto = {tonumber(major or 1), tonumber(minor or 1) or 0}, cookies = cookies,
    }, metatable)
end

---From the same.
---@param trailers? string
---@return table<string, string>?
function response.of_trailers(_, _, _, trailers)
    return trailers and trailers:find(':', 1, true) and (parse_fields('\n' .. trailers))
end

---Adds `later` to `earlier`. Either may be nil.
---@param earlier table?
---@param later table?
---@return table?
function response.merge_cookies(earlier, later)
    for name, cookie in pairs(later or {}) do
        earlier = earlier or {}
        earlier[name] = cookie
    end
    return earlier
end

return response
