-- Checks the options of a request, and turns them into libcurl's.
local check = require('fiber.base.check')
local curl = require('fiber.curl')
local errors = require('fiber.base.errors')
local headers = require('fiber.http.headers')

---@class fiber.http.Options
---@field timeout? number Seconds for the whole request, redirects included.
---@field headers? table<string, string|number|false|(string|number)[]>
---@field params? table<string, string|number|boolean|(string|number|boolean)[]>
---@field chunked? boolean Whether to return a fiber.http.Stream.
---@field follow_location? boolean
---@field max_redirects? integer
---@field max_body_size? integer
---@field accept_encoding? string
---@field http_version? '1.1'|'2'|'2-tls'|'2-prior-knowledge'
---@field ca_file? string
---@field ca_path? string
---@field verify_peer? boolean
---@field verify_host? boolean
---@field ssl_cert? string
---@field ssl_key? string
---@field unix_socket? string
---@field interface? string
---@field proxy? string
---@field proxy_port? integer
---@field proxy_user_pwd? string
---@field no_proxy? string
---@field keepalive_idle? integer
---@field keepalive_interval? integer
---@field low_speed_limit? integer
---@field low_speed_time? integer
---@field verbose? boolean

local options = {}

-- The longest string of LuaJIT, rounded down.
local LARGEST_BODY = 2 ^ 31 - 2 ^ 20
local LARGEST_COUNT = 2 ^ 31 - 1
local HTTP_VERSIONS = {['1.1'] = 2, ['2'] = 3, ['2-tls'] = 4, ['2-prior-knowledge'] = 5}

-- From this version on, libcurl puts its default authorities back in place of none.
local RESTORES_AUTHORITIES = 0x081500

-- A bundle that libcurl accepts though it names no authority: an empty revocation list.
local NO_AUTHORITIES = [[
-----BEGIN X509 CRL-----
MIGEMDgwBQYDK2VwMBExDzANBgNVBAMMBm5vYm9keRcNMjYxMjI2MTAxNjA1WhcN
MjYxMjI3MTAxNjA1WjAFBgMrZXADQQDEkXJcrtxp4npG2ipAliCIWos21a/mQ1Le
YizR4FIK9tbPWCUUHfp1II/6bo+D1GlxbCG+x13TmZc+F0T0+/0J
-----END X509 CRL-----
]]

local function of_type(kind)
    return function(call, name, value)
        check.type(call, name, value, kind)
        return value
    end
end

local function count(least, most)
    return function(call, name, value)
        return check.count(call, name, value, least, most)
    end
end

local function body_size(call, name, value)
    return math.floor(math.min(check.count(call, name, value, 0), LARGEST_BODY))
end

local function http_version(call, name, value)
    return HTTP_VERSIONS[tostring(value)]
        or check.fail(call, name, "'1.1', '2', '2-tls' or '2-prior-knowledge'", value)
end

-- Unless it is told which kind it has, libcurl tries a blocking lookup of the name.
local function interface(call, name, value)
    local is_address = headers.check_line(call, name, value):find('^[%d.]+$') or value:find(':.*:')
    return (is_address and 'host!' or 'if!') .. value
end

-- OpenSSL takes a colon to begin another directory.
local function ca_path(call, name, value)
    if headers.check_line(call, name, value):find(':', 1, true) then
        check.fail(call, name, 'a path without a colon', value)
    end
    return value
end

-- libcurl URL-decodes the name and the password.
local function credentials(call, name, value)
    return (headers.check_line(call, name, value):gsub('%%', '%%25'))
end

local flag, line = of_type('boolean'), headers.check_line

-- By name: what checks and converts the value, and libcurl's option if it takes the result.
local RULES = {
    timeout = {check.timeout},
    headers = {headers.check},
    params = {of_type('table')},
    chunked = {flag},
    follow_location = {flag},
    max_redirects = {count(0, LARGEST_COUNT)},
    max_body_size = {body_size},
    verify_peer = {flag},
    verify_host = {flag},
    verbose = {flag},
    accept_encoding = {line},
    http_version = {http_version, 'HTTP_VERSION'},
    ca_file = {line, 'CAINFO'},
    ca_path = {ca_path, 'CAPATH'},
    ssl_cert = {line, 'SSLCERT'},
    ssl_key = {line, 'SSLKEY'},
    unix_socket = {line, 'UNIX_SOCKET_PATH'},
    interface = {interface, 'INTERFACE'},
    proxy = {line, 'PROXY'},
    proxy_port = {count(1, 65535), 'PROXYPORT'},
    proxy_user_pwd = {credentials, 'PROXYUSERPWD'},
    no_proxy = {line, 'NOPROXY'},
    keepalive_idle = {count(1, 32767), 'TCP_KEEPIDLE'},
    keepalive_interval = {count(1, 32767), 'TCP_KEEPINTVL'},
    low_speed_limit = {count(0, LARGEST_COUNT), 'LOW_SPEED_LIMIT'},
    low_speed_time = {count(0, LARGEST_COUNT), 'LOW_SPEED_TIME'},
}

