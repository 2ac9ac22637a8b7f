-- The options that the calls of fiber.tls have in common, checked and completed.
local arguments = require('fiber.io.arguments')
local check = require('fiber.base.check')
local errors = require('fiber.base.errors')

---@class fiber.tls.Options
---@field cert? string A PEM file: this side's certificate, and then the chain above it.
---@field key? string A PEM file with its private key. By default that is in `cert`.
---@field ca_file? string A PEM file of the authorities to trust, in place of the system's.
---@field ca_path? string A directory of them, prepared with `openssl rehash`.
---@field verify_peer? boolean On by default; for a server, only if it is given authorities.
---@field host? string What the peer's certificate must be for. A client sends it as SNI.
---@field alpn? string|string[] Application protocols, the preferred one first.
---@field timeout? number

---@class fiber.tls.Settings
---@field is_server boolean
---@field verifies_peer boolean
---@field cert? string
---@field key? string
---@field ca_file? string
---@field ca_path? string
---@field host string '' for any.
---@field alpn string As on the wire.
---@field timeout? number

local SERVER_HANDSHAKE_SECONDS = 10
local LONGEST_NAME = 255
local MOST_PROTOCOLS = 64

local settings = {}

---The names of the common options, and these.
---@param ... string
---@return table<string, true>
function settings.names(...)
    local names = {}
    for _, name in ipairs({
        'cert', 'key', 'ca_file', 'ca_path', 'verify_peer', 'host', 'alpn', 'timeout', ...,
    }) do
        names[name] = true
    end
    return names
end

local function read_path(call, name, path)
    -- Any other message would quote it, and it may be a private key.
    if type(path) == 'string' and path:find('-----BEGIN', 1, true) then
        errors.misuse('%s: %s must be the path of a file, not its content', call, name)
    end
    return path ~= nil and arguments.text(call, name, path) or nil
end

local function read_host(call, host)
    -- A certificate has neither the root's dot, nor the brackets and the zone of an IPv6 address.
    local name = arguments.text(call, 'host', host):lower():gsub('%.$', '')
    name = name:match('^%[(.*:.*)%]$') or name
    name = name:match('^(%x*:[%x:.]*)%%') or name
    -- To OpenSSL, an empty name means any host, and a leading dot any subdomain.
    if #name > LONGEST_NAME or not name:find('^[%w_:][%w_:.-]*$') then
        check.fail(call, 'host', 'a host name in ASCII, or an address', host)
    end
    return name
end

local function read_protocols(call, alpn)
    local encoded = {}
    for count, protocol in ipairs(check.items(call, 'alpn', alpn)) do
        if type(protocol) ~= 'string' or #protocol == 0 or #protocol > LONGEST_NAME
            or count > MOST_PROTOCOLS then
            check.fail(call, 'alpn', ('a name of 1 to %d bytes, or a list of up to %d')
                :format(LONGEST_NAME, MOST_PROTOCOLS), alpn)
        end
        encoded[count] = string.char(#protocol) .. protocol
    end
    return table.concat(encoded)
end

local function check_combination(call, self)
    if not self.cert and (self.is_server or self.key) then
        errors.misuse('%s: %s needs the option cert', call, self.key and 'key' or 'a server')
    elseif self.verifies_peer and self.is_server and not (self.ca_file or self.ca_path) then
        errors.misuse("%s: verify_peer needs ca_file or ca_path, to say who signs the clients' "
            .. 'certificates', call)
    elseif self.verifies_peer and not self.is_server and self.host == '' then
        errors.misuse("%s: the option host must say what name the server's certificate is to "
            .. 'have, unless verify_peer is false', call)
    end
end

---@param call string
---@param options fiber.tls.Options
---@param is_server boolean
---@param default_host? string
---@return fiber.tls.Settings
function settings.read(call, options, is_server, default_host)
    local host = options.host == nil and default_host or options.host
    local has_authorities = options.ca_file ~= nil or options.ca_path ~= nil
    check.optional(call, 'verify_peer', options.verify_peer, 'boolean')
    local self = {
        is_server = is_server,
        verifies_peer = options.verify_peer
            or options.verify_peer == nil and (has_authorities or not is_server),
        cert = read_path(call, 'cert', options.cert),
        key = read_path(call, 'key', options.key),
        ca_file = read_path(call, 'ca_file', options.ca_file),
        ca_path = read_path(call, 'ca_path', options.ca_path),
        host = host == nil and '' or read_host(call, host),
        alpn = read_protocols(call, options.alpn),
        timeout = is_server and SERVER_HANDSHAKE_SECONDS or nil,
    }
    if options.timeout ~= nil then
        self.timeout = check.to_number(options.timeout)
            or check.fail(call, 'timeout', 'a number', options.timeout)
    end
    check_combination(call, self)
    return self
end

return settings
