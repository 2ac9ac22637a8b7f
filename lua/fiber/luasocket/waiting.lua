-- Timeouts and waiting. LuaSocket's own timeout is set to 0, and the user's are kept here.
local fiber = require('fiber')
local lowlevel = require('fiber.lowlevel')
local vm = require('fiber.base.vm')

---@class fiber.luasocket.State
---@field block number Negative for no limit, as is `total`.
---@field total number
---@field send_error? string Why no send can succeed any more.
---@field has_sent? boolean
---@field is_out_of_step? boolean A receive was cancelled, so a reply may be on its way to nobody.
---@field turns? table<'send'|'receive', fiber.Semaphore>
---@field unread? string What a cancelled receive had taken from the socket.

---@type table<any, fiber.luasocket.State>
local states = setmetatable({}, {__mode = 'k'})

---The waits in progress on each socket.
---@type table<any, table<fiber.CancelScope, true>>
local calls = setmetatable({}, {__mode = 'k'})

local TLS_MODES = {wantread = 'r', wantwrite = 'w'}

local waiting = {}

---Calls `fn`, whose waits end if `sock` is closed meanwhile.
---@param sock any
---@param fn function
---@return boolean has_returned
---@return any ... What `fn` returned.
function waiting.until_closed(sock, fn, ...)
    local scope, running = lowlevel.cancel_scope(), calls[sock] or {}
    calls[sock], running[scope] = running, true
    return lowlevel.finally(function() running[scope] = nil end, nil, scope.run, scope, fn, ...)
end

---Takes a socket over at its first use.
---@param sock any
---@param raw table<string, function>
---@return fiber.luasocket.State
function waiting.state_of(sock, raw)
    local state = states[sock]
    if not state then
        local block, total = -1, -1
        if raw.gettimeout then
            block, total = raw.gettimeout(sock)
        end
        -- A finalizer may use the socket at any allocation, and what it has set must stay.
        local fresh = {block = block, total = total}
        state = states[sock] or fresh
        states[sock] = state
        raw.settimeout(sock, 0)
    end
    return state
end

---Starts a call that may wait.
---@param sock any
---@param raw table<string, function>
---@return fiber.luasocket.State
function waiting.begin(sock, raw)
    -- Also with a timeout of 0, or a loop that polls would never let its peer run.
    lowlevel.share_thread()
    return waiting.state_of(sock, raw)
end

---How long the next wait may last. As in LuaSocket, `block` limits the whole call unless `total`
---is set too.
---@param state fiber.luasocket.State
---@param started? number When the call began, if not now.
---@return number?
function waiting.patience(state, started)
    local block, total = state.block, state.total
    local whole = total >= 0 and total or block
    if whole < 0 then
        return nil
    end
    local left = math.max(whole - (started and fiber.now() - started or 0), 0)
    return block >= 0 and math.min(block, left) or left
end

---Waits until a call that failed with `err` is worth another try.
---@param state fiber.luasocket.State
---@param sock any
---@param mode 'r'|'w' What to wait for, unless TLS asks for something else.
---@param err string?
---@param started number
---@return string? err The call's final error, if it must give up.
function waiting.wait(state, sock, mode, err, started)
    -- On OpenSSL 3.4 and later LuaSec has no message for a peer that has hung up.
    err = err or 'closed'
    local wanted = err == 'timeout' and mode or TLS_MODES[err]
    local patience = waiting.patience(state, started)
    if not wanted or patience == 0 then
        return err
    end
    local has_returned, ready, failure = waiting.until_closed(sock, function()
        lowlevel.share_thread()
        return fiber.wait_fd(sock, wanted, patience)
    end)
    if not has_returned or sock:getfd() < 0 then
        return 'closed'
    elseif not ready then
        return failure.type == 'TimedOut' and err or failure.message
    end
end

---Tells the caller's region, for a pool or a saga around it.
---@param err string
---@param has_sent boolean?
function waiting.note_failure(err, has_sent)
    if has_sent then
        lowlevel.mark('cut_short')
    end
    if err ~= 'timeout' and not TLS_MODES[err] then
        lowlevel.mark('broken')
    end
end

---For a method that does all or nothing.
---@param mode 'r'|'w'
---@return fiber.luasocket.Wrapper
function waiting.retried(mode)
    return function(method, raw)
        return function(sock, ...)
            local state, started = waiting.begin(sock, raw), fiber.now()
            while true do
                local results = vm.pack(method(sock, ...))
                if results[1] then
                    return vm.unpack(results, 1, results.n)
                end
                local err = waiting.wait(state, sock, mode, results[2], started)
                if err then
                    waiting.note_failure(err, true)
                    return results[1], err
                end
            end
        end
    end
end

---@type fiber.luasocket.Wrapper
function waiting.settimeout(method, raw)
    return function(sock, seconds, mode)
        local state = waiting.state_of(sock, raw)
        -- LuaSocket checks the arguments.
        local result = method(sock, seconds, mode)
        method(sock, 0)
        local number = tonumber(seconds) or -1
        local which = (mode or 'b'):find('^b') and 'block' or 'total'
        state[which] = number == number and number + 0.0 or -1
        return result
    end
end

---@type fiber.luasocket.Wrapper
function waiting.gettimeout(_, raw)
    return function(sock)
        local state = waiting.state_of(sock, raw)
        return state.block, state.total
    end
end

---@type fiber.luasocket.Wrapper
function waiting.close(method, raw)
    return function(sock)
        -- Input that is unread would reset the connection, and lose what is not sent yet.
        for _ = 1, states[sock] and states[sock].has_sent and raw.getfd(sock) >= 0 and 32 or 0 do
            if not raw.receive(sock, 16384) then
                break
            end
        end
        for scope in pairs(calls[sock] or {}) do
            scope:cancel()
        end
        return method(sock)
    end
end

return waiting
