-- The response to a request with `chunked = true`, whose bodies are read and written in pieces.
local check = require('fiber.base.check')
local errors = require('fiber.base.errors')
local failure = require('fiber.http.failure')
local fiber = require('fiber')
local headers = require('fiber.http.headers')
local lowlevel = require('fiber.lowlevel')
local ownership = require('fiber.http.ownership')
local plan = require('fiber.http.plan')
local response = require('fiber.http.response')
local vm = require('fiber.base.vm')

local ENDED, WINDOW = plan.ENDED, plan.WINDOW
local READ_OPTIONS = {chunk = true, delimiter = true}

---It has the fields of a response, but for `body`, from when the headers have arrived.
---@class fiber.http.Stream: fiber.http.Response
---@field package _exchange fiber.http.Exchange
---@field package _is_upload boolean
---@field package _can_write boolean
---@field package _owed? integer What the Content-Length still wants.
---@field package _ends_at_read boolean It was given a body, and nothing has been written since.
local Stream = {}

local metatable = {__index = Stream, __name = 'fiber.http.stream'}

---@class fiber.http.Read
---@field least number
---@field most number
---@field delimiters string[]
---@field searched integer The offset in the whole body up to which no delimiter ends.

---@param self fiber.http.Stream
local function find_head(self)
    if not self.status then
        local found, err = self._exchange:find_response()
        for name, value in pairs(found or {}) do
            self[name] = value
        end
        return self.status, err
    end
    return self.status
end

---@param self fiber.http.Stream
---@param read fiber.http.Read
local function try_read(self, read)
    local status, err = find_head(self)
    if not status then
        return nil, err
    end
    local transfer, largest = self._exchange.transfer, self._exchange.options.max_body_size
    local stage, buffered, taken = transfer:progress()
    local count = transfer:find(read.searched - taken, read.most, vm.unpack(read.delimiters))
        or buffered >= read.least and math.min(buffered, read.most)
    read.searched = taken + buffered
    if not count and stage == ENDED then
        -- After a failure the rest is no whole piece. A smaller read can still have it.
        err = self._exchange:failure()
        count = not err and buffered
    end
    if (count or buffered) > largest and read.least > 1 then
        return nil, failure.new(failure.TOO_LARGE,
            ('the piece to read is larger than max_body_size, %d bytes'):format(largest))
    end
    local text = count and transfer:take(count)
    transfer:set_window(count and WINDOW or math.max(WINDOW, 2 * buffered))
    -- Room in the window may bring more at once, and then no news would follow.
    local later_stage, more = transfer:progress()
    if not text and (later_stage ~= stage or more ~= buffered) then
        return try_read(self, read)
    elseif later_stage == ENDED and more == 0 then
        self.trailers = self.trailers or response.of_trailers(transfer)
        transfer:close()
    end
    return text, err
end

---@return fiber.http.Read
local function check_read(what)
    local call, size, delimiters = 'response:read', what, nil
    if what == nil then
        return {least = 1, most = math.huge, delimiters = {}, searched = 0}
    elseif type(what) == 'string' then
        size, delimiters = nil, what
    elseif type(what) == 'table' then
        check.options(call, what, READ_OPTIONS)
        size, delimiters = what.chunk, what.delimiter
    elseif type(what) ~= 'number' then
        check.fail(call, 'its first argument', 'a size, a delimiter or a table', what)
    end
    local checked = {}
    for index, delimiter in ipairs(headers.list_of(call, 'delimiters', delimiters)) do
        checked[index] = type(delimiter) == 'string' and delimiter ~= '' and delimiter
            or check.fail(call, 'a delimiter', 'a string that is not empty', delimiter)
    end
    size = size == nil and math.huge or check.count(call, 'the size', size, 0)
    return {least = size, most = size, delimiters = checked, searched = 0}
end

---Returns the deadline.
---@param self fiber.http.Stream
local function begin(self, call, timeout)
    check.self(call, self, metatable, 'response')
    timeout = check.timeout(call, 'timeout', timeout) or self._exchange.options.timeout
    -- A call that always finds its data ready would never let the others run.
    lowlevel.share_thread()
    return timeout and fiber.now() + timeout
end

---The transfer, for as long as it is the one that takes the request's body.
---@param self fiber.http.Stream
local function uploading(self)
    return self._exchange.request.is_upload and self._exchange.transfer
end

---@param self fiber.http.Stream
local function end_upload(self, call)
    local transfer = self._can_write and uploading(self)
    if transfer and self._owed and self._owed > 0 and transfer:progress() ~= ENDED then
        errors.misuse('%s: the body is %d bytes short of its Content-Length', call, self._owed)
    end
    self._can_write, self._ends_at_read = false, false
    if transfer then
        transfer:send(nil)
    end
end

