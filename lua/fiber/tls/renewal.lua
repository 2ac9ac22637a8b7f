-- A server's context, which follows its files as they are renewed.
local anchor = require('fiber.io.arguments').anchor
local context_for = require('fiber.tls.context_for')
local fiber = require('fiber')
local lowlevel = require('fiber.lowlevel')

local SECONDS_BETWEEN_LOOKS = 1
-- The files are of no use for a moment during every renewal, which is not worth a report.
local SECONDS_BEFORE_REPORT = 60

---Reads the files. The function that it returns gives the context for a new connection: that of
---the last files that were whole and matched.
---@param call string
---@param settings fiber.tls.Settings
---@return (fun(): fiber.openssl.Context)? current
---@return fiber.Error? err
return function(call, settings)
    for _, name in ipairs({'cert', 'key', 'ca_file', 'ca_path'}) do
        settings[name] = settings[name] and anchor(settings[name])
    end
    local context, err = context_for(call, settings)
    if not context then
        return nil, err
    end
    local next_look, next_report = fiber.now() + SECONDS_BETWEEN_LOOKS, nil
    return function()
        local now = fiber.now()
        if now >= next_look then
            next_look = now + SECONDS_BETWEEN_LOOKS
            local renewed, failure = context_for(call, settings)
            context = renewed or context
            if renewed then
                next_report = nil
            elseif not next_report then
                next_report = now + SECONDS_BEFORE_REPORT
            elseif now >= next_report then
                next_report = now + SECONDS_BEFORE_REPORT
                lowlevel.report(failure, nil, nil, true)
            end
        end
        return context
    end
end
