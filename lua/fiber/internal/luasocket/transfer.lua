-- send and receive on streams, which may get part of the way before they must wait.
local fiber = require('fiber')
local lowlevel = require('fiber.lowlevel')
local waiting = require('fiber.internal.luasocket.waiting')

local transfer = {}

---@type fiber.luasocket.Wrapper
function transfer.send(method, raw)
    return function(sock, data, first, last)
        local state, started = waiting.begin(sock, raw), fiber.now()
        -- Another send would put OpenSSL in a state in which LuaSec's receive never returns.
        if state.send_error then
            return nil, state.send_error, (first or 1) - 1
        end
        while true do
            local done, err, sent = method(sock, data, first, last)
            if done then
                return done, err, sent
            end
            err = waiting.wait(state, sock, 'w', err, started)
            if err then
                state.send_error = raw.dohandshake and not err:find('^want') and err or nil
                return nil, err, sent
            end
            first = sent + 1
        end
    end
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
    return function(sock, pattern, prefix)
        local state = waiting.begin(sock, raw)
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
end

---@type fiber.luasocket.Wrapper
function transfer.dirty(method, raw)
    return function(sock)
        return method(sock) or waiting.state_of(sock, raw).unread ~= nil
    end
end

return transfer
