-- A request from its start to its last redirect.
--
-- Its steps never wait, and keep all their state here. So a wait between them can be cancelled or
-- time out with nothing lost, and one fiber can write while another reads.
local curl = require('fiber.curl')
local errors = require('fiber.base.errors')
local failure = require('fiber.http.failure')
local fiber = require('fiber')
local lowlevel = require('fiber.lowlevel')
local plan = require('fiber.http.plan')
local redirect = require('fiber.http.redirect')
local response = require('fiber.http.response')
local with_descriptors = require('fiber.io.system').with_descriptors

---@class fiber.http.Exchange
---@field driver fiber.curl.Driver
---@field options table
---@field request fiber.http.Request The present one, after any redirects.
---@field transfer fiber.curl.Transfer
---@field settings table The transfer's own.
---@field has_started boolean
---@field response? fiber.http.Response The last one, without its body, once its headers are in.
---@field is_unsafe_to_repeat boolean That of the first request, whatever redirects make of it.
---@field private _cond fiber.Cond Broadcast when the transfer has got further.
---@field private _cookies? table Those that the redirects have set.
---@field private _redirects integer
local Exchange = {}

local metatable = {__index = Exchange}

---@alias fiber.http.Step fun(subject: any, argument: any): any, fiber.http.Error?

-- Exchanges whose responses were given whole, for later requests. Making and collecting one is a
-- tenth of the cost of a small request.
local spares = {}
local MOST_SPARES = 64

---Why the transfer has failed, if it has.
---@return fiber.http.Error?
function Exchange:failure()
    return failure.new(self.transfer:failure())
end

---A step that follows redirects as far as it can without waiting.
---@return fiber.http.Response?
---@return fiber.http.Error?
function Exchange:find_response()
    while not self.response do
        local head = response.of_head(self.transfer)
        if not head then
            return nil, self:failure()
        elseif not self.options.follow_location or not redirect.is_followed(self.request, head) then
            head.cookies = response.merge_cookies(self._cookies, head.cookies)
            self.response = head
        elseif self._redirects == self.options.max_redirects then
            return nil, failure.new(failure.TOO_MANY_REDIRECTS,
                ('more redirects than max_redirects, %d'):format(self._redirects))
        elseif lowlevel.is_cancelled() then
            -- A fiber that is cancelled sends no more. Its next wait raises.
            return nil
        else
            local request = redirect.next_request(self.request, head)
            if not request then
                return nil, failure.new(failure.BAD_URL, 'the Location of a redirect is no URL')
            end
            self.request, self._redirects = request, self._redirects + 1
            self._cookies = response.merge_cookies(self._cookies, head.cookies)
            plan.start(self)
        end
    end
    return self.response
end

---A step: the response with all of its body.
---@param self fiber.http.Exchange
---@return fiber.http.Response?
---@return fiber.http.Error?
local function find_whole_response(self)
    if self.transfer:progress() ~= plan.ENDED then
        return nil
    end
    local found, err = self:find_response()
    local transfer = self.transfer
    err = err or self:failure()
    -- A redirect has started another request, whose response is yet to come.
    if err or not found then
        return nil, err
    end
    found.body, found.trailers = transfer:take(math.huge), response.of_trailers(transfer)
    transfer:close()
    return found
end

---Calls `step(subject, argument)` whenever there is news, until it gives a result or an error.
---@param deadline? number
---@param step fiber.http.Step
---@return any
---@return fiber.http.Error?
function Exchange:await(deadline, step, subject, argument)
    while true do
        local result, err = step(subject, argument)
        if result or err then
            return result, err
        end
        -- A cond lets the loop run before it raises, and that would send the request.
        fiber.testcancel()
        local left = deadline and deadline - fiber.now()
        if left and left <= 0 then
            -- A loop that polls must let the transfer get on.
            lowlevel.share_thread()
            return nil, errors.timed_out() --[[@as fiber.http.Error]]
        end
        self._cond:wait(left)
    end
end

---Gives the user what `try` gave for `await`. A failure learns if the request may have arrived.
---@param ok boolean
---@return any
---@return fiber.http.Error?
function Exchange:conclude(ok, result, detail)
    if ok and result then
        return result
    end
    local err = ok and detail or result
    if self.has_started and select(6, self.transfer:progress()) then
        failure.note_cut_short(err)
    elseif ok then
        err.may_have_arrived = false
    end
    if not ok then
        lowlevel.rethrow(err, detail)
    end
    return nil, err
end

---A second call goes on from the redirect that the first had come to.
---@param self fiber.http.Exchange
local function start_and_await(self, deadline, step)
    -- A fiber that is cancelled sends nothing. The yield raises, and lets the others run.
    if lowlevel.is_cancelled() or self.options.timeout == 0 then
        fiber.yield()
        return nil, errors.timed_out()
    end
    fiber.testcancel()
    plan.start(self)
    -- If its connection is watched again before the next poll, the kernel need not be told at all.
    if self.transfer:run() then
        -- A loop of requests that end at once would never let the others run.
        fiber.yield()
    end
    return self:await(deadline, step, self)
end

---With a 4xx or a 503, a server says that it has not.
---@param self fiber.http.Exchange
---@param answer? {status: integer}|boolean True for an upload that has begun.
local function may_have_acted(self, answer)
    if type(answer) == 'table' then
        return answer.status < 400 or answer.status >= 500 and answer.status ~= 503
    end
    return answer or self.has_started and select(6, self.transfer:progress())
end

---Sends the request, and awaits `step(self)` under its timeout. A failure frees the transfer.
---@param step fiber.http.Step
---@return any
---@return fiber.http.Error?
function Exchange:open(step)
    local timeout = self.options.timeout
    local deadline = timeout and fiber.now() + timeout
    local ok, result, detail = lowlevel.try(with_descriptors, start_and_await, self, deadline, step)
    if not (ok and result) then
        self.transfer:close()
    end
    if self.is_unsafe_to_repeat and may_have_acted(self, ok and result) then
        lowlevel.mark('unrepeatable')
    end
    return self:conclude(ok, result, detail)
end

---Sends the request, and waits for all of the response. The exchange must not be used afterwards.
---@return fiber.http.Response?
---@return fiber.http.Error?
function Exchange:fetch()
    local found, err = self:open(find_whole_response)
    if #spares < MOST_SPARES then
        plan.clear(self.settings)
        self.driver, self.request, self.options = nil, nil, nil
        self.response, self._cookies = nil, nil
        spares[#spares + 1] = self
    end
    return found, err
end

local function new()
    local cond = fiber.cond()
    local settings = {cond}
    return setmetatable(
        {_cond = cond, settings = settings, transfer = curl.new_transfer(settings)}, metatable)
end

---@param driver fiber.curl.Driver
---@param request fiber.http.Request
---@param options table Checked already.
---@return fiber.http.Exchange
return function(driver, request, options)
    -- This also keeps finalizers away from the spares.
    lowlevel.check_can_wait()
    local self = table.remove(spares) or new()
    self.driver, self.request, self.options = driver, request, options
    self.has_started, self._redirects = false, 0
    self.is_unsafe_to_repeat = request.is_unsafe_to_repeat
    return self
end
