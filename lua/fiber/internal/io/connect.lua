-- socket.tcp_connect: races a host's addresses, as RFC 8305 does, on the caller's own fiber.
local arguments = require('fiber.internal.io.arguments')
local check = require('fiber.internal.check')
local core = require('fiber.core')
local errors = require('fiber.internal.errors')
local fiber = require('fiber')
local lookup = require('fiber.internal.io.lookup')
local lowlevel = require('fiber.lowlevel')
local stream = require('fiber.internal.io.stream')

local CALL = 'socket.tcp_connect'
local OPTIONS = {timeout = true, source = true, source_port = true}

-- How long an address may be silent before the next one is tried beside it.
local HEAD_START_SECONDS = 0.25
-- A fiber waits for one socket at a time, and looks at the others this often. It is also how often
-- a Unix socket's full queue is tried again, since no event tells when that has room.
local GLANCE_SECONDS = 0.01

---@class fiber.ConnectOptions
---@field timeout? number
---@field source? string The address or name to connect from.
---@field source_port? integer|string

---@class fiber.connect.Attempt
---@field address fiber.Address
---@field source? fiber.Address
---@field socket? fiber.Stream

---The addresses that have a source of their family, with the families taking turns: if one is
---broken, all of its addresses are likely to be silent.
---@return fiber.connect.Attempt[]
local function plan(addresses, sources)
    local source_of, preferred, others = {}, {}, {}
    for _, source in ipairs(sources or {}) do
        source_of[source.family] = source_of[source.family] or source
    end
    for _, address in ipairs(addresses) do
        if not sources or source_of[address.family] then
            table.insert(address.family == addresses[1].family and preferred or others,
                {address = address, source = source_of[address.family]})
        end
    end
    local attempts = {}
    for position = 1, math.max(#preferred, #others) do
        attempts[#attempts + 1] = preferred[position]
        attempts[#attempts + 1] = others[position]
    end
    return attempts
end

---Returns an error, if there is one.
local function open(attempt)
    local socket, err = stream.open_socket(attempt.address.family, 'SOCK_STREAM')
    local source = attempt.source
    attempt.socket = socket
    if not socket then
        return stream.blame(err, 'connect to', attempt.address)
    elseif source then
        -- Or the port would be taken for a minute after the connection has closed.
        socket:setsockopt('SOL_SOCKET', 'SO_REUSEADDR', source.port ~= 0)
        err = select(2, core.socket_bind(socket, source.host, source.port))
    end
    return err and stream.blame(err, 'connect from', source)
end

---Returns true if it has connected, nil and an error if it has failed, and else nothing.
local function await(attempt, seconds)
    local address = attempt.address
    local ok, err = core.socket_connect(attempt.socket, address.host, address.port, seconds)
    if ok or err.type == 'TimedOut' then
        return ok
    elseif err.errno ~= core.socket_constants.errno.EAGAIN or address.family ~= 'AF_UNIX' then
        return nil, stream.blame(err, 'connect to', address)
    elseif seconds ~= 0 then
        lowlevel.pause(math.min(GLANCE_SECONDS, seconds))
    end
end

---Waits for the newest of `running`, and looks at the others. Stops at the first outcome.
---@return fiber.connect.Attempt? ended It has left `running`.
---@return fiber.Error? err
local function await_any(running, seconds)
    for position = #running, 1, -1 do
        local ok, err = await(running[position], position == #running and seconds or 0)
        if ok or err then
            return table.remove(running, position), err
        end
    end
end

local function race(attempts, time_left)
    local running, started, next_start = {}, 0, -math.huge
    while true do
        local ended, err
        if started < #attempts and fiber.now() >= next_start then
            started, next_start = started + 1, fiber.now() + HEAD_START_SECONDS
            err = open(attempts[started])
            ended = err and attempts[started]
            running[#running + 1] = not err and attempts[started] or nil
        end
        if not ended then
            ended, err = await_any(running, math.min(time_left() or math.huge,
                #running > 1 and GLANCE_SECONDS or math.huge,
                started < #attempts and next_start - fiber.now() or math.huge))
        end
        if ended and not err then
            return ended.socket
        elseif ended and started == #attempts and #running == 0 then
            return nil, err
        elseif ended then
            next_start = -math.huge
            local _ = ended.socket and ended.socket:close()
        elseif time_left() == 0 then
            return nil, errors.timed_out()
        end
    end
end

local function find_attempts(host, port, options, time_left)
    local sources, err
    if options.source ~= nil or options.source_port ~= nil then
        if host == 'unix/' or options.source == 'unix/' then
            errors.misuse('%s: a Unix socket takes no source', CALL)
        elseif options.source ~= nil then
            arguments.text(CALL, 'source', options.source)
        end
        sources, err = lookup.resolve(CALL, options.source, options.source_port or 0, time_left,
            {type = 'SOCK_STREAM', flags = 'AI_PASSIVE'})
        if not sources then
            return nil, err
        end
    end
    local addresses, failure = lookup.resolve(CALL, host, port, time_left, {type = 'SOCK_STREAM'})
    local attempts = addresses and plan(addresses, sources)
    if attempts and #attempts == 0 then
        return nil, errors.new('LookupError', "'%s' has no address of the same family as '%s'",
            host, options.source)
    end
    return attempts, failure
end

---Connects to whichever of the host's addresses answers first, all within `timeout`.
---`options` may take the place of `timeout`.
---@param host string A name, an address or 'unix/'.
---@param port integer|string The path, for a Unix socket.
---@param timeout? number|fiber.ConnectOptions
---@param options? fiber.ConnectOptions
---@return fiber.Stream? connection
---@return fiber.Error? err
return function(host, port, timeout, options, ...)
    arguments.no_more(CALL, ...)
    check.type(CALL, 'host', host, 'string')
    if type(timeout) == 'table' and options == nil then
        timeout, options = nil, timeout
    end
    options = check.options(CALL, options, OPTIONS)
    local time_left = arguments.countdown(CALL, timeout == nil and options.timeout or timeout)
    local attempts, err = find_attempts(host, port, options, time_left)
    if not attempts then
        return nil, err
    end
    local has_returned, result, detail = lowlevel.try(race, attempts, time_left)
    for _, attempt in ipairs(attempts) do
        if attempt.socket and attempt.socket ~= result then
            attempt.socket:close()
        end
    end
    if not has_returned then
        lowlevel.rethrow(result, detail)
    elseif result then
        return result
    end
    return nil, detail
end
