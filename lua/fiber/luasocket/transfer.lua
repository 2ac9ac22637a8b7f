-- send and receive on streams, which may get part of the way before they must wait.
local fiber = require('fiber')
local lowlevel = require('fiber.lowlevel')
local waiting = require('fiber.luasocket.waiting')

local transfer = {}

local OUT_OF_STEP = 'closed to requests, as the one before was cancelled before its reply'
local TORN = 'closed, as an earlier send was cancelled half way'

local function note_result(state, ...)
    if not ... then
        waiting.note_failure((select(2, ...)), state.has_sent)
    end
    return ...
end

---Calls `fn(state, sock, ...)` once no other fiber is in that call, or their bytes would mix.
---@param name 'send'|'receive'
local function in_turn(name, raw, fn, sock, ...)
    local state = waiting.begin(sock, raw)
    state.turns = state.turns or {send = fiber.semaphore(1), receive = fiber.semaphore(1)}
    local turn = state.turns[name]
    if not turn:acquire(waiting.patience(state)) then
        return nil, 'timeout', name == 'send' and (select(2, ...) or 1) - 1 or select(2, ...) or ''
    end
    return note_result(state, lowlevel.finally(turn.release, turn, fn, state, sock, ...))
end

---@type fiber.luasocket.Wrapper
function transfer.send(method, raw)
    local function send(state, sock, data, first, last)
        local started = fiber.now()
        local refusal = state.send_error or state.is_out_of_step and OUT_OF_STEP
        if refusal then
            return nil, refusal, (first or 1) - 1
        end
        while true do
            local done, err, sent = method(sock, data, first, last)
            state.has_sent = true
            if done then
                return done, err, sent
            end
            -- This stays if the wait is cancelled.
            state.send_error = TORN
            err = waiting.wait(state, sock, 'w', err, started)
            -- After a TLS failure, another send would make LuaSec's receive hang.
            state.send_error = err and raw.dohandshake and not err:find('^want') and err or nil
            if err then
                return nil, err, sent
            end
            first = sent + 1
        end
    end
    return function(...) return in_turn('send', raw, send, ...) end
end

---Serves a receive from what a cancelled one had taken.
---@param state fiber.luasocket.State
---@param pattern any
---@param prefix string
---@return string text
---@return boolean is_complete
local function take_unread(state, pattern, prefix)
    -- Taken out first, or a finalizer that receives meanwhile would get the same bytes.
    local unread = state.unread or ''
    state.unread = nil
    local size = tonumber(pattern)
    local wants_line = not size and not tostring(pattern):find('^%*a')
    local stop = size and math.max(math.floor(size) - #prefix, 0)
        or wants_line and unread:find('\n', 1, true) or math.huge
    local is_complete = stop <= #unread
    local taken = is_complete and unread:sub(1, stop) or unread
    state.unread = #taken < #unread and unread:sub(#taken + 1) or nil
    return prefix .. (wants_line and taken:gsub('[\r\n]', '') or taken), is_complete
end

---The rest of a receive that has to wait. The pieces are joined once: passing each partial
---result back as the prefix would take quadratic time.
---@param pieces string[] Starts with the first partial result.
---@return string? err
local function gather(method, state, sock, pattern, pieces, err)
    local started, size, count = fiber.now(), tonumber(pattern), #pieces[1]
    while true do
        err = waiting.wait(state, sock, 'r', err, started)
        if err then
            return err
        end
        local data, partial
        data, err, partial = method(sock, size and size - count or pattern)
        pieces[#pieces + 1] = data or partial
        if data then
            return nil
        end
        count = count + #partial
    end
end

---@type fiber.luasocket.Wrapper
function transfer.receive(method, raw)
    local function receive(state, sock, pattern, prefix)
        local text = prefix
        if state.unread then
            local is_complete
            text, is_complete = take_unread(state, pattern, tostring(prefix or ''))
            if is_complete then
                return text, nil, nil
            end
        end
        local data, err, partial = method(sock, pattern, text)
        if data or state.block == 0 and text == prefix then
            return data, not data and (err or 'closed') or nil, partial
        end
        local pieces, given = {partial}, #tostring(prefix or '')
        local ok, outcome, traceback =
            lowlevel.try(gather, method, state, sock, pattern, pieces, err)
        text = table.concat(pieces)
        if not ok then
            state.unread = #text > given and text:sub(given + 1) or nil
            lowlevel.rethrow(outcome, traceback)
        end
        -- To '*a' the peer's close is a failure only if nothing came, in any of the tries.
        local has_all = outcome == 'closed' and tostring(pattern):find('^%*a') and #text > given
        if not outcome or has_all and raw.getfd(sock) >= 0 then
            return text, nil, nil
        end
        return nil, outcome, text
    end

    local function note_outcome(state, ok, ...)
        state.is_out_of_step = not ok and state.has_sent and lowlevel.is_cancellation((...))
        if state.is_out_of_step then
            lowlevel.mark('cut_short')
        end
        if not ok then
            lowlevel.rethrow(...)
        end
        return ...
    end
    return function(sock, ...)
        return note_outcome(waiting.state_of(sock, raw),
            lowlevel.try(in_turn, 'receive', raw, receive, sock, ...))
    end
end

---@type fiber.luasocket.Wrapper
function transfer.dirty(method, raw)
    return function(sock)
        return method(sock) or waiting.state_of(sock, raw).unread ~= nil
    end
end

return transfer
