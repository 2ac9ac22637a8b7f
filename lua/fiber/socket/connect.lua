-- socket.tcp_connect: races a host's addresses, as RFC 8305 does.
local arguments = require('fiber.io.arguments')
local check = require('fiber.base.check')
local native = require('fiber.core').io
local errors = require('fiber.base.errors')
local fiber = require('fiber')
local lookup = require('fiber.socket.lookup')
local lowlevel = require('fiber.lowlevel')
local stream = require('fiber.io.stream')
local system = require('fiber.io.system')

local constants = native.constants
local errno = constants.errno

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

local connect = {}

local function close_all(sockets)
    for _, socket in ipairs(sockets) do
        socket:close()
    end
end

---The families take turns: if one is broken, all of its addresses are likely to be silent.
---@param addresses fiber.Address[]
local function interleave(addresses)
    local preferred, others, order = {}, {}, {}
    for _, address in ipairs(addresses) do
        table.insert(address.family == addresses[1].family and preferred or others, address)
    end
    for position = 1, #addresses do
        order[#order + 1] = preferred[position]
        order[#order + 1] = others[position]
    end
    return order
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
        failure =
            native.socket_get_option(socket, constants.level.SOL_SOCKET, constants.option.SO_ERROR)
    end
    return failure ~= 0 and system.error('connect', failure) or nil
end

local function bind_and_connect(socket, address, source, time_left)
    if source then
        -- Or the port would be taken for a minute after the connection has closed.
        socket:setsockopt('SOL_SOCKET', 'SO_REUSEADDR', source.port ~= 0)
        local ok, err = native.socket_bind(socket, source.host, source.port)
        if not ok then
            return nil, stream.blame(err, 'connect from', source)
        end
    end
    local err = connect.to_address(socket, address, time_left)
    return not err and socket or nil, err and stream.blame(err, 'connect to', address)
end

---@return fiber.Stream? connection
---@return fiber.Error? err
local function dial(address, source_of, time_left)
    local socket, err = stream.open_socket(address.family, 'SOCK_STREAM')
    if not socket then
        return nil, stream.blame(err, 'connect to', address)
    end
    return errors.or_close(socket, bind_and_connect, socket, address, source_of[address.family],
        time_left)
end

---Dials each address on a fiber of its own. The next starts when one fails, or stays silent.
local function race(addresses, source_of, time_left)
    local has_failed, connected, failure = fiber.cond(), {}, nil
    local function attempt(scope, address)
        local socket, err = dial(address, source_of, time_left)
        connected[#connected + 1], failure = socket, err or failure
        if socket then
            scope:cancel()
        end
        has_failed:signal()
    end
    return lowlevel.finally(close_all, connected, function()
        fiber.scope(function(scope)
            for _, address in ipairs(interleave(addresses)) do
                scope:spawn(attempt, scope, address)
                has_failed:wait(HEAD_START_SECONDS)
                if time_left() == 0 then
                    break
                end
            end
        end)
        if connected[1] then
            return table.remove(connected, 1)
        end
        return nil, failure
    end)
end

---The address to connect from, by family. Leaves out of `addresses` those that have none.
local function find_sources(host, addresses, options, time_left)
    local sources, err =
        lookup.endpoints(CALL, options.source, options.source_port or 0, time_left, 'SOCK_STREAM')
    if not sources then
        return nil, err
    end
    local source_of = {}
    for _, source in ipairs(sources) do
        source_of[source.family] = source_of[source.family] or source
    end
    for position = #addresses, 1, -1 do
        local _ = source_of[addresses[position].family] or table.remove(addresses, position)
    end
    if not addresses[1] then
        return nil, errors.new('LookupError', "'%s' has no address of the same family as '%s'",
            host, options.source)
    end
    return source_of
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
    check.no_more(CALL, ...)
    check.type(CALL, 'host', host, 'string')
    if type(timeout) == 'table' and options == nil then
        timeout, options = nil, timeout
    end
    options = check.options(CALL, options, OPTIONS)
    local time_left = arguments.countdown(CALL, timeout == nil and options.timeout or timeout)
    local has_source = options.source ~= nil or options.source_port ~= nil
    if has_source and (host == 'unix/' or options.source == 'unix/') then
        errors.misuse('%s: a Unix socket takes no source', CALL)
    end
    check.optional(CALL, 'source', options.source, 'string')
    ---@type table?, fiber.Address[]?, fiber.Error?
    local source_of, addresses, err =
        {}, lookup.endpoints(CALL, host, port, time_left, 'SOCK_STREAM')
    if addresses and has_source then
        source_of, err = find_sources(host, addresses, options, time_left)
    end
    if not (addresses and source_of) then
        return nil, err
    elseif addresses[2] then
        return race(addresses, source_of, time_left)
    end
    return dial(addresses[1], source_of, time_left)
end

return connect
