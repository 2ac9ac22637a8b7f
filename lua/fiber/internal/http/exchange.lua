-- A request from its first transfer to its last redirect.
--
-- Its steps never wait, and keep all their state here. So a wait between them can be cancelled or
-- time out with nothing lost, and one fiber can write while another reads.
local dump = require('fiber.internal.dump')
local failure = require('fiber.internal.http.failure')
local fiber = require('fiber')
local lowlevel = require('fiber.lowlevel')
local ownership = require('fiber.internal.http.ownership')
local plan = require('fiber.internal.http.plan')
local redirect = require('fiber.internal.http.redirect')
local response = require('fiber.internal.http.response')

---@class fiber.http.Exchange
---@field request fiber.http.Request That of the present transfer.
---@field options table
---@field transfer? fiber.curl.Transfer
---@field response? fiber.http.Response The last one, without its body, once its headers are in.
---@field error? fiber.http.Error
---@field is_unsafe_to_repeat boolean That of the first request, whatever redirects make of it.
---@field usage? fiber.http.Usage Once the user has it as a streamed response.
---@field pool fiber.http.Pool
---@field private _cond fiber.Cond Broadcast when the transfer has got further.
---@field private _head? fiber.http.Response Of the present transfer.
---@field private _cookies? table Those that the redirects have set.
---@field private _redirects integer
---@field private _has_sent boolean Whether an earlier transfer has.
---@field private _has_collected? boolean
local Exchange = {}

local metatable = {__index = Exchange}

-- The stages of a transfer.
local exchange = {CONNECTING = 0, ENDED = 3}

local EMFILE = 24

---@return boolean
function Exchange:has_connection()
    return self.transfer ~= nil and self.transfer:progress() ~= exchange.ENDED
end

---Stops the transfer and frees what it holds. Fibers that wait go on to their next step.
function Exchange:close()
    local transfer = self.transfer
    if transfer then
        self._has_sent = self._has_sent or select(4, transfer:progress())
        self.transfer = nil
        transfer:close()
    end
    self._cond:broadcast()
end

---@package
function Exchange:_start()
    local transfer, err =
        self.pool:start(plan.of(self.request, self.options, self._cond, self.transfer))
    self:close()
    self.transfer, self._head = transfer, nil
    if err then
        self:_fail(err)
    end
end

---@private
function Exchange:_fail(err)
    -- The collector cannot see that the descriptors of dropped clients are costly.
    if err.errno == EMFILE and not self._has_collected then
        self._has_collected = true
        collectgarbage()
        return self:_start()
    end
    self:close()
    self.error = err
end

---Why the transfer has failed, if it has.
---@return fiber.http.Error?
function Exchange:failure()
    local code, message, errno = self.transfer:failure()
    if not code then
        return nil
    elseif code ~= failure.TOO_LARGE then
        return failure.new(code, message, errno)
    elseif message == 'head' then
        return failure.new(code,
            ('the response headers are larger than %d bytes'):format(plan.HEAD_LIMIT))
    elseif message == 'line' then
        return failure.new(code, "a header is past libcurl's limit of 100 KB for a line of the "
            .. "response, 4 KB for a trailer, or 1 MB for all of the request's")
    end
    return failure.too_large('the response body', self.options.max_body_size)
end

---@private
---@param head fiber.http.Response
---@param url string
function Exchange:_follow(head, url)
    local most = self.options.max_redirects
    if self._redirects == most then
        return self:_fail(failure.new(failure.TOO_MANY_REDIRECTS,
            ('more redirects than max_redirects, %d'):format(most)))
    end
    self._redirects = self._redirects + 1
    self._cookies = response.merge_cookies(self._cookies, head.cookies)
    self.request = redirect.next_request(self.request, head, url)
    self:_start()
end

---Returns whether to look again.
---@private
function Exchange:_advance()
    local transfer = assert(self.transfer)
    local stage, buffered = transfer:progress()
    self._head = self._head or response.of_head(transfer:head())
    local head, has_ended = self._head, stage == exchange.ENDED
    local is_redirect = head and self.options.follow_location
        and redirect.is_followed(self.request, head)
    local err = has_ended and (is_redirect or not head) and self:failure()
    local url = is_redirect and has_ended and not err and transfer:redirect_url()
    if err then
        self:_fail(err)
    elseif not head then
        return false
    elseif url then
        -- A fiber that is cancelled sends no more. Its next wait raises.
        if lowlevel.is_cancelled() then
            return false
        end
        self:_follow(head, url)
    elseif not is_redirect or has_ended then
        head.cookies = response.merge_cookies(self._cookies, head.cookies)
        self.response = head
    elseif buffered > self.options.max_body_size then
        self:_fail(failure.too_large('the response body', self.options.max_body_size))
    else
        -- libcurl tells where a redirect leads only after its body.
        transfer:set_window(2 * self.options.max_body_size + 2)
        local later_stage, more = transfer:progress()
        return later_stage ~= stage or more ~= buffered
    end
    return true
