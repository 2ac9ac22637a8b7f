-- OpenSSL's contexts. Parsing the files costs more than a handshake, and the system's authorities
-- fifty times more, so a context is used again until one of its files changes.
local errors = require('fiber.base.errors')
local fiber = require('fiber')
local kinds = require('fiber.core').io.constants.kind
local lowlevel = require('fiber.lowlevel')
local openssl = require('fiber.openssl')
local system = require('fiber.io.system')

local MOST_KEPT = 64
local PATHS = {'cert', 'key', 'ca_file', 'ca_path'}
local SECONDS_BETWEEN_LOOKS = 1
-- The files are of no use for a moment during every renewal, which is not worth a report.
local SECONDS_BEFORE_REPORT = 60

local contexts = {}

-- When `recent` is full it takes the place of `older`, so those in use are never dropped.
local recent, older, recent_count = {}, {}, 0

---A text that changes when the settings or one of their files do.
local function identify(call, settings)
    local identity = (settings.is_server and 's' or 'c') .. (settings.verifies_peer and 'v' or '-')
    for _, name in ipairs(PATHS) do
        local path = settings[name]
        if path then
            local status, err =
                system.stat_readable(("%s: cannot read %s '%s'"):format(call, name, path), path)
            if not status then
                return nil, err
            elseif (system.kind_of(status) == kinds.S_IFDIR) ~= (name == 'ca_path') then
                return nil, errors.new('TlsError', "%s: %s '%s' must not be a %s", call, name, path,
                    name == 'ca_path' and 'file' or 'directory')
            end
            identity = identity .. name .. path .. '\0'
                .. ('%d %d %d %.9f'):format(status.dev, status.inode, status.size, status.ctime)
        end
    end
    return identity
end

---@param call string
---@param settings fiber.tls.Settings
---@return fiber.openssl.Context? context
---@return fiber.Error? err
function contexts.find(call, settings)
    local identity, err = identify(call, settings)
    if not identity or recent[identity] then
        return recent[identity], err
    end
    local context, message = older[identity], nil
    if not context then
        context, message = openssl.new_context(settings.is_server, settings.verifies_peer,
            settings.cert, settings.key, settings.ca_file, settings.ca_path)
    end
    if not context then
        return nil, errors.new('TlsError', '%s: %s', call, message)
    elseif recent_count >= MOST_KEPT then
        recent, older, recent_count = {}, recent, 0
    end
    recent[identity], recent_count = context, recent_count + 1
    return context
end

---For a server, whose files may be renewed. The function that it returns gives the context for a
---new connection: that of the last files that were whole and matched.
---@param call string
---@param settings fiber.tls.Settings
---@return (fun(): fiber.openssl.Context)? current
---@return fiber.Error? err
function contexts.follow(call, settings)
    for _, name in ipairs(PATHS) do
        settings[name] = settings[name] and system.anchor(settings[name])
    end
    local context, err = contexts.find(call, settings)
    local next_look, next_report = fiber.now() + SECONDS_BETWEEN_LOOKS, nil
    return context and function()
        local now = fiber.now()
        if now >= next_look then
            local renewed, failure = contexts.find(call, settings)
            context, next_look = renewed or context, now + SECONDS_BETWEEN_LOOKS
            next_report = failure and (next_report or now + SECONDS_BEFORE_REPORT)
            if next_report and now >= next_report then
                next_report = now + SECONDS_BEFORE_REPORT
                lowlevel.report(failure, nil, nil, true)
            end
        end
        return context
    end, err
end

return contexts
