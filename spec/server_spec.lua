-- What a server does for a service: draining, limits, several addresses, and replies that last.
local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local native = require('spec.support.native')
local process = require('spec.support.process')
local socket = require('fiber.socket')
local sockets = require('spec.support.sockets')

local assert_fails, assert_raises = sockets.assert_fails, helpers.assert_raises
local begin, connect, keep, test = sockets.begin, sockets.connect, sockets.keep, sockets.test
local HOST = sockets.HOST

local function served_client(port)
    local client = connect(port)
    client:write('ping\n')
    assert.equal('ping\n', client:read('\n'))
    return client
end

-- Runs a script in which 'list.test' has these addresses.
local function output_with_addresses(addresses, source)
    return process.output('local socket = fiber.socket ' .. source,
        {prefix = ("ADDRESSES='%s' %s"):format(addresses, native.preload('gated_resolver'))})
end

describe("a handler's reply", function()
    local REPLY = ('x'):rep(500000)

    -- The client has a small window, and reads only after the handler has closed.
    local function exchange(close, late_input)
        local closed = fiber.channel(1)
        local port = sockets.serve({
            prepare = function(server) server:setsockopt('SOL_SOCKET', 'SO_SNDBUF', #REPLY) end,
            handler = function(connection)
                connection:readable()
                closed:put(connection:syswrite(REPLY))
                close(connection)
            end,
        })
        local client = connect(port)
        client:write('a request that is never read')
        local size = closed:get()
        client:write(late_input)
        assert.equal(size, #assert(client:read({})))
    end

    it('survives its end, with input unread or still to come', test(function()
        exchange(function() end, '')
        exchange(function() end, 'more')
        exchange(function() end, sockets.FLOOD)
    end))

    it('survives its own close, while it goes on running', test(function()
        local held = keep(fiber.channel())
        exchange(function(connection)
            connection:close()
            held:get()
        end, 'more')
    end))

    it('ends cleanly on a Unix socket', test(function()
        local path = os.tmpname()
        os.remove(path)
        keep(socket.tcp_server('unix/', path, function(connection)
            connection:readable()
            connection:write('no')
        end))
        local client = connect(path, 'unix/')
        client:write('never read')
        assert.equal('no', client:read({}))
    end))

    it('holds up a drain only until the timeout, if the client never reads', test(function()
        local full = fiber.channel(1)
        local port, server = sockets.serve(function(connection)
            full:put(connection:write(sockets.FLOOD, 0) == nil)
        end)
        connect(port)
        assert.is_true(full:get())
        assert.is_true(server:drain(0))
    end))
end)

describe('server:drain', function()
    it('refuses new clients, and waits for the handlers', test(function()
        local port, server = sockets.serve(sockets.echo)
        local client = served_client(port)
        local drain = begin(server.drain, server)
        assert_fails('ECONNREFUSED', socket.tcp_connect(HOST, port))
        client:write('last\n')
        assert.same({'last\n', false}, {client:read('\n'), drain:is_done()})
        client:close()
        assert.same({true, true}, {drain:await()})
        assert.is_true(server:drain(0))
    end))

    it('serves the clients that were not accepted yet', test(function()
        local port, server = sockets.serve(function(connection) connection:write('served') end)
        local client = connect(port)
        assert.is_true(server:drain())
        assert.equal('served', client:read({}))
    end))

    it('serves the whole backlog, within max_connections', test(function()
        local running, most, clients = 0, 0, {}
        local port, server = sockets.serve({max_connections = 2, handler = function(connection)
            running = running + 1
            most = math.max(most, running)
            connection:write(connection:read('\n'))
            running = running - 1
        end})
        for n = 1, 300 do
            clients[n] = connect(port)
        end
        local drain = begin(server.drain, server)
        for _, client in ipairs(clients) do
            client:write('request\n')
            assert.equal('request\n', client:read({}))
        end
        assert.same({2, true, true}, {most, drain:await()})
    end))

    it('refuses new clients while those of the backlog wait their turn', test(function()
        local port, server = sockets.serve({max_connections = 1, handler = sockets.echo})
        local first, second = served_client(port), connect(port)
        local drain = begin(server.drain, server)
        fiber.yield()
        assert_fails('ECONNREFUSED', socket.tcp_connect(HOST, port))
        first:close()
        second:write('second\n')
        assert.equal('second\n', second:read('\n'))
        second:close()
        assert.same({true, true}, {drain:await()})
    end))

    it("may be called by a handler's children, and spares that handler", sockets.virtual(function()
        local port, server
        port, server = sockets.serve(function(connection)
            connection:write(connection:read('\n'))
            connection:read(1)
            local function drain() return server:drain(1) end
            fiber.gather({drain, drain})
            fiber.sleep(1)
            connection:write('stopped')
        end)
        local stuck, stopper = served_client(port), served_client(port)
        stopper:write('!')
        assert.same({'', 'stopped'}, {stuck:read({}), stopper:read({})})
    end))

    it('cancels the handlers at the timeout, and waits for their clean-up',
        sockets.virtual(function()
        local port, server = sockets.serve(function(connection)
            pcall(sockets.echo, connection)
            fiber.shield(fiber.sleep, 0.001)
            connection:write('bye')
        end)
        local client = served_client(port)
        assert_fails('TimedOut', server:drain(0.001))
        assert.equal('bye', client:read({}, 0))
    end))

    it('leaves the handlers running if it is cancelled itself', test(function()
        local port, server = sockets.serve(sockets.echo)
        local client = served_client(port)
        assert_fails('TimedOut', fiber.with_timeout(0, server.drain, server))
        client:write('still\n')
        assert.equal('still\n', client:read('\n'))
    end))

    it('may be called by handlers, which do not wait for each other', test(function()
        local port, server
        port, server = sockets.serve(function(connection)
            connection:write(connection:read('\n'))
            connection:read(1)
            connection:write(tostring(server:drain()))
        end)
        local first, second = served_client(port), served_client(port)
        first:write('!')
        second:write('!')
        assert.same({'true', 'true'}, {first:read({}), second:read({})})
    end))

    it('names what is wrong with an argument, and stays open', test(function()
        local port, server = sockets.serve(sockets.echo)
        assert_raises('timeout must be', server.drain, server, 'soon')
        assert_raises("with ':'", server.drain)
        served_client(port)
    end))
end)

describe('server:await_input', function()
    it('ends an idle wait at a drain, but not one whose input has come', test(function()
        local port, server
        port, server = sockets.serve(function(connection)
            local is_ready, err = server:await_input(connection)
            while is_ready do
                connection:write(connection:read('\n'))
                is_ready, err = server:await_input(connection)
            end
            connection:write(err.type)
        end)
        local idle, busy = served_client(port), served_client(port)
        busy:write('last\n')
        assert.is_true(server:drain())
        assert.same({'Closed', 'last\nClosed'}, {idle:read({}), busy:read({})})
    end))

    it('times out, and wakes if the connection is closed', test(function()
        local _, server = sockets.serve(print)
        local near = sockets.pair()
        assert_fails('TimedOut', server:await_input(near, 0))
        local waiter = begin(server.await_input, server, near)
        near:close()
        assert_fails('Closed', sockets.results_of(waiter))
        assert_raises('must be a stream', server.await_input, server, fiber.cond())
    end))
end)

describe('a handler', function()
    it('keeps the script running after the close, unless it is a daemon', function()
        assert.equal('ended\n', process.output([[
            local started, server = fiber.channel(), nil
            server = fiber.socket.tcp_server('127.0.0.1', 0, function(connection)
                local is_daemon = connection:read(1) == 'd'
                started:put(true)
                if is_daemon then fiber.self():set_daemon(true) end
                fiber.sleep(is_daemon and 600 or 0.005)
                print('ended')
            end)
            for _, kind in ipairs({'d', 'x'}) do
                fiber.socket.tcp_connect('127.0.0.1', server:name().port):write(kind)
                started:get()
            end
            server:close()
        ]]))
    end)

    it("sees the context of the server's maker, even when a drain starts it", test(function()
        local port, server = fiber.context.with({who = 'maker'}, sockets.serve, function(connection)
            connection:write(fiber.context.get('who'))
        end)
        assert.equal('maker', connect(port):read({}))
        local late = connect(port)
        fiber.context.with({who = 'drainer'}, server.drain, server)
        assert.equal('maker', late:read({}))
    end))
end)

describe('max_connections', function()
    it('leaves further clients in the backlog until a handler ends', test(function()
        local port = sockets.serve({handler = sockets.echo, max_connections = 2})
        local first, second, third = served_client(port), served_client(port), connect(port)
        third:write('third\n')
        second:write('second\n')
        assert.equal('second\n', second:read('\n'))
        assert_fails('TimedOut', third:read(1, 0.005))
        first:close()
        assert.equal('third\n', third:read('\n'))
        assert_raises('max_connections must be', socket.tcp_server, HOST, 0,
            {handler = print, max_connections = 0})
    end))
end)

describe('a name with several addresses #native', function()
    it('is listened on at all that the machine has, under one limit', function()
        -- The first is a link-local address, which the loopback interface does not have.
        assert.equal('127.0.0.2\n127.0.0.3\nfalse\n111\n98\n', output_with_addresses(
            'fe80::9%lo 127.0.0.2 127.0.0.3 127.0.0.2', [[
            local server, address = assert(socket.tcp_server('list.test', 0, {
                max_connections = 2,
                handler = function(peer) peer:write(peer:name().host .. '\n') peer:read(1) end,
            }))
            local clients = {}
            for index, host in ipairs({'127.0.0.2', '127.0.0.3', '127.0.0.3'}) do
                clients[index] = assert(socket.tcp_connect(host, address.port))
                io.write(index < 3 and clients[index]:read('\n') or '')
            end
            print((clients[3]:readable(0.005)))
            server:drain(0)
            print(select(2, socket.tcp_connect('127.0.0.3', address.port)).errno)
            local other = assert(socket.tcp_server('127.0.0.3', 0, print))
            print(select(2, socket.tcp_server('list.test', other:name().port, print)).errno)
            other:close()
        ]]))
    end)

    it('is reached at its next address when one is silent or refuses', function()
        assert.equal('127.0.0.4\t1\nTimedOut\n', output_with_addresses(
            '127.0.0.2 127.0.0.3 127.0.0.4', [[
            local count = require('spec.support.peers').count_descriptors
            local silent = assert(require('socket').bind('127.0.0.2', 0, 0))
            local port = select(2, silent:getsockname())
            FILLER = assert(socket.tcp_connect('127.0.0.2', port))
            local server = assert(socket.tcp_server('127.0.0.4', port, function() end))
            socket.getaddrinfo('list.test')
            local before = count()
            local client = assert(socket.tcp_connect('list.test', port, 30))
            client:read(1)
            print(client:peer().host, count() - before)
            server:close()
            print(select(2, socket.tcp_connect('list.test', port, 0.01)).type)
        ]]))
    end)
end)

describe('a UDP socket #native', function()
    it("goes on to a name's next address if the first is of no use", function()
        -- Sending to the broadcast address of the loopback network needs SO_BROADCAST.
        assert.equal('4\tping\n', output_with_addresses('127.255.255.255 127.0.0.2', [[
            local receiver = socket.udp()
            assert(receiver:bind('127.0.0.2', 0))
            print(assert(socket.udp():sendto('list.test', receiver:name().port, 'ping')),
                (receiver:recvfrom()))
        ]]))
        assert.equal('127.0.0.2\n', output_with_addresses('fe80::9%lo 127.0.0.2', [[
            local udp = socket.udp()
            assert(udp:bind('list.test', 0))
            print(udp:name().host)
        ]]))
    end)
end)

describe('a connection that dies in the backlog #native', function()
    it('is passed over, with no report', function()
        assert.equal('served\n', process.output([[
            local server = fiber.socket.tcp_server('127.0.0.1', 0, function() print('served') end)
            local client = fiber.socket.tcp_connect('127.0.0.1', server:name().port)
            assert(server:drain() and client)
        ]], {prefix = native.preload('failing_accept')}))
    end)
end)

describe("tcp_connect's source", function()
    it('is the address and the port that the server sees', test(function()
        local port = sockets.serve(function(connection, from) connection:write(tostring(from)) end)
        local holder = keep(socket.tcp_server('127.0.0.5', 0, print))
        local source_port = holder:name().port
        assert_fails('EADDRINUSE',
            socket.tcp_connect(HOST, port, {source = '127.0.0.5', source_port = source_port}))
        holder:close()
        assert.equal('127.0.0.5:' .. source_port, keep(socket.tcp_connect(HOST, port, 60,
            {source = '127.0.0.5', source_port = source_port})):read({}))
        helpers.assert_contains(
            keep(socket.tcp_connect(HOST, port, {source = '127.0.0.6'})):read({}), '127.0.0.6:')
    end))

    it('names what is wrong', test(function()
        local port = sockets.serve(print)
        helpers.assert_contains(select(2, socket.tcp_connect(HOST, port, {source = '::1'})),
            'same family')
        assert_raises('source must be', socket.tcp_connect, HOST, port, {source = 1})
        assert_raises("unknown option 'from'", socket.tcp_connect, HOST, port, {from = HOST})
        assert_raises('takes no source', socket.tcp_connect, 'unix/', 'path', {source = HOST})
    end))
end)

describe('out of descriptors', function()
    it('a lookup says so, and calls collect dropped streams first', function()
        assert.equal('24\n127.0.0.1\n', process.output([[
            local socket, files = fiber.socket, {}
            local listener = assert(require('socket').bind('127.0.0.1', 0, 512))
            local port = select(2, listener:getsockname())
            assert(socket.tcp_connect('127.0.0.1', port)):close()
            for file in function() return (io.open('/dev/null')) end do files[#files + 1] = file end
            print(select(2, socket.tcp_connect('localhost', port)).errno)
            collectgarbage('stop')
            files = nil
            print(assert(socket.tcp_connect('localhost', port)):peer().host)
            for _ = 1, 150 do
                collectgarbage('stop')
                assert(socket.tcp_connect('127.0.0.1', port))
            end
        ]], {prefix = 'ulimit -n 64;'}))
    end)
end)
