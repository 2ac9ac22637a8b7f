-- socket.select. It is not limited to the first 1,024 descriptors, as LuaSocket's is.
local check = require('fiber.base.check')
local fiber = require('fiber')
local lowlevel = require('fiber.lowlevel')
local waiting = require('fiber.luasocket.waiting')

local function descriptor_of(sock)
    local fd = sock.getfd and sock:getfd()
    return type(fd) == 'number' and fd >= 0 and fd or nil
end

---Those that are ready now: a list, and a map from each to its index.
local function find_ready(sockets, mode)
    local ready = {}
    for _, sock in ipairs(sockets) do
        local fd = descriptor_of(sock)
        if fd and (mode == 'r' and sock.dirty and sock:dirty() or fiber.wait_fd(fd, mode, 0)) then
            ready[#ready + 1] = sock
            ready[sock] = #ready
        end
    end
    return ready
end

---Returns when one of the sockets is ready or closed, or the time has passed.
---@return boolean is_closed
local function wait_for_any(readers, writers, timeout)
    local is_closed = false
    fiber.scope(function(watchers)
        local function watch(sock, fd, mode)
            local has_returned, ready = waiting.until_closed(sock, function()
                return descriptor_of(sock) and fiber.wait_fd(fd, mode)
            end)
            is_closed = is_closed or not (has_returned and ready)
            watchers:cancel()
        end
        for mode, sockets in pairs({r = readers, w = writers}) do
            for _, sock in ipairs(sockets) do
                local fd = descriptor_of(sock)
                if fd then
                    watchers:spawn(watch, sock, fd, mode)
                end
            end
        end
        lowlevel.pause(timeout)
        watchers:cancel()
    end)
    return is_closed
end

---@param readers? table
---@param writers? table
---@param timeout? number Negative for no limit.
---@return table readable
---@return table writable
---@return string? err
return function(readers, writers, timeout)
    readers, writers = readers or {}, writers or {}
    check.type('socket.select', 'recvt', readers, 'table')
    check.type('socket.select', 'sendt', writers, 'table')
    local seconds = timeout == nil and -1 or check.to_number(timeout)
        or check.fail('socket.select', 'timeout', 'a number', timeout)
    local deadline = seconds < 0 and math.huge or fiber.now() + seconds
    local is_closed = false
    while true do
        lowlevel.share_thread()
        local readable, writable = find_ready(readers, 'r'), find_ready(writers, 'w')
        local left = deadline - fiber.now()
        if readable[1] or writable[1] then
            return readable, writable
        elseif is_closed or left <= 0 then
            return readable, writable, is_closed and 'closed' or 'timeout'
        end
        is_closed = wait_for_any(readers, writers, left)
    end
end
