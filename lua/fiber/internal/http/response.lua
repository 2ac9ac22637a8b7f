-- Builds the table that a request returns.
local failure = require('fiber.internal.http.failure')

---@class fiber.http.Response
---@field status integer
---@field reason string The words after the status; empty under HTTP/2.
---@field headers table<string, string> By lower-case name.
---@field body string
---@field url string Where it came from, after any redirects.
---@field proto integer[] The major and minor version of HTTP.
---@field cookies? table<string, [string, string[]]> By name: the value and the attributes.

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

-- The last status line, the lists of values that follow it by name, and whether they are all there.
local function parse_head(head)
    local status_line, fields, values, is_whole = '', {}, nil, false
    for line in head:gmatch('([^\n]*)\n') do
        local name, value = line:match('^([^:%s]+)[ \t]*:(.*)$')
        if line:find('^HTTP/') then
            status_line, fields, values, is_whole = line, {}, nil, false
        elseif line == '\r' or line == '' then
            is_whole = true
        elseif name then
            name = name:lower()
            values = fields[name] or {}
            fields[name], values[#values + 1] = values, trim(value)
        elseif values and line:find('^[ \t]') then
            values[#values] = trim(values[#values] .. ' ' .. trim(line))
        end
    end
    return status_line, fields, is_whole
end

---@param outcome fiber.curl.Outcome
---@return fiber.http.Response?
---@return fiber.http.Error?
return function(outcome)
    local status_line, fields, is_whole = parse_head(outcome.head)
    -- libcurl takes a connection that ends among the headers for a response without a body.
    if not is_whole or outcome.status < 200 and outcome.status ~= 101 then
        return nil, failure.new(failure.CUT_SHORT, 'the connection ended in the response headers')
    end
    local major, minor, reason = status_line:match('^HTTP/(%d)%.?(%d?) +%d+(.*)$')
    local headers = {}
    for name, values in pairs(fields) do
        headers[name] = SINGLE[name] and values[1] or table.concat(values, ',')
    end
    return {
        status = outcome.status,
        reason = trim(reason or ''),
        headers = headers,
        body = outcome.body,
        url = outcome.url,
        proto = {tonumber(major or 1), tonumber(minor or 1) or 0},
        cookies = fields['set-cookie'] and parse_cookies(fields['set-cookie']),
    }
end