-- A request that has only these options shares the libcurl options of its client.
local NO_SETTING = {timeout = true, headers = true, params = true, follow_location = true}

local CLIENT_RULES = {
    cookies = {flag},
    max_connections = {count(1, LARGEST_COUNT)},
    max_total_connections = {count(0, LARGEST_COUNT)},
}
for name, rule in pairs(RULES) do
    CLIENT_RULES[name] = rule
end

local DEFAULTS = {
    headers = {},
    follow_location = true,
    max_redirects = 20,
    max_body_size = 256 * 1024 * 1024,
    verify_peer = true,
    max_connections = 128,
    max_total_connections = 0,
}
DEFAULTS.as_base = {__index = DEFAULTS}

local function to_curl(checked)
    local verify_host = checked.verify_host or checked.verify_host == nil and checked.verify_peer
    local settings = {
        DEFAULT_PROTOCOL = 'http',
        PROTOCOLS_STR = 'http,https',
        NOSIGNAL = 1,
        PATH_AS_IS = 1,
        SUPPRESS_CONNECT_HEADERS = 1,
        -- Otherwise stopping a transfer joins its resolver thread.
        QUICK_EXIT = 1,
        SSL_VERIFYPEER = checked.verify_peer and 1 or 0,
        SSL_VERIFYHOST = verify_host and 2 or 0,
        TCP_KEEPALIVE = 1,
        -- Authorities that are named replace the system's. And with a directory set, as it is by
        -- default on Debian, libcurl parses the whole bundle again for each connection.
        [checked.ca_path and 'CAINFO' or 'CAPATH'] = false,
    }
    if curl.version >= RESTORES_AUTHORITIES and (checked.ca_file or checked.ca_path) then
        settings.CAPATH = '/dev/null'
        settings.CAINFO_BLOB = not checked.ca_file and NO_AUTHORITIES or nil
    end
    for name, rule in pairs(RULES) do
        local value = rule[2] and checked[name]
        if value then
            settings[rule[2]] = value
        end
    end
    -- Under HTTP/2 libcurl buffers up to 32 MiB for a reader that rests.
    if checked.chunked and not checked.http_version then
        settings.HTTP_VERSION = HTTP_VERSIONS['1.1']
    end
    -- libcurl 7.88 fails every later request on such a connection.
    if checked.http_version == HTTP_VERSIONS['2-prior-knowledge'] then
        settings.FRESH_CONNECT, settings.FORBID_REUSE = 1, 1
    end
    return settings
end

local function overlay(call, given, rules, base)
    local checked, has_own_settings = setmetatable({}, base.as_base), not base.settings
    for name, value in pairs(check.options(call, given, rules)) do
        checked[name] = rules[name][1](call, name, value)
        has_own_settings = has_own_settings or not NO_SETTING[name]
    end
    if has_own_settings then
        checked.settings = to_curl(checked)
    end
    -- The default limit is for bodies that are held in memory, which a stream is not.
    if rawget(checked, 'max_body_size') then
        checked.limits_streams = checked.max_body_size < LARGEST_BODY
    end
    if checked.headers ~= base.headers then
        for name, field in pairs(base.headers) do
            checked.headers[name] = checked.headers[name] or field
        end
    end
    if checked.headers ~= base.headers or not base.header_lines then
        checked.header_lines = headers.to_curl(checked.headers)
    end
    if base.params and checked.params ~= base.params then
        local params = {}
        for _, source in ipairs({base.params, checked.params}) do
            for name, value in pairs(source) do
                params[name] = value
            end
        end
        checked.params = params
    end
    return checked
end

---The checked options of a client, which are the defaults of its requests.
---@param call string
---@param given any
---@return table
function options.of_client(call, given)
    local checked = overlay(call, given, CLIENT_RULES, DEFAULTS)
    -- Each request looks up many options that nobody has set, which is faster in a plain table.
    for name, value in pairs(DEFAULTS) do
        if rawget(checked, name) == nil then
            checked[name] = value
        end
    end
    checked.as_base = {__index = checked}
    return setmetatable(checked, nil)
end

---@param call string
---@param given any
---@param of_client table
---@return table
function options.of_request(call, given, of_client)
    local checked = given == nil and of_client or overlay(call, given, RULES, of_client)
    if checked.ssl_key and not checked.ssl_cert then
        errors.misuse('%s: ssl_key needs ssl_cert', call)
    end
    return checked
end

return options
