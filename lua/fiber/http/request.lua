-- Checks what the user asks to send.
local check = require('fiber.base.check')
local encode_json = require('fiber.json.encoder')
local errors = require('fiber.base.errors')
local headers = require('fiber.http.headers')
local vm = require('fiber.base.vm')

---@class fiber.http.Request
---@field method string
---@field url string
---@field body? string
---@field is_upload? boolean Whether the body is only the first piece of one that is written.
---@field length? integer The Content-Length of such a body.
---@field has_left_origin? boolean Whether a redirect has led to another origin.
---@field is_unsafe_to_repeat? boolean It is a POST or PATCH without an Idempotency-Key.
---@field own_cookies? fiber.http.Field The caller's, once there has been a redirect.
---@field set_cookies? fiber.http.CookieScope[] Those that the redirects have set.
---@field headers fiber.http.Fields

-- Servers want a length with these, even 0.
local HAS_BODY = {POST = true, PUT = true, PATCH = true}
local NO_FIELD = {}

local request = {HAS_BODY = HAS_BODY}

local USUAL_METHODS = {}
for name in ('GET HEAD POST PUT PATCH DELETE'):gmatch('%u+') do
    USUAL_METHODS[name], USUAL_METHODS[name:lower()] = name, name
end

---@param character string
---@return string
function request.encode_byte(character)
    return ('%%%02X'):format(character:byte())
end

---Percent-encodes a name or a value, for a query or as one segment of a path.
---@param call string
---@param what string
---@param value any
---@return string
function request.escape(call, what, value)
    value = vm.is_number(value) and vm.number_to_text(value) or value
    if type(value) ~= 'string' and type(value) ~= 'boolean' then
        check.fail(call, what, 'a string, number or boolean', value)
    end
    return (tostring(value):gsub('[^A-Za-z0-9._~-]', request.encode_byte))
end

-- Sorted by name, so that the same parameters give the same URL.
local function encode(call, params)
    local fields = {}
    for name, value in pairs(params) do
        local repeats = {}
        for index, item in ipairs(headers.list_of(call, 'a parameter', value)) do
            repeats[index] = request.escape(call, 'each name in params', name) .. '='
                .. request.escape(call, 'each value in params', item)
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

---If the server cannot find the body's end, it reads the rest as the next request.
---@return integer? length That of an upload, if it has one.
local function check_framing(call, fields, body, is_upload)
    local lengths, size = fields['content-length'] or NO_FIELD, #(body or '')
    local codings = fields['transfer-encoding'] or NO_FIELD
    local length = is_upload and tonumber(lengths[1] or '') or size
    for _, text in ipairs(lengths) do
        if tonumber(text:match('^ *%d+ *$') or '') ~= length or length < size or length > 1e15 then
            errors.misuse('%s: header Content-Length must be the length of the body, %s%d',
                call, is_upload and 'at least ' or '', size)
        end
    end
    if codings[1] and (lengths[1] or not body
        or not (',' .. codings[#codings]):lower():find(', *chunked *$')) then
        errors.misuse("%s: header Transfer-Encoding must end in 'chunked', and needs a body and no "
            .. 'Content-Length', call)
    elseif not codings[1] and not lengths[1]
        and (is_upload and codings or size > 0 and lengths or NO_FIELD).is_left_out then
        errors.misuse('%s: a body needs the header Content-Length or Transfer-Encoding', call)
    end
    return is_upload and lengths[1] and length or nil
end

local function to_json(call, body, fields)
    local field = fields['content-type'] or {name = 'Content-Type', 'application/json'}
    if field[1] and field[1]:find('%S') and not field[1]:lower():find('json') then
        errors.misuse("%s: a table is sent as JSON, so for the Content-Type '%s' the body must be "
            .. 'a string', call, field[1])
    end
    local text = encode_json(body, nil, function(problem)
        errors.misuse('%s: the body cannot be encoded as JSON: %s', call, problem)
    end)
    return text, headers.with(fields, 'content-type', field)
end

---@param call string
---@param method any
---@param url any
---@param body any
---@param options table Checked already.
---@return fiber.http.Request
function request.new(call, method, url, body, options)
    method = USUAL_METHODS[method] or headers.check_token(call, 'method', method):upper()
    headers.check_line(call, 'url', url)
    local fields, is_whole = options.headers, type(body) == 'table'
    if is_whole then
        body, fields = to_json(call, body, fields)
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
        method = method, url = url, body = body, headers = fields, is_upload = is_upload,
        length = check_framing(call, fields, body, is_upload),
        is_unsafe_to_repeat = (method == 'POST' or method == 'PATCH')
            and ((fields['idempotency-key'] or NO_FIELD)[1] or '') == '',
    }
end

return request
