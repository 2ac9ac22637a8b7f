-- Where a request goes: its host, path and query.
local find, match = string.find, string.match

local target = {}

local function to_byte(digits)
    return string.char(tonumber(digits, 16))
end

---@param text string
---@return string
function target.unescape(text)
    return (text:gsub('%%(%x%x)', to_byte))
end

local function parse_query(text, query)
    for pair in text:gsub('%+', ' '):gmatch('[^&]+') do
        local name, value = match(pair, '^([^=]*)=?(.*)$')
        local key, item = target.unescape(name), target.unescape(value)
        local earlier = query[key]
        if type(earlier) == 'table' then
            earlier[#earlier + 1] = item
        else
            query[key] = earlier and {earlier, item} or item
        end
    end
end

---Splits such as 'example.com:80' or '[::1]'. Returns nothing if it is not valid.
---@param authority string
---@return string? host
---@return string port May be empty.
function target.split_host(authority)
    local host, rest = match(authority, '^%[(%x*:[%w:.%%]+)%](.*)$')
    if not host then
        host, rest = match(authority, "^([%w._~%%!$&'()*+;=-]*)(.*)$")
        host = not find(host:gsub('%%%x%x', ''), '%', 1, true) and host or nil
    end
    return (rest == '' or find(rest, '^:%d*$')) and host or nil, rest:sub(2)
end

---Sets `path` and `query`, and takes the host from a target that is a whole URL.
---@param request fiber.httpd.Request
---@return string? problem
function target.parse(request)
    local path = request.target
    if path:sub(1, 1) ~= '/' and not (path == '*' and request.method == 'OPTIONS') then
        local host, rest = match(path, '^[hH][tT][tT][pP][sS]?://([^/?]+)/?(.*)$')
        if not host or (target.split_host(host) or '') == '' then
            return 'the target must be a path or an HTTP URL'
        end
        request.headers.host, path = host, '/' .. rest
    end
    if find(path, '#', 1, true) then
        return 'the target has a fragment'
    end
    local mark = find(path, '?', 1, true)
    if mark then
        parse_query(path:sub(mark + 1), request.query)
        path = path:sub(1, mark - 1)
    end
    if find(path, '%', 1, true) then
        -- C would take a NUL for the end of a file's name.
        if find(path:gsub('%%%x%x', ''), '%', 1, true) or find(path, '%00', 1, true) then
            return 'the path has a bad escape'
        end
        request._escaped_path, path = path, target.unescape(path)
    end
    request.path = path
end

return target
