-- What a redirect does to a request. libcurl is not left to follow them: it repeats a PUT without
-- its body, repeats a DELETE after a 303, and takes a header such as X-Api-Key to any host.
local curl = require('fiber.curl')
local encode_byte = require('fiber.http.request').encode_byte
local headers = require('fiber.http.headers')

local redirect = {}

local STATUSES = {[301] = true, [302] = true, [303] = true, [307] = true, [308] = true}

-- Any header that is not known may be a secret. These are known to describe only the request.
local FAMILIES_FOR_ANY_ORIGIN = {accept = true, content = true, ['if'] = true, want = true}
local FOR_ANY_ORIGIN = {}
for name in ([[
    a-im cache-control connection date depth digest dnt early-data expect idempotency-key
    last-event-id max-forwards overwrite pragma prefer priority range repr-digest save-data sec-gpc
    te traceparent tracestate transfer-encoding upgrade-insecure-requests user-agent
    x-correlation-id x-http-method-override x-request-id x-requested-with
]]):gmatch('%S+') do
    FOR_ANY_ORIGIN[name] = true
end

---@class fiber.http.Url
---@field text string
---@field scheme string
---@field host string
---@field port? string
---@field path string

---@return fiber.http.Url?
local function resolve(base, reference)
    local text, scheme, host, port, path = curl.resolve_url(base, reference)
    return text
        and {text = text, scheme = scheme, host = (host or ''):lower(), port = port, path = path}
end

-- From the URL as it was given, since newer versions of libcurl report it without them.
local function credentials_of(url)
    return (url:match('^%a+://(.*)$') or url):match('^[^/?#]*@')
end

-- The same origin, or its usual move from http to https.
local function is_trusted(from, to)
    local is_upgrade = from.port == '80' and to.scheme == 'https' and to.port == '443'
    return from.host == to.host
        and (is_upgrade or from.scheme == to.scheme and from.port == to.port)
end

-- A field that only leaves out one of libcurl's own headers tells nothing.
local function is_for_any_origin(name, field)
    return FOR_ANY_ORIGIN[name] or FAMILIES_FOR_ANY_ORIGIN[name:match('^%a*')] or not field[1]
end

local function is_not_about_body(name)
    return not name:find('^content%-') and name ~= 'transfer-encoding' and name ~= 'expect'
end

---Where a cookie goes, within the origin that has set it (RFC 6265, 5.1).
---@class fiber.http.CookieScope
---@field name string
---@field path string
---@field is_secure boolean

---@return fiber.http.CookieScope? scope Nil if the cookie is for another domain.
local function scope_of(name, attributes, url)
    local scope = {name = name, path = url.path:match('^(.+)/') or '/', is_secure = false}
    for _, attribute in ipairs(attributes) do
        local key, value = attribute:match('^([^=%s]*)%s*=?%s*(.*)$')
        key = key:lower()
        local domain = key == 'domain' and value:lower():gsub('^%.?', '.')
        if domain and ('.' .. url.host):sub(-#domain) ~= domain then
            return nil
        end
        scope.path = key == 'path' and value:match('^/.*') or scope.path
        scope.is_secure = scope.is_secure or key == 'secure'
    end
    return scope
end

---The caller's own cookies, but for those whose place at `url` a redirect's cookie takes.
---@param scopes fiber.http.CookieScope[]
local function without_replaced(own_cookies, scopes, url)
    local is_replaced, kept = {}, {name = own_cookies.name}
    for _, scope in ipairs(scopes) do
        local folder = scope.path:gsub('/?$', '/', 1)
        is_replaced[scope.name] = is_replaced[scope.name]
            or (url.path .. '/'):sub(1, #folder) == folder
            and (not scope.is_secure or url.scheme == 'https')
    end
    for pair in table.concat(own_cookies, ';'):gmatch('[^;%s][^;]*') do
        kept[#kept + 1] = not is_replaced[pair:match('^[^=%s]*')] and pair or nil
    end
    return kept
end

local function becomes_get(method, status)
    return status == 303 and method ~= 'HEAD' or status <= 302 and method == 'POST'
end

---Whether that response is a redirect that can be followed. A streamed body cannot be sent twice.
---@param request fiber.http.Request
---@param head fiber.http.Response
---@return boolean
function redirect.is_followed(request, head)
    return STATUSES[head.status] and (head.headers.location or '') ~= ''
        and (not request.is_upload or becomes_get(request.method, head.status))
end

---@param request fiber.http.Request
---@param head fiber.http.Response
---@return fiber.http.Request? request Nil if the location is no URL.
function redirect.next_request(request, head)
    -- Servers send spaces and UTF-8 as they are, and browsers encode them.
    local location = head.headers.location:gsub('[ \128-\255]', encode_byte)
    local from, to = resolve(head.url), resolve(head.url, location)
    if not from or not to then
        return nil
    end
    local method, url, body, fields = request.method, to.text, request.body, request.headers
    local has_left_origin = request.has_left_origin
    if becomes_get(method, head.status) then
        method, body, fields = 'GET', nil, headers.filter(fields, is_not_about_body)
    end
    if not is_trusted(from, to) then
        fields, has_left_origin = headers.filter(fields, is_for_any_origin), true
    elseif credentials_of(request.url) and not credentials_of(url) then
        url = to.scheme .. '://' .. credentials_of(request.url) .. url:sub(#to.scheme + #'://' + 1)
    end
    local own_cookies, scopes = request.own_cookies or fields.cookie, request.set_cookies or {}
    if fields.cookie and not has_left_origin then
        for name, cookie in pairs(head.cookies or {}) do
            scopes[#scopes + 1] = scope_of(name, cookie[2], from)
        end
        fields = headers.with(fields, 'cookie', without_replaced(own_cookies, scopes, to))
    end
    return {
        method = method, url = url, body = body, headers = fields,
        has_left_origin = has_left_origin, own_cookies = own_cookies, set_cookies = scopes,
    }
end

return redirect
