-- What a redirect does to a request. libcurl is not left to follow them: it repeats a PUT without
-- its body, repeats a DELETE after a 303, and takes a header such as X-Api-Key to any host.
local headers = require('fiber.internal.http.headers')
local percent_encode = require('fiber.internal.http.percent_encode')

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

local DEFAULT_PORTS = {http = '80', https = '443'}

local function origin_of(url)
    local scheme, authority = url:lower():match('^(%a+)://([^/?#]*)')
    local address = (authority or ''):match('^.*@(.*)$') or authority or ''
    local host, port = address:match('^(.*):(%d+)$')
    return scheme, host or address, port or DEFAULT_PORTS[scheme]
end

-- The same origin, or its usual move from http to https.
local function is_trusted(from, to)
    local scheme, host, port = origin_of(from)
    local next_scheme, next_host, next_port = origin_of(to)
    local is_upgrade = port == '80' and next_scheme == 'https' and next_port == '443'
    return host == next_host and (is_upgrade or scheme == next_scheme and port == next_port)
end

-- Servers send spaces and UTF-8 as they are, and browsers encode them.
local function encode_target(url)
    local origin, target = url:match('^(%a+://[^/?#]*)(.*)$')
    return origin and origin .. percent_encode(target, '[ \128-\255]') or url
end

local function credentials_of(url)
    return (url:match('^%a+://(.*)$') or url):match('^[^/?#]*@')
end

-- A line that only leaves out one of libcurl's own headers tells nothing.
local function is_for_any_origin(name, lines)
    return FOR_ANY_ORIGIN[name] or FAMILIES_FOR_ANY_ORIGIN[name:match('^%a*')]
        or lines[1] and #lines == 1 and lines[1]:lower() == name .. ':'
end

local function is_not_about_body(name)
    return not name:find('^content%-') and name ~= 'transfer-encoding' and name ~= 'expect'
end

local function path_of(url)
    return url:match('^%a+://[^/?#]*(/[^?#]*)') or '/'
end

---Where a cookie goes, within the origin that has set it (RFC 6265, 5.1).
---@class fiber.http.CookieScope
---@field name string
---@field path string
---@field is_secure boolean

---@return fiber.http.CookieScope? scope Nil if the cookie is for another domain.
local function scope_of(name, attributes, url)
    local _, host = origin_of(url)
    local scope = {name = name, path = path_of(url):match('^(.+)/') or '/', is_secure = false}
    for _, attribute in ipairs(attributes) do
        local key, value = attribute:match('^([^=%s]*)%s*=?%s*(.*)$')
        key = key:lower()
        local domain = key == 'domain' and value:lower():gsub('^%.?', '.')
        if domain and ('.' .. host):sub(-#domain) ~= domain then
            return nil
        end
        scope.path = key == 'path' and value:match('^/.*') or scope.path
        scope.is_secure = scope.is_secure or key == 'secure'
    end
    return scope
end

---The caller's own cookies, but for those whose place at `url` a redirect's cookie takes.
---@param scopes fiber.http.CookieScope[]
local function without_replaced(cookie_lines, scopes, url)
    local is_replaced, kept = {}, {}
    for _, scope in ipairs(scopes) do
        local folder = scope.path:gsub('/?$', '/', 1)
        is_replaced[scope.name] = is_replaced[scope.name]
            or (path_of(url) .. '/'):sub(1, #folder) == folder
            and (not scope.is_secure or origin_of(url) == 'https')
    end
    for pair in table.concat(headers.texts_of(cookie_lines), ';'):gmatch('[^;%s][^;]*') do
        kept[#kept + 1] = not is_replaced[pair:match('^[^=%s]*')] and 'Cookie: ' .. pair or nil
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
    return STATUSES[head.status] and head.headers.location ~= nil
        and (not request.is_upload or becomes_get(request.method, head.status))
end

---@param request fiber.http.Request
---@param head fiber.http.Response
---@param url string Where it leads.
---@return fiber.http.Request
function redirect.next_request(request, head, url)
    local method, body, lines = request.method, request.body, request.headers
    local has_left_origin = request.has_left_origin
    if becomes_get(method, head.status) then
        method, body, lines = 'GET', nil, headers.filter(lines, is_not_about_body)
    end
    url = encode_target(url)
    if not is_trusted(head.url, url) then
        lines, has_left_origin = headers.filter(lines, is_for_any_origin), true
    elseif credentials_of(request.url) and not credentials_of(url) then
        local scheme, rest = url:match('^(%a+://)(.*)$')
        url = scheme .. credentials_of(request.url) .. rest
    end
    local cookie_lines, scopes = request.cookie_lines or lines.cookie, request.set_cookies or {}
    if lines.cookie then
        for name, cookie in pairs(head.cookies or {}) do
            scopes[#scopes + 1] = scope_of(name, cookie[2], head.url)
        end
        lines = headers.with(lines, 'cookie', without_replaced(cookie_lines, scopes, url))
    end
    return {
        method = method, url = url, body = body, headers = lines, has_left_origin = has_left_origin,
        cookie_lines = cookie_lines, set_cookies = scopes,
    }
end

return redirect
