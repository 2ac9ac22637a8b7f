-- Tarantool's `http.client`, over fiber.http.
local check = require('fiber.base.check')
local copy = require('fiber.tarantool.table').copy
local errors = require('fiber.base.errors')
local http = require('fiber.http')
local note_cut_short = require('fiber.http.failure').note_cut_short
local lowlevel = require('fiber.lowlevel')
local vm = require('fiber.base.vm')

local DEFAULT_TYPE = 'application/json'
local STREAM_TIMEOUT = 10
local QUERY_METHODS = {GET = true, HEAD = true, DELETE = true}
local BODY_METHODS = {POST = true, PUT = true, PATCH = true}

-- As in Tarantool, other keys are ignored, and any value will do for a flag.
local OPTIONS = [[accept_encoding ca_file ca_path http_version interface max_body_size max_redirects
    no_proxy params proxy proxy_user_pwd ssl_cert ssl_key timeout unix_socket]]
local FLAGS = {'chunked', 'follow_location', 'verbose', 'verify_host', 'verify_peer'}
-- Tarantool drops their fractions, and below 1 they are off. By name, the most that libcurl takes.
local COUNTS = {
    keepalive_idle = 32767, keepalive_interval = 32767, low_speed_limit = 2 ^ 31 - 1,
    low_speed_time = 2 ^ 31 - 1, proxy_port = math.huge,
}

-- By libcurl's error number: the status and the reason that Tarantool makes up. The rest raise.
local FAILURES = {
    [5] = {595, 'Could not resolve proxy name'},
    [6] = {595, 'Could not resolve hostname'},
    [7] = {595, 'Could not connect to server'},
    [23] = {595, 'Failed writing received data to disk/application'},
    [28] = {408, 'Timeout was reached'},
    [52] = {444, 'Server returned nothing (no headers, no data)'},
    [60] = {495, 'SSL peer certificate or SSH remote key was not OK'},
    [61] = {595, 'Unrecognized or bad HTTP Content or Transfer-Encoding'},
}
local TIMED_OUT = 28

---lua-cjson is needed only once a body is converted.
---@param verb 'encode'|'decode'
local function new_codecs(verb)
    return {[DEFAULT_TYPE] = function(body)
        return (require('fiber.tarantool.json') --[[@as any]])[verb](body)
    end}
end

local function find_header(headers, wanted)
    for name, value in pairs(headers or {}) do
        if tostring(name):lower() == wanted then
            return tostring(value):lower()
        end
    end
end

local function default_header(headers, name, value)
    if not find_header(headers, name:lower()) then
        headers[name] = value
    end
end

---@param verb 'encode'|'decode'
local function convert(verb, codecs, body, content_type)
    local codec = codecs[(content_type or DEFAULT_TYPE):match('[^;%s]+') or '']
    if type(codec) ~= 'function' then
        error(('Unable to %s body: %s function is not %s (%s)')
            :format(verb, verb, codec and 'a function' or 'found', tostring(content_type)), 0)
    end
    local ok, result = pcall(codec, body, content_type)
    if not ok then
        error(('Unable to %s body: %s'):format(verb, errors.to_text(result)), 0)
    end
    return result
end

local function encode_body(client, body, options)
    local kind = type(body)
    if vm.is_number(body) then
        return vm.number_to_text(body)
    elseif kind == 'string' or kind == 'boolean' then
        return tostring(body)
    elseif kind == 'function' or kind == 'thread' then
        error('Unsupported body type: ' .. kind, 0)
    elseif body == nil then
        return nil
    end
    default_header(options.headers, 'Content-Type', DEFAULT_TYPE)
    return convert('encode', client.encoders, body, find_header(options.headers, 'content-type'))
end

---As in Tarantool, a connection is kept only if both keep-alive options are given.
local function read_headers(given, options)
    check.type('http.client', 'headers', given.headers or {}, 'table')
    local headers = setmetatable(copy(given.headers or {}), nil)
    local is_kept = options.keepalive_idle and options.keepalive_interval
    default_header(headers, 'Connection', is_kept and 'Keep-Alive' or 'close')
    if is_kept then
        default_header(headers, 'Keep-Alive', 'timeout=' .. options.keepalive_idle)
    end
    return headers
end

---Tarantool's users pass `deadline - now`, which may be negative.
local function to_timeout(given)
    local seconds = check.to_number(given)
    return seconds and math.max(seconds, 0) or given
end

local function read_options(given)
    check.type('http.client', 'options', given, 'table')
    ---@type table<string, any>
    local options = {verify_host = true}
    for name in OPTIONS:gmatch('%S+') do
        if given[name] ~= nil then
            options[name] = given[name]
        end
    end
    for _, name in ipairs(FLAGS) do
        if given[name] ~= nil then
            options[name] = given[name] and true or false
        end
    end
    for name, most in pairs(COUNTS) do
        local number = given[name] == nil and 0 or check.to_number(given[name])
            or check.fail('http.client', name, 'a number', given[name])
        ---@cast number number
        options[name] = number >= 1 and math.floor(math.min(number, most)) or nil
    end
    options.timeout = to_timeout(options.timeout)
    options.headers = read_headers(given, options)
    return options
