-- OpenSSL's contexts. Parsing the files costs more than a handshake, and the system's authorities
-- fifty times more, so a context is used again until one of its files changes.
local native = require('fiber.core').io
local errors = require('fiber.base.errors')
local openssl = require('fiber.openssl')
local system_error = require('fiber.io.system_error')
local to_status = require('fiber.fio.status')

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

---A text that changes when the file does.
local function stamp_of(call, name, path)
    local status, err = native.file_call('stat_readable_in_place', nil, path)
    if not status then
        return nil, system_error(("%s: cannot read %s '%s'"):format(call, name, path), err.errno)
    end
    local kind = to_status(status):is_dir() and 'directory' or 'file'
    if (kind == 'directory') ~= (name == 'ca_path') then
        return nil, errors.new('TlsError', "%s: %s '%s' must not be a %s", call, name, path, kind)
    end
    return ('%d %d %d %.9f'):format(status.dev, status.inode, status.size, status.ctime)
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
