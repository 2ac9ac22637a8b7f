-- From a handler's result to bytes.
local check = require('fiber.base.check')
local errors = require('fiber.base.errors')
local fiber = require('fiber')
local headers = require('fiber.httpd.headers')
local json = require('fiber.json')
local llhttp = require('fiber.llhttp')
local lowlevel = require('fiber.lowlevel')

---@class fiber.httpd.Response
---@field status? integer 200 by default.
---@field headers? fiber.httpd.Headers
---@field body? string|fun(write: fun(piece: string): true?, fiber.Error?): ...
---@field json? any In place of `body`.

local next, type = next, type

local CALL = "httpd: the handler's result"
local FIELDS = {status = true, headers = true, body = true, json = true}
local RESERVED = {
    ['content-type'] = true, ['content-length'] = true, ['transfer-encoding'] = true,
    connection = true, date = true,
}
local HAS_NO_BODY = {[101] = true, [204] = true, [304] = true}
local TEXT_LINE = 'Content-Type: text/plain; charset=utf-8\r\n'
local JSON_LINE = 'Content-Type: application/json\r\n'
local NONE = {}
-- A longer body is worth a write of its own, to spare its copy.
local LONGEST_JOINED = 16 * 1024
local SHORT_BODY = 1024

local response = {}

local reasons = {[200] = 'OK'}
for status, name in pairs(llhttp.status_names) do
    reasons[status] = reasons[status] or name:gsub('_', ' '):gsub('%f[%u](%u)(%u+)',
        function(first, rest) return first .. rest:lower() end)
end

local status_lines = setmetatable({}, {__index = function(lines, status)
    lines[status] = ('HTTP/1.1 %d %s\r\n'):format(status, reasons[status] or '')
    return lines[status]
end})

-- Formatting a number costs more than the rest of a head.
local length_lines = setmetatable({}, {__index = function(lines, length)
    local line = ('Content-Length: %d\r\n\r\n'):format(length)
    lines[length] = length < SHORT_BODY and line or nil
    return line
end})

local date_line, date_second = '', -1

---The names in os.date are the locale's.
local function current_date_line()
    local now = fiber.time()
    if now < date_second or now >= date_second + 1 then
        date_second = math.floor(now)
        local t = os.date('!*t', date_second)
        date_line = ('Date: %s, %02d %s %d %02d:%02d:%02d GMT\r\n'):format(
            ('SunMonTueWedThuFriSat'):sub(3 * t.wday - 2, 3 * t.wday), t.day,
            ('JanFebMarAprMayJunJulAugSepOctNovDec'):sub(3 * t.month - 2, 3 * t.month),
            t.year, t.hour, t.min, t.sec)
    end
    return date_line
end

---An answer of the server's own.
---@param status integer
---@param cause? string
---@param extra_headers? fiber.httpd.Headers
---@return fiber.httpd.Response
function response.plain(status, cause, extra_headers)
    local body = reasons[status] .. (cause and ': ' .. cause or '') .. '\n'
    return {status = status, headers = extra_headers, body = body}
end

---Raises for a result that is not valid, before a byte of it is sent.
---@param request fiber.httpd.Request
---@param result any
---@return integer status
---@return string lines The headers, but for the date, the connection and the length.
---@return string|function body
---@return integer? length
---@return table<string, string> reserved What the handler has said of those.
function response.check(request, result)
    local kind = type(result)
    if kind == 'string' then
        return 200, TEXT_LINE, result, #result, NONE
    elseif kind ~= 'table' then
        check.fail('httpd', "the handler's result", 'a string or a table', result)
    end
    for key in next, result do
        if not FIELDS[key] then
            check.options(CALL, result, FIELDS)
        end
    end
    local status, body, type_line, length = result.status or 200, result.body, TEXT_LINE, nil
    if not reasons[status] or status < 200 then
        status = check.count(CALL, 'status', status,
            status == 101 and request._upgrade and 101 or 200, 599)
    end
    if result.json ~= nil and body == nil then
        body, type_line = json.encode(result.json), JSON_LINE
        length = #body
    elseif result.json ~= nil then
        errors.misuse('%s has both body and json', CALL)
    elseif body == nil then
        body, type_line, length = '', '', 0
    elseif type(body) == 'string' then
        length = #body
    elseif type(body) ~= 'function' then
        check.fail(CALL, 'body', 'a string or a function (json takes a value)', body)
    end
    local lines, given = '', NONE
    if result.headers ~= nil then
        lines, given = headers.format(CALL, result.headers, RESERVED)
    end
    if HAS_NO_BODY[status] then
        return status, lines, '', nil, given
    elseif given['content-length'] then
        local stated = check.count(CALL, 'Content-Length', given['content-length'], 0, 2 ^ 53)
        if length and length ~= stated and not request._is_head then
            errors.misuse('%s: Content-Length is %d, and the body has %d bytes',
                CALL, stated, length)
        end
        length = stated
    end
    type_line = given['content-type'] and 'Content-Type: ' .. given['content-type'] .. '\r\n'
        or type_line
    return status, type_line .. lines, body, length, given
