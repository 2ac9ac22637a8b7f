-- Checks what the user asks to send.
local check = require('fiber.internal.check')
local errors = require('fiber.internal.errors')
local headers = require('fiber.internal.http.headers')
local json = require('fiber.internal.http.json')
local percent_encode = require('fiber.internal.http.percent_encode')

---@class fiber.http.Request
---@field method string
---@field url string
---@field body? string
---@field is_upload? boolean Whether the body is only the first piece of one that is written.
---@field length? integer The Content-Length of such a body.
---@field has_left_origin? boolean Whether a redirect has led to another origin.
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
local function check_length(call, lines, body, is_upload)
    local length = not is_upload and #body or nil
    for _, line in ipairs(lines or {}) do
        if not line:find(':$') then
            local announced = tonumber(line:match(':(.*)$') or '') or -1
            length = length or announced % 1 == 0 and announced < 2 ^ 53 and math.floor(announced)
            if announced ~= length or announced < #body then
                errors.misuse('%s: header Content-Length must be the length of the body, %s%d',
                    call, is_upload and 'at least ' or '', #body)
            end
        end
    end
    return is_upload and length or nil
end

local function encode_json(call, body, lines)
    local content_type = headers.texts_of(lines['content-type'])[1]
    if content_type and not content_type:lower():find('json') then
        errors.misuse("%s: a table is sent as JSON, so for the Content-Type '%s' the body must be "
            .. 'a string', call, content_type)
    end
    return json.encode(call, body), headers.with(lines, 'content-type',
        lines['content-type'] or {'Content-Type: application/json'})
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
    local lines, is_whole = options.headers, type(body) == 'table'
    if is_whole then
        body, lines = encode_json(call, body, lines)
    elseif body ~= nil and type(body) ~= 'string' then
        check.fail(call, 'body', 'a string or a table', body)
    end
    local encoded = options.params and encode(call, options.params) or ''
    if encoded ~= '' then
        if HAS_BODY[method] and not body then
            body, is_whole = encoded, true
        else
            url = add_query(url, encoded)
        end
    end
    if body == nil or body == '' then
        body = HAS_BODY[method] and '' or nil
    elseif method == 'HEAD' then
        errors.misuse('%s: a HEAD request cannot have a body', call)
    end
    local is_upload = options.chunked and HAS_BODY[method] and not is_whole
    return {
        method = method, url = url, body = body, headers = lines, is_upload = is_upload,
        length = check_length(call, lines['content-length'], body or '', is_upload),
    }
end
