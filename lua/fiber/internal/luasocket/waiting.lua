-- Timeouts and waiting. LuaSocket's own timeout is set to 0, and the user's are kept here.
local core = require('fiber.core')
local interruptible = require('fiber.internal.interruptible')
local shared = require('fiber.internal.shared')
local vm = require('fiber.internal.vm')

---@class fiber.luasocket.State
---@field block number Negative for no limit, as is `total`.
---@field total number
---@field calls fiber.Calls
---@field unread? string What a cancelled receive had taken from the socket.

---@type table<any, fiber.luasocket.State>
local states = shared('luasocket_states', setmetatable({}, {__mode = 'k'}))

---@type table<any, fiber.Calls>
local calls = shared('luasocket_calls', setmetatable({}, {__mode = 'k'}))

-- A peer that is always ready must not keep the other fibers, or a deadline, waiting.
local LONGEST_TURN = 0.01

local TLS_MODES = {wantread = 'r', wantwrite = 'w'}

local waiting = {}

---The calls that closing `sock` interrupts.
---@param sock any
---@return fiber.Calls
function waiting.calls_of(sock)
    calls[sock] = calls[sock] or {}
    return calls[sock]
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
        raw.settimeout(sock, 0)
        state = {block = block, total = total, calls = waiting.calls_of(sock)}
        states[sock] = state
    end
    return state
end

---Yields if the fiber has run for long.
function waiting.share_thread()
    local _, _, age = core.turn()
    if age > LONGEST_TURN and core.can_wait() then
        core.yield()
    end
end

---Starts a call that may wait.
---@param sock any
---@param raw table<string, function>
---@return fiber.luasocket.State
function waiting.begin(sock, raw)
    local state = waiting.state_of(sock, raw)
    if state.block ~= 0 then
        waiting.share_thread()
    end
    return state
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
    local left = math.max(whole - (started and core.now() - started or 0), 0)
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
    local wanted = err == 'timeout' and mode or TLS_MODES[err]
    local patience = waiting.patience(state, started)
    if not wanted or patience == 0 then
        return err
    end
    local has_returned, ready, failure = interruptible.call(state.calls, function()
        waiting.share_thread()
        return core.wait_fd(sock, wanted, patience)
    end)
    if not has_returned or sock:getfd() < 0 then
        return 'closed'
    elseif not ready then
        return failure.type == 'TimedOut' and err or failure.message
    end
end

---For a method that does all or nothing.
---@param mode 'r'|'w'
---@return fiber.luasocket.Wrapper
function waiting.retried(mode)
    return function(method, raw)
        return function(sock, ...)
            local state, started = waiting.begin(sock, raw), core.now()
            while true do
                local results = vm.pack(method(sock, ...))
                if results[1] then
                    return vm.unpack(results, 1, results.n)
                end
                local err = waiting.wait(state, sock, mode, results[2], started)
                if err then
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
function waiting.close(method)
    return function(sock)
        if calls[sock] then
            interruptible.interrupt(calls[sock])
        end
        return method(sock)
    end
end

return waiting
