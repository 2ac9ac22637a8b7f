-- What a redirect does to a request. libcurl is not left to follow them: it repeats a PUT without
-- its body, repeats a DELETE after a 303, and takes a header such as X-Api-Key to any host.
local headers = require('fiber.internal.http.headers')
local percent_encode = require('fiber.internal.http.percent_encode')

local STATUSES = {[301] = true, [302] = true, [303] = true, [307] = true, [308] = true}

local FOR_ANY_ORIGIN = {
    accept = true, ['accept-encoding'] = true, ['accept-language'] = true,
    ['cache-control'] = true, ['content-encoding'] = true, ['content-type'] = true, range = true,
    ['user-agent'] = true,
}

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

local function is_for_any_origin(name)
    return FOR_ANY_ORIGIN[name]
end

local function is_not_about_body(name)
    return not name:find('^content%-') and name ~= 'transfer-encoding'
end

---The request to make next, or nil if the response is no redirect.
---@param request fiber.http.Request
---@param outcome fiber.curl.Outcome
---@return fiber.http.Request?
return function(request, outcome)
    local status, url = outcome.status, outcome.redirect_url
    if not url or not STATUSES[status] then
        return nil
    end
    local method, body, lines = request.method, request.body, request.headers
    if status == 303 and method ~= 'HEAD' or status <= 302 and method == 'POST' then
        method, body, lines = 'GET', nil, headers.filter(lines, is_not_about_body)
    end
    if not is_trusted(outcome.url, url) then
        lines = headers.filter(lines, is_for_any_origin)
    end
    return {method = method, url = encode_target(url), body = body, headers = lines}
end
