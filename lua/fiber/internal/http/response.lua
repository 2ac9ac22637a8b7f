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

local function parse_cookies(lines)
    local cookies = {}
    for _, line in ipairs(lines) do
        local name, value, rest = line:match('^([^=;]+)=([^;]*)(.*)$')
        if name then
            local attributes = {}
            for attribute in rest:gmatch('[^;]+') do
                attributes[#attributes + 1] = trim(attribute)
            end
            cookies[trim(name)] = {trim(value), attributes}
        end
    end
    return cookies
end

-- The last status line, and the lists of values that follow it by name.
local function parse_fields(text)
    local status_line, fields, values = '', {}, nil
    for line in text:gmatch('([^\n]*)\n') do
        local name, value = line:match('^([^:%s]+)[ \t]*:(.*)$')
        if line:find('^HTTP/') then
            status_line, fields, values = line, {}, nil
        elseif name then
            name = name:lower()
            values = fields[name] or {}
            fields[name], values[#values + 1] = values, trim(value)
        elseif values and line:find('^[ \t]') then
            values[#values] = trim(values[#values] .. ' ' .. trim(line))
        end
    end
    return fields, status_line
end

local function join(fields)
    local joined = {}
    for name, values in pairs(fields) do
        joined[name] = SINGLE[name] and values[1] or table.concat(values, ',')
    end
    return joined
end

---A response without its body; nil for nil.
---@param head string? The status lines and header lines, as they came.
---@param status integer
---@param url string
---@return fiber.http.Response?
function response.of_head(head, status, url)
    if not head then
        return nil
    end
    local fields, status_line = parse_fields(head)
    local major, minor, reason = status_line:match('^HTTP/(%d)%.?(%d?) +%d+(.*)$')
    return setmetatable({
        status = status,
        reason = trim(reason or ''),
        headers = join(fields),
        url = url,
        proto = {tonumber(major or 1), tonumber(minor or 1) or 0},
        cookies = fields['set-cookie'] and parse_cookies(fields['set-cookie']),
    }, metatable)
end

---@param text string
---@return table<string, string>?
function response.of_trailers(text)
    return text:find(':', 1, true) and join((parse_fields(text)))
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
