-- Fails each allocation of an I/O scenario in turn. Run in a subprocess by io_allocation_spec.lua.
local fiber = require('fiber')
local spawn = require('fiber.io').spawn
local peers = require('spec.support.peers')
local socket = require('fiber.socket')
local sockets = require('spec.support.sockets')

local HOST, PATIENCE = sockets.HOST, 10
-- Too long to be interned, so that each is allocated.
local LINES = {('a'):rep(50), ('b'):rep(9000), ('c'):rep(50)}
local TEXT = table.concat(LINES, '\n') .. '\n'

-- Each sets a round up, and returns what runs under the faults and what checks the outcome.
local scenarios = {}

function scenarios.reads()
    local near, far = sockets.pair()
    local pieces = {'', '', ''}
    fiber.new(function()
        far:write(TEXT)
        far:close()
    end)
    -- A fiber's first allocation would fail the writer, which is not on trial.
    fiber.yield()
    return function()
        pieces[1] = assert(near:read('\n'))
        pieces[2] = assert(near:read_exactly(5000))
        pieces[3] = assert(near:read({delimiter = {'\r', '\n'}}))
    end, function()
        assert(table.concat(pieces) .. near:read({}) == TEXT, 'a read lost or doubled bytes')
    end
end

local function assert_echoes(port)
    local client = assert(socket.tcp_connect(HOST, port))
    client:write(TEXT)
    assert(client:read(#TEXT, PATIENCE) == TEXT, 'the server has stopped')
    client:close()
end

function scenarios.serving()
    local port = sockets.serve(sockets.echo)
    fiber.yield()
    local client = sockets.connect(port)
    client:write(LINES[1] .. '\n')
    return function()
        client:readable(0.02)
    end, function()
        -- A connection that was accepted but never reached Lua is left to the collector.
        collectgarbage()
        assert(client:readable(PATIENCE), 'neither a reply nor the end of the stream')
        assert_echoes(port)
    end
end

function scenarios.opening()
    local server, client, udp
    return function()
        server = assert(socket.tcp_server(HOST, 0, sockets.echo))
        client = assert(socket.tcp_connect(HOST, server:name().port))
        udp = socket.udp()
        assert(udp:bind('localhost', 0))
        assert(udp:sendto(udp:name().host, udp:name().port, LINES[1]))
        assert(udp:recvfrom() == LINES[1])
    end, function()
        for _, object in pairs({server, client, udp}) do
            object:close()
        end
        collectgarbage()
    end
end

function scenarios.children()
    local child
    local before = peers.count_descriptors()
    return function()
        child = assert(spawn({'true'}))
        assert(child:wait() == 0)
    end, function()
        assert(child or peers.count_descriptors() == before, 'a spawn that failed has left a child')
        return child and child:close()
    end
end

local function sweep(faults, scenario, source, failures)
    for successes = 0, math.huge do
        local act, check = scenario()
        faults.arm(source, successes, failures)
        local ok, err = pcall(act)
        local has_fired = faults.disarm()
        assert(ok or has_fired and (tostring(err):find('memory')
            or tostring(err):find('error in error handling')), tostring(err))
        check()
        sockets.close_all()
        assert(fiber.with_timeout(PATIENCE, fiber.run), 'a fiber was left behind')
        if not has_fired then
            return successes
        end
    end
end

return function(faults, name, source)
    fiber.configure({on_error = function() end})
    peers.assert_no_leak(function()
        -- Lua 5.4 tries twice.
        assert(sweep(faults, scenarios[name], source, source == 'lua' and 2 or 1) > 0)
        sweep(faults, scenarios[name], source, 1e9)
        collectgarbage()
        collectgarbage()
    end)
    print('ok')
end