end

---Calls the body's function.
---@return any is_whole
local function stream_body(wire, body, left, is_chunked, patience)
    local failure
    local function send(piece)
        -- A loop that ignores the results would otherwise never learn that its client has left.
        if failure then
            lowlevel.rethrow(failure)
        elseif left and #piece > left then
            errors.misuse('httpd: write: the body is longer than its Content-Length')
        elseif piece == '' then
            return true
        end
        left = left and left - #piece
        local has_returned, result, err = lowlevel.try(wire.send, wire,
            is_chunked and ('%x\r\n'):format(#piece) .. piece .. '\r\n' or piece, patience)
        failure = failure or not has_returned and result or err
        if not has_returned then
            lowlevel.rethrow(result, err)
        end
        return result, err
    end
    -- A piece goes out in several writes if the client is slow, so fibers must take turns.
    local turn = fiber.semaphore(1)
    local function write(piece, ...)
        check.type('httpd: write', 'piece', piece, 'string')
        check.no_more('httpd: write', ...)
        return turn:with(send, piece)
    end
    local has_failed, err, traceback = lowlevel.has_failed(lowlevel.try(body, write))
    local is_whole = not (has_failed or failure)
    if is_whole and left and left > 0 then
        is_whole, has_failed = false, true
        err = errors.new('IllegalParams', 'httpd: the body is shorter than its Content-Length')
    end
    has_failed = has_failed and not rawequal(err, failure)
    failure = errors.new('Closed', "httpd: write: the body's function has returned")
    if has_failed then
        response.report(err, traceback)
    end
    -- Where only the close ends a body, nothing but a reset tells that it was cut short.
    if not (is_whole or is_chunked or left) then
        wire.stream:linger(true, 0)
    end
    return is_whole and (not is_chunked or wire:send('0\r\n\r\n', patience))
end

---The status that a handler's failure stands for. If it is the server's own, it goes to on_error.
---@return integer status
---@return string? cause
function response.report(err, traceback)
    if errors.is_error(err) and err.type == 'RequestError' and err.status then
        return err.status, err.cause
    elseif lowlevel.is_cancellation(err) and lowlevel.is_cancelled() then
        return 503
    end
    lowlevel.report(err, nil, traceback, true)
    return 500
end

---Takes what `check` has returned, after `is_last`.
---@param request fiber.httpd.Request
---@return any may_go_on Whether the connection can be used further.
function response.send(request, is_last, status, lines, body, length, given)
    local wire, patience = request._session.wire, request._session.settings.io_timeout
    local is_streamed = type(body) == 'function'
    local is_chunked = is_streamed and not length and not request._is_http_1_0
    is_last = status ~= 101 and (is_last or is_streamed and not (length or is_chunked)
        or given.connection and headers.has(given.connection, 'close'))
    local has_body = not request._is_head
    local is_joined = has_body and not is_streamed and #body <= LONGEST_JOINED
    local is_sent = wire:send(status_lines[status]
        .. (given.date and 'Date: ' .. given.date .. '\r\n' or current_date_line()) .. lines
        .. (status == 101 and 'Connection: Upgrade\r\n' or is_last and 'Connection: close\r\n'
            or request._is_http_1_0 and 'Connection: keep-alive\r\n' or '')
        .. (length and length_lines[length]
            or is_chunked and 'Transfer-Encoding: chunked\r\n\r\n' or '\r\n')
        .. (is_joined and body or ''), patience)
    if is_sent and has_body and is_streamed then
        is_sent = stream_body(wire, body, length, is_chunked, patience)
    elseif is_sent and has_body and not is_joined then
        is_sent = wire:send(body, patience)
    end
    return is_sent and not is_last
end

return response