end

---Follows redirects as far as it can without waiting. A step for `await`.
---@return fiber.http.Response?
---@return fiber.http.Error?
function Exchange:find_response()
    repeat until self.response or self.error or not self:_advance()
    return self.response, self.error
end

---Calls `step(...)` whenever there is news, until it gives a result or an error.
---@generic T
---@param timeout? number
---@param step fun(...: any): T?, fiber.http.Error?
---@param ... any
---@return T?
---@return fiber.http.Error?
function Exchange:repeat_step(timeout, step, ...)
    local deadline = timeout and fiber.now() + timeout
    while true do
        local result, err = step(...)
        if result or err then
            return result or nil, not result and err or nil
        end
        -- A cond lets the loop run before it raises, and that would send the request.
        fiber.testcancel()
        local left = deadline and deadline - fiber.now()
        if left and left <= 0 then
            -- A loop that polls must let the transfer get on.
            lowlevel.share_thread()
            return nil, failure.timed_out()
        end
        self._cond:wait(left)
    end
end

---Passes on the outcome of `try`. A failure learns whether the request may have arrived.
---@private
function Exchange:_conclude(ok, result, detail)
    if ok and result then
        return result
    end
    local err = ok and detail or result
    if self._has_sent or self.transfer and select(4, self.transfer:progress()) then
        failure.note_cut_short(err, self.is_unsafe_to_repeat)
    elseif ok then
        err.may_have_arrived = false
    end
    if not ok then
        lowlevel.rethrow(err, detail)
    end
    return nil, err
end

---As `repeat_step`, for a call on a streamed response whose failure the user gets.
---@generic T
---@param timeout? number
---@param step fun(...: any): T?, fiber.http.Error?
---@param ... any
---@return T?
---@return fiber.http.Error?
function Exchange:await(timeout, step, ...)
    self.usage:enter()
    local ok, result, detail = lowlevel.try(self.repeat_step, self, timeout, step, ...)
    self.usage:leave(not ok and lowlevel.is_cancellation(result))
    return self:_conclude(ok, result, detail)
end

dump.describe_calls(Exchange.repeat_step, function(self)
    -- A password or a query may be a secret, and dumps end up in logs.
    local url = self.request.url:gsub('[?#].*', ''):gsub('^([^/]*/?/?)[^/]*@', function(start)
        return start:match('^.*//') or ''
    end)
    return ('for %s %s'):format(self.request.method, url)
end)

---Starts the request.
---@param pool fiber.http.Pool
---@param request fiber.http.Request
---@param options table Checked already.
---@return fiber.http.Exchange
function exchange.start(pool, request, options)
    lowlevel.check_can_wait()
    ownership.note_request(pool, options.max_total_connections)
    -- A fiber that is cancelled sends nothing. The yield raises, and lets the others run.
    if lowlevel.is_cancelled() or options.timeout == 0 then
        fiber.yield()
    end
    local self = setmetatable({
        request = request, options = options, pool = pool, _cond = fiber.cond(), _redirects = 0,
        _has_sent = false, is_unsafe_to_repeat = request.is_unsafe_to_repeat,
    }, metatable)
    if options.timeout == 0 then
        self.error = failure.timed_out()
    else
        self:_start()
    end
    return self
end

---Awaits `step(self)` under the request's timeout, and closes the exchange unless it succeeds.
---@generic T
---@param step fun(self: fiber.http.Exchange): T?, fiber.http.Error?
---@return T?
---@return fiber.http.Error?
function Exchange:await_or_close(step)
    local ok, result, detail =
        lowlevel.try(self.repeat_step, self, self.options.timeout, step, self)
    if not ok or not result then
        self:close()
    end
    return self:_conclude(ok, result, detail)
end

---A step: the response with all of its body.
---@return fiber.http.Response?
---@return fiber.http.Error?
function Exchange:find_whole_response()
    local found, err = self:find_response()
    local transfer = self.transfer --[[@as fiber.curl.Transfer]]
    if not found or transfer:progress() ~= exchange.ENDED then
        return nil, err
    end
    err = self:failure()
    if err then
        return nil, err
    end
    found.body, found.trailers = transfer:take(math.huge), response.of_trailers(transfer:trailers())
    self:close()
    response.unsafe_to_repeat[found] = self.is_unsafe_to_repeat or nil
    return found
end

return exchange
