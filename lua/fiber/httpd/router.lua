-- httpd.router: a tree with a level for each segment of a path.
local check = require('fiber.base.check')
local errors = require('fiber.base.errors')
local response = require('fiber.httpd.response')
local target = require('fiber.httpd.target')

local find, sub = string.find, string.sub

local CALL = 'httpd.router'
-- The keys of a node are literal segments, and these. ROUTES has those that end there, by method.
local ONE, REST, ROUTES = 1, 2, 3
local ANY_METHOD = ''

local function split(path)
    local segments, count, start = {}, 0, 2
    repeat
        local slash = find(path, '/', start, true)
        count = count + 1
        segments[count] = sub(path, start, slash and slash - 1 or -1)
        start = slash and slash + 1
    until not start
    return segments
end

local function add(node, pattern, handler)
    local method, path = tostring(pattern):match('^%s*([%a_-]*)%s*(/[^%s?]*)%s*$')
    if not method then
        check.fail(CALL, 'a route', "such as 'GET /items/{id}'", pattern)
    end
    check.type(CALL, ("the handler of '%s'"):format(pattern), handler, 'function')
    local route = {pattern = pattern, handler = handler, depths = {}}
    for depth, segment in ipairs(split(path)) do
        local name, dots = segment:match('^{([%w_-]+)(%.*)}$')
        local key = dots == '' and ONE or dots == '...' and REST or target.unescape(segment)
        if route.rest or route.depths[name] or type(key) == 'string' and find(segment, '[{}]') then
            errors.misuse("%s: in '%s', each {name} must be a whole segment with a name of its "
                .. 'own, and {name...} the last', CALL, pattern)
        elseif name then
            route.depths[name], route.rest = depth, key == REST and name
        end
        node[key] = node[key] or {[ROUTES] = {}}
        node = node[key]
    end
    local twin = node[ROUTES][method:upper()]
    if twin then
        errors.misuse("%s: '%s' and '%s' match the same requests", CALL, twin.pattern, pattern)
    end
    node[ROUTES][method:upper()] = route
end

local function by_method(routes, method)
    return routes[method] or method == 'HEAD' and routes.GET or routes[ANY_METHOD]
end

local function note_methods(routes, allowed)
    for method in pairs(routes) do
        allowed[method], allowed.HEAD = true, allowed.HEAD or method == 'GET' or nil
    end
end

---Calls `choose(routes, subject)` for each node that matches, the most specific first, until that
---returns something.
local function search(node, segments, depth, choose, subject)
    local segment = segments[depth]
    if not segment then
        return choose(node[ROUTES], subject)
    end
    local literal, one, rest = node[segment], segment ~= '' and node[ONE], node[REST]
    return literal and search(literal, segments, depth + 1, choose, subject)
        or one and search(one, segments, depth + 1, choose, subject)
        or rest and choose(rest[ROUTES], subject)
end

local function refuse(root, segments)
    local allowed, list = {}, {}
    search(root, segments, 1, note_methods, allowed)
    for method in pairs(allowed) do
        list[#list + 1] = method
    end
    table.sort(list)
    return list[1] and response.plain(405, nil, {Allow = table.concat(list, ', ')})
        or response.plain(404)
end

---An escaped slash does not end a segment. But a handler around the router may have set `path`.
local function segments_of(request)
    local escaped = request._escaped_path
    if not escaped or target.unescape(escaped) ~= request.path then
        return split(request.path)
    end
    local segments = split(escaped)
    for depth, segment in ipairs(segments) do
        segments[depth] = target.unescape(segment)
    end
    return segments
end

---@param routes table<string, fiber.httpd.Handler> By such as 'GET /items/{id}'.
---@return fiber.httpd.Handler
return function(routes)
    check.type(CALL, 'routes', routes, 'table')
    local root = {[ROUTES] = {}}
    for pattern, handler in pairs(routes) do
        add(root, pattern, handler)
    end
    return function(request, ...)
        -- A parameter often ends up in the name of a file.
        if find(request.path .. '/', '/../', 1, true) then
            return response.plain(400, "the path has '..'")
        end
        local segments = sub(request.path, 1, 1) == '/' and segments_of(request) or {}
        local route = search(root, segments, 1, by_method, request.method)
        if not route then
            return refuse(root, segments)
        end
        local params = request.params
        for name, depth in pairs(route.depths) do
            params[name] = name == route.rest and table.concat(segments, '/', depth)
                or segments[depth]
        end
        return route.handler(request, ...)
    end
end
