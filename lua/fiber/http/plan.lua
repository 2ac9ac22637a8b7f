-- Turns a request and its options into what libcurl is told.
local curl = require('fiber.curl')
local headers = require('fiber.http.headers')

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

---Takes out what a request has set, and leaves the cond.
---@param settings table
function plan.clear(settings)
    for name, value in pairs(settings) do
        settings[name] = name == 1 and value or nil
    end
end

---Starts the exchange's transfer on its present request.
---@param exchange fiber.http.Exchange
function plan.start(exchange)
    local request, options, is_continued = exchange.request, exchange.options, exchange.has_started
    local fields, settings = request.headers, exchange.settings
    local limit = (not options.chunked or options.limits_streams) and options.max_body_size or nil
    -- A transfer that is running may point into the body that this drops.
    if is_continued then
        exchange.transfer:stop('it was redirected')
        plan.clear(settings)
    end
    settings.URL = request.url
    if request.method == 'HEAD' then
        settings.NOBODY = 1
    else
        -- This refuses an announced length early. The transfer counts the bytes too.
        settings.CUSTOMREQUEST, settings.MAXFILESIZE_LARGE = request.method, limit
    end
    add_body(settings, request)
    -- Under HTTP/2 the log is read, by log.c.
    if options.verbose or options.http_version or request.url:sub(#'https:', #'https:') == ':' then
        settings.VERBOSE = 1
    end
    -- libcurl 8.22 would reuse a connection from another source address.
    if options.interface and math.floor(curl.version / 256) == 0x0816 then
        settings.FRESH_CONNECT = 1
    end
    if request.has_left_origin then
        settings.SSLCERT, settings.SSLKEY = false, false
    end
    -- There must be one Cookie header, and libcurl joins only this option with the cookies it has.
    if fields.cookie and (is_continued or options.cookies) then
        local cookies = table.concat(fields.cookie, '; ')
        settings.COOKIE = cookies:find('%S') and cookies
        fields = headers.with(fields, 'cookie', nil)
    end
    local codings = options.accept_encoding
    if codings and not fields['accept-encoding'] then
        fields = headers.with(fields, 'accept-encoding',
            {name = 'Accept-Encoding', codings == '' and curl.codings or codings})
    end
    local has_body = request.body ~= nil
    local lines = fields == options.headers and not has_body and options.header_lines
        or headers.to_curl(fields, has_body)
    exchange.has_started = true
    exchange.transfer:start(exchange.driver, options.settings, lines, is_continued,
        limit or UNLIMITED, options.chunked and plan.WINDOW or limit + 1, options.chunked,
        codings ~= nil, request.is_upload or not IDEMPOTENT[request.method],
        options.settings.SSL_VERIFYHOST ~= 0, options.verbose)
end

return plan
