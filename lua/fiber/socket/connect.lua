-- socket.tcp_connect: races a host's addresses, as RFC 8305 does.
local arguments = require('fiber.io.arguments')
local check = require('fiber.base.check')
local native = require('fiber.core').io
local errors = require('fiber.base.errors')
local fiber = require('fiber')
local lookup = require('fiber.socket.lookup')
local lowlevel = require('fiber.lowlevel')
local stream = require('fiber.io.stream')
local system_error = require('fiber.io.system_error')

local errno = native.socket_constants.errno

local CALL = 'socket.tcp_connect'
local OPTIONS = {timeout = true, source = true, source_port = true}

-- How long an address may be silent before the next one is tried beside it.
local HEAD_START_SECONDS = 0.25
-- No event tells when a Unix socket's full queue has room, so it is tried again after ever longer
-- pauses.
local FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.001, 0.1

---@class fiber.ConnectOptions
---@field timeout? number
---@field source? string The address or name to connect from.
---@field source_port? integer|string

---@class fiber.connect.Attempt
---@field address fiber.Address
---@field source? fiber.Address
---@field socket? fiber.Stream

local connect = {}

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

---Connects a socket that is open. Returns an error, if there is one.
---@return fiber.Error?
function connect.to_address(socket, address, time_left)
    local pause = FIRST_PAUSE_SECONDS
    local ok, failure = native.socket_connect(socket, address.host, address.port)
    while failure == errno.EAGAIN and address.family == 'AF_UNIX' do
        if time_left() == 0 then
            return errors.timed_out()
        end
        lowlevel.pause(math.min(pause, time_left() or pause))
        pause = math.min(2 * pause, LONGEST_PAUSE_SECONDS)
        ok, failure = native.socket_connect(socket, address.host, address.port)
    end
    if ok ~= false then
        return failure
    elseif failure == errno.EINPROGRESS then
        local is_ready, err = socket:writable(time_left())
        if not is_ready then
            return err
        end
        failure = socket:getsockopt('SOL_SOCKET', 'SO_ERROR')
    end
    return failure ~= 0 and system_error('connect', failure) or nil
end

---@param attempt fiber.connect.Attempt Its socket is the caller's to close.
---@return fiber.Stream? connection
---@return fiber.Error? err
local function dial(attempt, time_left)
    local socket, err = stream.open_socket(attempt.address.family, 'SOCK_STREAM')
    local source = attempt.source
    attempt.socket = socket
    if socket and source then
        -- Or the port would be taken for a minute after the connection has closed.
        socket:setsockopt('SOL_SOCKET', 'SO_REUSEADDR', source.port ~= 0)
        err = select(2, native.socket_bind(socket, source.host, source.port))
        if err then
            return nil, stream.blame(err, 'connect from', source)
        end
    end
    err = err or connect.to_address(socket, attempt.address, time_left)
    if err then
        return nil, stream.blame(err, 'connect to', attempt.address)
    end
    return socket
end

---Dials each address on a fiber of its own. The next starts when one fails, or stays silent.
local function race(attempts, time_left)
    local has_failed, winner, failure = fiber.cond(), nil, nil
    fiber.scope(function(scope)
        for _, attempt in ipairs(attempts) do
            scope:spawn(function()
                local socket, err = dial(attempt, time_left)
                if socket then
                    winner = winner or socket
                    scope:cancel()
                else
                    failure = err
                    has_failed:signal()
                end
            end)
            has_failed:wait(HEAD_START_SECONDS)
            if time_left() == 0 then
                break
            end
        end
    end)
    return winner, failure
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
function connect.tcp_connect(host, port, timeout, options, ...)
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
    local has_returned, result, detail
    if #attempts == 1 then
        has_returned, result, detail = lowlevel.try(dial, attempts[1], time_left)
    else
        has_returned, result, detail = lowlevel.try(race, attempts, time_left)
    end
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

return connect