end

local function count(counts, name)
    counts[name] = counts[name] + 1
end

---Gives `target` the fields that a response of fiber.http has by now.
local function copy_head(target, response)
    target.status, target.headers = response.status, response.headers
    target.proto, target.cookies = response.proto, response.cookies
    target.reason = response.status and (response.status < 400 and 'Ok' or 'Unknown')
    return target
end

---Gives `target` the status that stands for `err`, or raises it.
local function copy_failure(target, err)
    local failure = FAILURES[err.type == 'TimedOut' and TIMED_OUT or err.code]
    if not failure then
        err.message = 'curl: ' .. err.message
        err:raise()
    end
    target.status, target.reason = failure[1], failure[2]
    return target
end

local response_metatable = {__index = {}}

function response_metatable.__index.decode(self)
    local ok, value = false, 'Unable to decode body: body is empty'
    if self.body ~= nil then
        ok, value = pcall(convert, 'decode', self._decoders, self.body,
            find_header(self.headers, 'content-type'))
    end
    if ok then
        return value
    elseif self.headers then
        note_cut_short(value)
    end
    error(value, 0)
end

function response_metatable.__serialize(self)
    local fields = setmetatable(copy(self), nil)
    fields._decoders = nil
    return fields
end

local Stream = {}

local function forward(self, method, argument, timeout)
    local stream = self._stream
    local result, err = nil, self._failure
    if stream then
        result, err = stream[method](stream, argument, to_timeout(timeout or STREAM_TIMEOUT))
        copy_head(self, stream)
    end
    return result or err:raise()
end

function Stream:read(what, timeout)
    if type(what) == 'table' then
        what = {chunk = what.chunk, delimiter = what.delimiter}
    elseif type(what) ~= 'number' and type(what) ~= 'string' then
        error('Usage: io:read(delimiter|chunk|{delimiter = x, chunk = x}, timeout)', 0)
    end
    return forward(self, 'read', what, timeout)
end

function Stream:write(data, timeout)
    return forward(self, 'write', data, timeout)
end

function Stream:finish(timeout)
    if self._stream then
        local ok, err = self._stream:finish(to_timeout(timeout or STREAM_TIMEOUT))
        local _ = ok and copy_head(self, self._stream) or copy_failure(self, err)
    end
end

local stream_metatable = {__index = Stream}

local Client = {}

local client_metatable = {__index = Client}

local function send(client, ...)
    local counts, response, err = client._counts, nil, nil
    count(counts, 'total_requests')
    count(counts, 'active_requests')
    lowlevel.finally(function()
        counts.active_requests = counts.active_requests - 1
        local _ = response or count(counts, 'failed_requests')
    end, nil, function(...) response, err = client._client:request(...) end, ...)
    if response and response.status then
        count(counts, response.status == 200 and 'http_200_responses' or 'http_other_responses')
    end
    return response, err
end

function Client:request(method, url, body, given)
    check.self('client:request', self, client_metatable, 'client')
    if not method or not url then
        error('request(method, url[, body, [options]])', 0)
    end
    method = tostring(method):upper()
    local options = read_options(given or {})
    if options.params and body and not QUERY_METHODS[method] then
        error('use either body or http params', 0)
    elseif BODY_METHODS[method] then
        body = encode_body(self, body, options)
    end
    local response, err = send(self, method, url, body, options)
    local result = response and copy_head({}, response) or copy_failure({}, err)
    if options.chunked then
        result._stream, result._failure = response, err
        return setmetatable(result, stream_metatable)
    end
    result.body = response and response.body ~= '' and response.body or nil
    result.url, result._decoders = url, self.decoders
    return setmetatable(result, response_metatable)
end

---@return table<string, integer> counts Of the requests so far.
function Client:stat()
    check.self('client:stat', self, client_metatable, 'client')
    return copy(self._counts)
end

---@param options? {max_connections?: integer, max_total_connections?: integer}
local function new(options)
    options = options or {}
    check.type('http.client.new', 'options', options, 'table')
    local kept = options.max_connections
    return setmetatable({
        encoders = new_codecs('encode'),
        decoders = new_codecs('decode'),
        _client = http.new({
            max_connections = (tonumber(kept or 0) or 1) > 0 and kept or nil,
            max_total_connections = options.max_total_connections,
        }),
        _counts = {
            active_requests = 0, total_requests = 0, failed_requests = 0,
            http_200_responses = 0, http_other_responses = 0,
        },
    }, client_metatable)
end

local default = new()

local module = {
    new = new, encoders = default.encoders, decoders = default.decoders,
    request = function(...) return default:request(...) end,
}

for name in ('get head delete options trace connect post put patch'):gmatch('%a+') do
    Client[name] = function(self, url, ...)
        if type(self) ~= 'table' then
            error(('Use client:%s(...) instead of client.%s(...):'):format(name, name), 2)
        elseif BODY_METHODS[name:upper()] then
            return self:request(name, url, ...)
        end
        return self:request(name, url, nil, ...)
    end
    module[name] = function(...)
        return default[name](default, ...)
    end
end

return module
