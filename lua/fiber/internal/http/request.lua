-- Checks what the user asks to send.
local check = require('fiber.internal.check')
local errors = require('fiber.internal.errors')
local headers = require('fiber.internal.http.headers')
local json = require('fiber.internal.http.json')
local percent_encode = require('fiber.internal.http.percent_encode')
local vm = require('fiber.internal.vm')

---@class fiber.http.Request
---@field method string
---@field url string
---@field body? string
---@field is_upload? boolean Whether the body is only the first piece of one that is written.
---@field length? integer The Content-Length of such a body.
---@field has_left_origin? boolean Whether a redirect has led to another origin.
---@field is_unsafe_to_repeat? boolean It is a POST or PATCH without an Idempotency-Key.
---@field cookie_lines? string[] The caller's own, once there has been a redirect.
---@field set_cookies? fiber.http.CookieScope[] Those that the redirects have set.
---@field headers fiber.http.HeaderLines

-- Servers want a length with these, even 0.
local HAS_BODY = {POST = true, PUT = true, PATCH = true}
local SCALARS = {string = true, boolean = true}

local function escape(call, value)
    value = vm.is_number(value) and vm.number_to_text(value) or value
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
        for index, item in ipairs(headers.list_of(call, 'a parameter', value)) do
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

-- A body whose end the server cannot find would be read as the next request too.
local function check_framing(call, lines, body, is_upload)
    local codings = table.concat(headers.texts_of(lines['transfer-encoding']), ','):lower()
    local has_length = headers.texts_of(lines['content-length'])[1] ~= nil
    local has_body = is_upload or body ~= nil and body ~= ''
    if codings ~= '' then
        if has_length or not body or not (',' .. codings):find(',%s*chunked%s*$') then
            errors.misuse("%s: header Transfer-Encoding must end in 'chunked', and needs a body "
                .. 'and no Content-Length', call)
        end
    elseif has_body and not has_length
        and (lines[is_upload and 'transfer-encoding' or 'content-length'] or {})[1] then
        errors.misuse('%s: a body needs the header Content-Length or Transfer-Encoding', call)
    end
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
    check_framing(call, lines, body, is_upload)
    return {
        method = method, url = url, body = body, headers = lines, is_upload = is_upload,
        length = check_length(call, lines['content-length'], body or '', is_upload),
        is_unsafe_to_repeat = (method == 'POST' or method == 'PATCH')
            and not headers.texts_of(lines['idempotency-key'])[1],
    }
end
