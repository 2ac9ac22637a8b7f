-- OpenSSL's contexts. Parsing the files costs more than a handshake, and the system's authorities
-- fifty times more, so a context is used again until one of its files changes.
local errors = require('fiber.internal.errors')
local openssl = require('fiber.openssl')

local MOST_KEPT = 64
local PATHS = {'cert', 'key', 'ca_file', 'ca_path'}

-- When `recent` is full it takes the place of `older`, so those in use are never dropped.
local recent, older, recent_count = {}, {}, 0

local function keep(identity, context)
    if recent_count >= MOST_KEPT then
        recent, older, recent_count = {}, recent, 0
    end
    recent[identity], recent_count = context, recent_count + 1
    return context
end

local function stamp_of(call, name, path)
    local kind, stamp, errno = openssl.inspect(path)
    if not kind then
        local err =
            errors.new('SystemError', "%s: cannot read %s '%s': %s", call, name, path, stamp)
        err.errno = errno
        return nil, err
    elseif (kind == 'directory') ~= (name == 'ca_path') then
        return nil, errors.new('TlsError', "%s: %s '%s' must not be a %s", call, name, path, kind)
    end
    return stamp
end

---@param call string
---@param settings fiber.tls.Settings
---@return fiber.openssl.Context? context
---@return fiber.Error? err
return function(call, settings)
    local identity = (settings.is_server and 's' or 'c') .. (settings.verifies_peer and 'v' or '-')
    for _, name in ipairs(PATHS) do
        local path = settings[name]
        if path then
            local stamp, err = stamp_of(call, name, path)
            if not stamp then
                return nil, err
            end
            identity = identity .. name .. path .. '\0' .. stamp
        end
    end
    local context, message = recent[identity], nil
    if context then
        return context
    end
    context = older[identity]
    if not context then
        context, message = openssl.new_context(settings.is_server, settings.verifies_peer,
            settings.cert, settings.key, settings.ca_file, settings.ca_path)
    end
    if not context then
        return nil, errors.new('TlsError', '%s: %s', call, message)
    end
    return keep(identity, context)
end