---@param self fiber.http.Stream
---@param data string
local function try_write(self, data)
    local status, err = find_head(self)
    local transfer = self._exchange.transfer
    local stage, _, _, unsent = transfer:progress()
    -- libcurl stops sending when the status is one of refusal.
    if not uploading(self) or stage == ENDED or (status or 0) >= 300 then
        return nil, err or self._exchange:failure() or failure.new(failure.NOT_SENT,
            'the server has answered without reading the rest of the body')
    elseif not self._can_write then
        errors.misuse('response:write: the request has no body to write, or it is finished')
    elseif self._owed and #data > self._owed then
        errors.misuse('response:write: the body would be longer than its Content-Length')
    elseif unsent < WINDOW then
        transfer:send(data)
        self._owed = self._owed and self._owed - #data
        return #data
    end
end

---Reads from the response's body. A call that times out or is cancelled consumes nothing.
---@param what? integer|string|{chunk?: integer, delimiter?: string|string[]} Nil for what is there.
---@param timeout? number
---@return string? data Less than was asked for only at the end, and then ''.
---@return fiber.http.Error? err
function Stream:read(what, timeout)
    local deadline = begin(self, 'response:read', timeout)
    local read = check_read(what)
    if self._ends_at_read then
        end_upload(self, 'response:read')
    end
    return ownership.await(self._exchange, deadline, try_read, self, read)
end

---Adds to the request's body, all of `data` or none. An empty string ends the body.
---@param data string
---@param timeout? number
---@return integer? size
---@return fiber.http.Error? err
function Stream:write(data, timeout)
    local deadline = begin(self, 'response:write', timeout)
    check.type('response:write', 'data', data, 'string')
    if data == '' then
        end_upload(self, 'response:write')
        return 0
    elseif not self._can_write then
        errors.misuse('response:write: the request has no body to write, or it is finished')
    end
    self._ends_at_read = false
    return ownership.await(self._exchange, deadline, try_write, self, data)
end

---@param exchange fiber.http.Exchange
local function is_all_in(exchange)
    local stage, buffered = exchange.transfer:progress()
    return stage == ENDED or buffered >= WINDOW
end

---A server may send its headers before it has the body, which a `close` would then cut short. This
---gives up on the body if the server refuses it, has said all, or may be waiting for us to read.
---@param self fiber.http.Stream
local function find_head_after_body(self)
    local status, err = find_head(self)
    local transfer = uploading(self)
    if not status or status >= 300 or not transfer then
        return status, err
    end
    local _, buffered, taken, unsent, is_end_taken = transfer:progress()
    local length = status == 204 and 0 or tonumber(self.headers['content-length'] or '')
    return is_end_taken or self._owed and unsent == 0 or is_all_in(self._exchange)
        or length and taken + buffered >= length
end

---Ends the request's body, and waits for it to go out and for the response's headers. For a request
---that has no body to write, stops the response instead, first giving it `timeout` to arrive.
---@param timeout? number
---@return true? ok
---@return fiber.http.Error? err
function Stream:finish(timeout)
    local deadline, exchange = begin(self, 'response:finish', timeout), self._exchange
    if self._is_upload then
        end_upload(self, 'response:finish')
        local status, err = ownership.await(exchange, deadline, find_head_after_body, self)
        return status and true, err
    end
    exchange:await(timeout and deadline or 0, is_all_in, exchange)
    exchange.transfer:stop('the response was finished before its end')
    return true
end

---Reads the rest of the body, and decodes it as JSON. Raises if either fails.
---@param timeout? number
---@return any
function Stream:decode(timeout)
    check.self('response:decode', self, metatable, 'response')
    local text, err = self:read(math.huge, timeout)
    if not text then
        lowlevel.rethrow(err)
    end
    return response.decode(text --[[@as string]], self.headers['content-type'])
end

---Stops the request, and drops what is unread. Never waits.
function Stream:close()
    check.self('response:close', self, metatable, 'response')
    self._exchange.transfer:close()
end

metatable.__close = Stream.close

---@param exchange fiber.http.Exchange
local function find_connection(exchange)
    local found, err = exchange:find_response()
    return found or not err and exchange.transfer:progress() ~= plan.CONNECTING, err
end

---Waits for the connection if there is a body to write, and otherwise for the response's headers.
---@param exchange fiber.http.Exchange
---@return fiber.http.Stream?
---@return fiber.http.Error?
return function(exchange)
    local request = exchange.request
    local is_upload, first_piece = request.is_upload == true, request.body or ''
    local ok, err = exchange:open(is_upload and find_connection or exchange.find_response)
    if not ok then
        return nil, err
    end
    local self = setmetatable({
        _exchange = exchange, _is_upload = is_upload, _can_write = is_upload,
        _owed = request.length and request.length - #first_piece,
        _ends_at_read = is_upload and first_piece ~= '',
    }, metatable)
    ownership.begin(exchange)
    if uploading(self) then
        exchange.transfer:send(first_piece)
    end
    find_head(self)
    return self
end
