-- A request from its first transfer to its last redirect.
local core = require('fiber.core')
local curl = require('fiber.curl')
local failure = require('fiber.internal.http.failure')
local headers = require('fiber.internal.http.headers')
local new_response = require('fiber.internal.http.response')
local redirect = require('fiber.internal.http.redirect')
local to_curl = require('fiber.internal.http.options').to_curl
local with_descriptors = require('fiber.internal.with_descriptors')

local HEAD_LIMIT = 256 * 1024

---@param outcome fiber.curl.Outcome
---@param options table
local function explain(outcome, options)
    if outcome.too_large == 'body' then
        return failure.new(failure.TOO_LARGE, ('the response body is larger than max_body_size, '
            .. '%d bytes'):format(options.max_body_size))
    elseif outcome.too_large then
        return failure.new(failure.TOO_LARGE,
            ('the response headers are larger than %d bytes'):format(HEAD_LIMIT))
    end
    return failure.new(outcome.code, outcome.message, outcome.errno)
end

---@param pool fiber.http.Pool
---@param request fiber.http.Request
---@param options table
---@return fiber.curl.Outcome?
---@return fiber.Error?
local function send(pool, request, options)
    local settings = to_curl(options)
    settings.URL = request.url
    if request.method == 'HEAD' then
        settings.NOBODY = 1
    else
        -- This refuses an announced length early. The transfer counts the bytes too.
        settings.CUSTOMREQUEST, settings.MAXFILESIZE_LARGE = request.method, options.max_body_size
    end
    local transfer, message, code = curl.new_transfer(settings, headers.to_curl(request.headers),
        request.body, HEAD_LIMIT, options.max_body_size)
    if not transfer then
        return nil, failure.new(code, message)
    end
    local outcome, err = pool:perform(transfer)
    if outcome and outcome.code ~= 0 then
        return nil, explain(outcome, options)
    end
    return outcome, err
end

local function follow(pool, request, options)
    for _ = 0, options.max_redirects do
        -- A fiber that is cancelled sends nothing. The yield raises, and lets the others run.
        if core.is_cancelled() then
            core.yield()
        end
        local outcome, err = with_descriptors(send, pool, request, options)
        if not outcome then
            return nil, err
        end
        request = options.follow_location and redirect(request, outcome)
        if not request then
            return new_response(outcome)
        end
    end
    return nil, failure.new(failure.TOO_MANY_REDIRECTS,
        ('more redirects than max_redirects, %d'):format(options.max_redirects))
end

---@param pool fiber.http.Pool
---@param request fiber.http.Request
---@param options table Checked already.
---@return fiber.http.Response?
---@return fiber.http.Error?
return function(pool, request, options)
    local is_in_time, response, err =
        core.with_timeout(options.timeout, follow, pool, request, options)
    if not is_in_time then
        return nil, response
    end
    return response, err
end
