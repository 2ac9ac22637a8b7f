-- httpd.router: a tree with a level for each segment of a path.
local check = require('fiber.base.check')
local errors = require('fiber.base.errors')
local response = require('fiber.httpd.response')
local unescape = require('fiber.httpd.target').unescape

local find, sub = string.find, string.sub

local CALL = 'httpd.router'
-- The keys of a node are literal segments, and these. ROUTES has those that end there, by method.
local ONE, REST, ROUTES = 1, 2, 3
local ANY_METHOD = ''

local function add(node, pattern, handler)
    local method, path = tostring(pattern):match('^%s*([%a_-]*)%s*(/[^%s?]*)%s*$')
    if not method then
        check.fail(CALL, 'a route', "such as 'GET /items/{id}'", pattern)
    end
    check.type(CALL, ("the handler of '%s'"):format(pattern), handler, 'function')
    -- A route has the name of each parameter under the node that matches it.
    local route, is_taken, key = {pattern = pattern, handler = handler}, {}, nil
    for segment in path:gmatch('/([^/]*)') do
        local name, dots = segment:match('^{([%w_-]+)(%.*)}$')
        if key == REST or is_taken[name]
            or find(segment, '[{}]') and dots ~= '' and dots ~= '...' then
            errors.misuse("%s: in '%s', each {name} must be a whole segment with a name of its "
                .. 'own, and {name...} the last', CALL, pattern)
        end
        key = dots == '' and ONE or dots and REST or unescape(segment)
        node[key] = node[key] or {[ROUTES] = {}}
        node = node[key]
        route[node], is_taken[name or ONE] = name, true
    end
    local twin = node[ROUTES][method:upper()]
    if twin then
        errors.misuse("%s: '%s' and '%s' match the same requests", CALL, twin.pattern, pattern)
    end
    node[ROUTES][method:upper()] = route
end

local function by_method(routes, request)
    local method = request.method
    return routes[method] or method == 'HEAD' and routes.GET or routes[ANY_METHOD]
end

---Calls `choose` for each node that matches the path from `start` on, the most specific first,
---until that returns a route. Sets that one's parameters.
local function search(node, path, start, is_escaped, choose, request)
    if not start then
        return choose(node[ROUTES], request)
    end
    local slash = find(path, '/', start, true)
    local segment, after = sub(path, start, slash and slash - 1 or -1), slash and slash + 1
    segment = is_escaped and unescape(segment) or segment
    local literal, one, rest = node[segment], node[ONE], node[REST]
    local route = literal and search(literal, path, after, is_escaped, choose, request)
    if route then
        return route
    end
    route = one and segment ~= '' and search(one, path, after, is_escaped, choose, request)
    if route then
        request.params[route[one]] = segment
        return route
    end
    route = rest and choose(rest[ROUTES], request)
    if route then
        request.params[route[rest]] = is_escaped and unescape(sub(path, start)) or sub(path, start)
    end
    return route
end

local function refuse(root, path, is_escaped)
    local allowed, is_listed = {}, {}
    search(root, path, 2, is_escaped, function(routes)
        for method in pairs(routes) do
            allowed[#allowed + 1], is_listed[method] = not is_listed[method] and method or nil, true
        end
    end)
    allowed[#allowed + 1] = is_listed.GET and not is_listed.HEAD and 'HEAD' or nil
    table.sort(allowed)
    return allowed[1] and response.plain(405, nil, {Allow = table.concat(allowed, ', ')})
        or response.plain(404)
end

---@param routes table<string, fiber.httpd.Handler> By such as 'GET /items/{id}'.
---@return fiber.httpd.Handler
return function(routes)
    check.type(CALL, 'routes', routes, 'table')
    local root = {}
    for pattern, handler in pairs(routes) do
        add(root, pattern, handler)
    end
    return function(request)
        local path, escaped = request.path, request._escaped_path
        -- A parameter often ends up in the name of a file.
        if path == '*' or find(path, '/..', 1, true) and find(path .. '/', '/../', 1, true) then
            return response.plain(400, "the path is '*' or has '..'")
        end
        -- An escaped slash does not end a segment. But a handler around this one may set `path`.
        local is_escaped = escaped and unescape(escaped) == path
        path = is_escaped and escaped or path
        local route = search(root, path, 2, is_escaped, by_method, request)
        if not route then
            return refuse(root, path, is_escaped)
        end
        return route.handler(request)
    end
end
