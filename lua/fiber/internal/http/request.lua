-- Checks what the user asks to send.
local check = require('fiber.internal.check')
local errors = require('fiber.internal.errors')
local headers = require('fiber.internal.http.headers')
local percent_encode = require('fiber.internal.http.percent_encode')

---@class fiber.http.Request
---@field method string
---@field url string
---@field body? string
---@field headers fiber.http.HeaderLines

-- Servers want a length with these, even 0.
local HAS_BODY = {POST = true, PUT = true, PATCH = true}
local SCALARS = {string = true, number = true, boolean = true}

local function escape(call, value)
    if not SCALARS[type(value)] then
        check.fail(call, 'each name and value in params', 'a string, number or boolean', value)
    end
    return percent_encode(tostring(value), '[^A-Za-z0-9._~-]')
end

-- Sorted by name, so that the same parameters give the same URL.
local function encode(call, params)
    local fields = {}
    for name, value in pairs(params) do
        local repeats = {}
        for index, item in ipairs(headers.values_of(value)) do
            repeats[index] = escape(call, name) .. '=' .. escape(call, item)
        end
        fields[#fields + 1] = repeats[1] and table.concat(repeats, '&')
    end
    table.sort(fields)
    return table.concat(fields, '&')
end

local function add_query(url, query)
    local base, fragment = url:match('^([^#]*)(.*)$')
    return base .. (base:find('?', 1, true) and '&' or '?') .. query .. fragment
end

-- A wrong length would leave the rest of the body to be read as the next request.
local function check_length(call, lines, body)
    for _, line in ipairs(lines or {}) do
        if not line:find(':$') and tonumber(line:match(':(.*)$') or '') ~= #body then
            errors.misuse('%s: header Content-Length must be the length of the body, %d',
                call, #body)
        end
    end
end

---@param call string
---@param method any
---@param url any
---@param body any
---@param options table Checked already.
---@return fiber.http.Request
return function(call, method, url, body, options)
    method = headers.check_token(call, 'method', method):upper()
    headers.check_line(call, 'url', url)
    if body ~= nil then
        check.type(call, 'body', body, 'string')
    end
    local encoded = options.params and encode(call, options.params) or ''
    if encoded ~= '' then
        if HAS_BODY[method] and not body then
            body = encoded
        else
            url = add_query(url, encoded)
        end
    end
    if body == nil or body == '' then
        body = HAS_BODY[method] and '' or nil
    elseif method == 'HEAD' then
        errors.misuse('%s: a HEAD request cannot have a body', call)
    end
    check_length(call, options.headers['content-length'], body or '')
    return {method = method, url = url, body = body, headers = options.headers}
end
