-- errno, json, uri, box.NULL and the additions to string and table. The .out is Tarantool's output.
-- luacheck: read globals _TARANTOOL box table.copy table.deepcopy
local errno, fio, json = require('errno'), require('fio'), require('json')

local function show(label, ok, ...)
    local parts = {}
    for i = 1, select('#', ...) do
        local value = select(i, ...)
        parts[i] = not ok and tostring(value):gsub('^.-:%d+: ', '') or json.encode(value)
    end
    print(label .. (ok and ': ' or ' raises: ') .. table.concat(parts, ' '))
end

local function try(library, name, ...)
    show(name, pcall(library[name], ...))
end

print(_TARANTOOL:match('^%d+%.%d+%.%d+%-%d+%-') ~= nil, box.NULL == json.NULL, json.null == json.NULL)
errno(errno.EPIPE)
print(errno() == errno.EPIPE, errno.strerror(), errno.strerror(errno.ENOENT), errno.ENOSUCH)
print(errno(0) == errno.EPIPE, (pcall(function() errno.EMINE = 1 end)))
print(fio.open('/no/such/file') == nil, errno() == errno.ENOENT)

for _, arguments in ipairs({
    {'  a \t b\n'}, {''}, {'', ','}, {',a,,b,', ','}, {'a.b.c', '.', 1}, {'a b  c ', nil, 1},
    {' a b', nil, 0}, {'a--b', '--'}, {'a', ''}, {1}, {'a', 1}, {'a', ',', -1},
}) do
    try(string, 'split', arguments[1], arguments[2], arguments[3])
end
for _, name in ipairs({'ljust', 'rjust', 'center'}) do
    try(string, name, 'ab', 5)
    try(string, name, 'ab', 6, '%')
    try(string, name, 'abc', 2)
    try(string, name, 'ab', 5, 'xy')
end
for _, name in ipairs({'startswith', 'endswith'}) do
    local found = {}
    for _, part in ipairs({'', 'a', 'ab', 'bc', 'c', 'abc', 'abcd'}) do
        for _, range in ipairs({{}, {2}, {-1}, {1, 2}, {1, -2}, {3, 2}, {2, 9}, {9}}) do
            found[#found + 1] = string[name]('abc', part, range[1], range[2]) and 'y' or '-'
        end
    end
    print(name, table.concat(found))
end
for _, name in ipairs({'strip', 'lstrip', 'rstrip'}) do
    try(string, name, ' \t a b \r\n')
    try(string, name, ']^a-b%]', '%]^')
    try(string, name, ' a ', '')
    try(string, name, '   ')
end
try(string, 'hex', 'A\0\255')
try(string, 'fromhex', '4a4B')
try(string, 'fromhex', '4')
try(string, 'fromhex', 'zz')

local mark, inner = {}, {1}
local original = setmetatable({inner, inner}, mark)
original.self = original
local shallow, deep = table.copy(original), table.deepcopy(original)
print(shallow ~= original, shallow[1] == inner, shallow.self == original, getmetatable(shallow) == mark)
print(deep[1] ~= inner, deep[1] == deep[2], deep.self == deep, getmetatable(deep) == mark)
print(table.copy(5), table.deepcopy({setmetatable({}, {__copy = function() return 'own' end})})[1])

local function shaped(value, shape)
    return setmetatable(value, {__serialize = shape})
end
local loop = {}
loop[1] = loop
for _, value in ipairs({
    {}, {1, nil, 3}, {[20] = 1}, {[0] = 1}, {[1.5] = 1}, {[true] = 1}, 'a/b\127\1"', 0 / 0, 1 / 0, -1 / 0,
    2 ^ 53, 123456789012345, 0.1, 1 / 3, 1e100, 2 ^ 63, -7, print, {a = {json.NULL, false}}, loop,
    shaped({}, 'map'), shaped({1}, 'map'), shaped({2, a = 1}, 'seq'), shaped({}, 'x'),
    shaped({}, function() return {'made'} end),
}) do
    try(json, 'encode', value)
end
try(json, 'encode', nil)
try(json, 'encode', 1 / 3, {encode_number_precision = 3})
try(json, 'encode', 1 / 0, {encode_invalid_numbers = false})
try(json, 'encode', {print}, {encode_invalid_as_nil = true})
try(json, 'encode', {[20] = 1}, {encode_sparse_convert = false})
try(json, 'encode', {{{}}}, {encode_max_depth = 2, encode_deep_as_nil = true})
for _, text in ipairs({
    '[[ ],{},[[]],null,"[]","\\"[]\\\\",[]]', '{"a":{"b":[]}}', '[9007199254740993,-9007199254740993]',
    '["123456789012345678",0.123456789012345678,9223372036854775807]', '"\\u00e9"', ' 1.0\r\n',
}) do
    try(json, 'decode', text)
end
for _, text in ipairs({'', '{', '[1,]', '{[]:1}', '{123456789012345678:1}', ('['):rep(200) .. (']'):rep(200)}) do
    print((pcall(json.decode, text)))
end
print(json.decode('["\255",[]]')[1] == '\255', json.decode('[null]')[1] == json.NULL, json.decode('7'))
local list = json.decode('[]')
list.key = 1
print(json.encode(list), getmetatable(json.decode('{}')).__serialize)
local own = json.new()
own.cfg({encode_number_precision = 2})
print(own.encode(1 / 3), json.encode(1 / 3), own.cfg.encode_number_precision)

local uri = require('uri')
for _, text in ipairs({
    '3301', 'host', 'host:80', 'me:secret@127.0.0.1:http', 'me@host', '[::1]:80', '/tmp/a.sock',
    'unix/:/tmp/a.sock', 'http://unix/:/tmp/a.sock:/path?q', 'https://host:443/a/b?x=1&y#top', 'http://host?',
    'host/path', '', 'a b', 'host:', '://',
}) do
    local parts, shown = uri.parse(text), {}
    for name in ('scheme login password host service path query fragment ipv4 ipv6 unix'):gmatch('%S+') do
        shown[#shown + 1] = parts and parts[name] and name .. '=' .. parts[name]
    end
    print(text, parts and table.concat(shown, ' '))
end
local parts = uri.parse('http://me:secret@host:80/path?q#top')
print(uri.format(parts), uri.format(parts, true))
