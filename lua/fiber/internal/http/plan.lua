-- Turns a request and its options into what libcurl is told.
local curl = require('fiber.curl')
local headers = require('fiber.internal.http.headers')
local to_curl = require('fiber.internal.http.options').to_curl

local plan = {
    -- The first and the last stage of a transfer.
    CONNECTING = 0, ENDED = 3,
    -- How far a streamed body may run ahead of its reader, or of the network.
    WINDOW = 256 * 1024,
}

local UNLIMITED = 2 ^ 62

-- RFC 9110, 9.2.2. Only these may be sent again when a connection breaks.
local IDEMPOTENT =
    {GET = true, HEAD = true, OPTIONS = true, TRACE = true, PUT = true, DELETE = true}

local function add_body(settings, request)
    if request.is_upload then
        settings.POST, settings.POSTFIELDSIZE_LARGE = 1, request.length or -1
    elseif request.body then
        settings.POSTFIELDS, settings.POSTFIELDSIZE_LARGE = request.body, #request.body
    end
end

---Starts a transfer.
---@param driver fiber.curl.Driver
---@param request fiber.http.Request
---@param options table
---@param cond fiber.Cond
---@param previous? fiber.curl.Transfer The one that was redirected here.
---@return fiber.curl.Transfer
function plan.start(driver, request, options, cond, previous)
    local settings, fields = to_curl(options), request.headers
    local limit = (not options.chunked or options.limits_streams) and options.max_body_size or nil
    settings.URL = request.url
    if request.method == 'HEAD' then
        settings.NOBODY = 1
    else
        -- This refuses an announced length early. The transfer counts the bytes too.
        settings.CUSTOMREQUEST, settings.MAXFILESIZE_LARGE = request.method, limit
    end
    add_body(settings, request)
    -- Under HTTP/2 the log is read, by log.c.
    if options.verbose or options.http_version or request.url:find('^%a%a%a%a%a:') then
        settings.VERBOSE = 1
    end
    -- libcurl 8.22 would reuse a connection from another source address.
    if options.interface and math.floor(curl.version / 256) == 0x0816 then
        settings.FRESH_CONNECT = 1
    end
    if request.has_left_origin then
        settings.SSLCERT, settings.SSLKEY = nil, nil
    end
    -- There must be one Cookie header, and libcurl joins only this option with the cookies it has.
    if fields.cookie and (previous or options.cookies) then
        local cookies = table.concat(fields.cookie, '; ')
        settings.COOKIE = cookies:find('%S') and cookies
        fields = headers.with(fields, 'cookie', nil)
    end
    local codings = options.accept_encoding
    if codings and not fields['accept-encoding'] then
        fields = headers.with(fields, 'accept-encoding',
            {name = 'Accept-Encoding', codings == '' and curl.codings or codings})
    end
    return curl.new_transfer(driver, settings, headers.to_curl(fields), cond, previous,
        limit or UNLIMITED, options.chunked and plan.WINDOW or limit + 1, options.chunked,
        codings ~= nil, request.is_upload or not IDEMPOTENT[request.method],
        settings.SSL_VERIFYHOST ~= 0, options.verbose)
end

return plan
