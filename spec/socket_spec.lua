local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local lfs = require('lfs')
local process = require('spec.support.process')
local servers = require('spec.support.servers')
local socket = require('fiber.socket')
local sockets = require('spec.support.sockets')

local assert_fails, assert_raises = sockets.assert_fails, helpers.assert_raises
local begin, keep, test, HOST = sockets.begin, sockets.keep, sockets.test, sockets.HOST

-- Some containers have no IPv6, even on loopback.
local probe = socket.udp()
local it_with_ipv6 = probe:bind('::1', 0) and it or pending
probe:close()

local function assert_echoes(connection)
    connection:write('ping\n')
    assert.equal('ping\n', connection:read('\n'))
end

local function unused_path()
    local path = os.tmpname()
    os.remove(path)
    return path
end

-- Calls `fn(address)` for a listener whose queue is full, so that a connection gets no answer.
local function with_full_queue(host, port, fn)
    local child = keep(fiber.io.spawn({'sh', '-c', 'exec ' .. process.interpreter .. ' -'}))
    child.stdin:write(([[
        local server = require('fiber.socket').tcp_server(%q, %q,
            {handler = print, prepare = function() return 0 end})
        print(server:name().port)
        io.stdout:flush()
        require('socket').sleep(60)
    ]]):format(host, port))
    child.stdin:close()
    port = child.stdout:lines()()
    keep(socket.tcp_connect(host, port))
    fn(port)
end

describe('socket.tcp_connect', function()
    it('reaches IPv4, a name, and a port given as text', test(function()
        local port = sockets.serve(sockets.echo)
        assert_echoes(sockets.connect(port))
        assert_echoes(sockets.connect(tostring(port), 'localhost'))
        assert_echoes(keep(socket.tcp_connect(HOST, port, 60)))
    end))

    it_with_ipv6('reaches IPv6, with or without brackets', test(function()
        local port = sockets.serve(sockets.echo, '::1')
        assert_echoes(sockets.connect(port, '[::1]'))
        assert.same({
            host = '::1', port = port, family = 'AF_INET6', type = 'SOCK_STREAM', protocol = 'tcp',
        }, sockets.connect(port, '::1'):peer())
    end))

    it('names the address that refused it', test(function()
        local port, server = sockets.serve(print)
        server:close()
        assert.equal('cannot connect to 127.0.0.1:' .. port .. ': Connection refused',
            assert_fails('ECONNREFUSED', socket.tcp_connect(HOST, port)).message)
        assert_fails('ENOENT', socket.tcp_connect('unix/', unused_path()))
        helpers.assert_contains(select(2, socket.tcp_connect('unix/', ('x'):rep(108))), 'too long')
    end))

    it('gives up on a peer that never answers', test(function()
        local path = unused_path()
        for host, port in pairs({[HOST] = '0', ['unix/'] = path}) do
            with_full_queue(host, port, function(full)
                assert_fails('TimedOut', socket.tcp_connect(host, full, 0))
                assert_fails('TimedOut', socket.tcp_connect(host, full, -1))
                assert_fails('TimedOut', socket.tcp_connect(host, full, 0.02))
                assert_fails('TimedOut', fiber.with_timeout(0.02, socket.tcp_connect, host, full))
                local attempt = begin(socket.tcp_connect, host, full)
                attempt:cancel()
                assert_fails('FiberIsCancelled', attempt:await())
            end)
        end
        os.remove(path)
    end))

    it("waits for room in a Unix socket's queue", sockets.virtual(function()
        local path = unused_path()
        keep(socket.tcp_server('unix/', path,
            {handler = sockets.echo, max_connections = 1, prepare = function() return 0 end}))
        local served = sockets.connect(path, 'unix/')
        assert_echoes(served)
        sockets.connect(path, 'unix/'):close()
        local third = begin(socket.tcp_connect, 'unix/', path)
        fiber.sleep(1)
        assert.is_false(third:is_done())
        served:close()
        assert_echoes(keep(sockets.results_of(third)))
    end))

    it('talks to redis-server, over TCP and a Unix socket', function()
        local redis = servers.redis()
        finally(redis.stop)
        test(function()
            local waiter = sockets.connect(redis.port)
            waiter:write('BLPOP jobs 0\r\n')
            local reply = begin(waiter.read, waiter, 'one\r\n')
            keep(socket.tcp_connect('unix/', redis.unix_socket)):write('RPUSH jobs one\r\n')
            assert.same({true, '*2\r\n$4\r\njobs\r\n$3\r\none\r\n'}, {reply:await()})
        end)()
    end)

    it('names what is wrong with an argument', function()
        assert_raises('host must be a string', socket.tcp_connect, nil, 1)
        assert_raises('from 0 to 65535, got 65536', socket.tcp_connect, HOST, 65536)
        assert_raises('port must be', socket.tcp_connect, HOST)
        assert_raises('NUL', socket.tcp_connect, HOST .. '\0', 0)
        assert_raises('path must be', socket.tcp_connect, 'unix/', '')
        assert_raises('timeout must be', socket.tcp_connect, HOST, 0, 0 / 0)
        assert_raises('too many arguments', socket.tcp_connect, HOST, 0, 1, {}, 'more')
    end)
end)

describe('socket.tcp_server', function()
    it('gives each connection a named fiber and its address, and closes it after', test(function()
        local seen, prepared = fiber.channel(1), nil
        local server, address = socket.tcp_server(HOST, 0, {
            name = 'echo',
            prepare = function(unbound)
                prepared = unbound:name().port
                unbound:setsockopt('SOL_SOCKET', 'SO_KEEPALIVE', true)
                return 16
            end,
            handler = function(connection, from)
                seen:put({fiber.name(), from, connection:getsockopt('SOL_SOCKET', 'SO_KEEPALIVE')})
            end,
        })
        assert.same(keep(server):name(), address)
        local client = sockets.connect(address.port)
        local port = client:name().port
        assert.same({'echo/127.0.0.1:' .. port, {host = HOST, port = port, family = 'AF_INET'}, 1},
            seen:get())
        assert.same({'', 0}, {client:read(1), prepared})
    end))

    it('ends the stream cleanly although the handler left input unread', test(function()
        local client = sockets.connect((sockets.serve(function(connection)
            connection:readable()
            connection:write('no, thanks')
        end)))
        client:write('a request')
        assert.equal('no, thanks', client:read({}))
    end))

    it('serves many at once, past one that stalls', test(function()
        local port = sockets.serve(sockets.echo)
        sockets.connect(port):write('half a line')
        fiber.scope(function(scope)
            for _ = 1, 200 do
                scope:spawn(function() assert_echoes(sockets.connect(port)) end)
            end
        end)
    end))

    it('answers curl', test(function()
        local port = sockets.serve(function(connection)
            for head in function() return connection:read('\r\n\r\n'):match('^GET (%S+)') end do
                connection:write(('HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n'):format(#head))
                connection:write(head)
            end
        end)
        local url = 'http://127.0.0.1:' .. port
        local curl =
            keep(fiber.io.spawn({'curl', '-qs', '--noproxy', '*', url .. '/a', url .. '/b'}))
        assert.same({'/a/b', 0}, {curl.stdout:read({}), curl:wait()})
    end))

    it("reports a handler's error, closes its connection and goes on", test(function()
        local reports = helpers.reported_by(function()
            local port, server = sockets.serve(function(connection)
                error(connection:read(1) .. ' failed')
            end)
            for _, name in ipairs({'a', 'b'}) do
                local client = sockets.connect(port)
                client:write(name)
                assert.equal('', client:read(1))
            end
            server:close()
        end)
        assert.equal(2, #reports)
        helpers.assert_contains(reports[2].error, 'b failed')
        helpers.assert_contains(reports[2].traceback, 'socket_spec.lua')
    end))

    it('stops accepting at close, and leaves open connections alone', test(function()
        local port, server = sockets.serve(sockets.echo)
        local client = sockets.connect(port)
        assert_echoes(client)
        assert.same({true, true}, {server:close(), server:close()})
        assert_fails('ECONNREFUSED', socket.tcp_connect(HOST, port))
        assert_echoes(client)
        keep(socket.tcp_server(HOST, port, print))
    end))

    it('keeps a script running until it is closed', function()
        assert.equal('served\n', process.output([[
            require('fiber.tarantool')
            local socket, server = require('socket'), nil
            server = socket.tcp_server('127.0.0.1', 0, function()
                print('served')
                server:close()
            end)
            local main = fiber.self()
            main:set_joinable(true)
            fiber.create(function()
                fiber.self():set_daemon(true)
                main:join()
                socket.tcp_connect('127.0.0.1', server:name().port)
            end)
        ]]))
    end)

    it("works in a script that never requires 'fiber'", function()
        local path = process.temporary_file([[
            local socket, server = require('fiber.socket'), nil
            server = socket.tcp_server('127.0.0.1', 0, function() server:close() error('oops') end)
            socket.tcp_connect('127.0.0.1', server:name().port)
        ]])
        local result = process.run_file(path)
        os.remove(path)
        assert.equal(0, result.status)
        helpers.assert_contains(result.stderr, 'oops')
    end)

    it('leaves nothing open when it cannot start', test(function()
        local port = sockets.serve(print)
        helpers.assert_contains(assert_fails('EADDRINUSE', socket.tcp_server(HOST, port, print)),
            'cannot listen on 127.0.0.1:' .. port)
        assert_raises('unprepared', socket.tcp_server, HOST, 0,
            {handler = print, prepare = function() error('unprepared') end})
        assert_raises('handler must be a function', socket.tcp_server, HOST, 0)
        assert_raises("unknown option 'handle'", socket.tcp_server, HOST, 0, {handle = print})
    end))

    it("removes its Unix socket, takes over a dead one, and spares all else", test(function()
        local path = process.temporary_file('precious')
        assert_fails('EADDRINUSE', socket.tcp_server('unix/', path, print))
        assert.equal('precious', process.read_file(path))
        os.remove(path)

        process.output(("fiber.socket.tcp_server('unix/', %q, print) os.exit(0)"):format(path))
        assert.equal('socket', lfs.attributes(path, 'mode'))
        local server = keep(socket.tcp_server('unix/', path, sockets.echo))
        assert_fails('EADDRINUSE', socket.tcp_server('unix/', path, print))
        local client = sockets.connect(path, 'unix/')
        assert_echoes(client)
        assert.same(
            {host = 'unix/', port = path, family = 'AF_UNIX', type = 'SOCK_STREAM', protocol = 0},
            client:peer())
        server:close()
        assert.is_nil((lfs.attributes(path)))
    end))

    it('removes no file but the one that it made', function()
        assert.equal('b/app\n', process.output([[
            local fio = fiber.fio
            local root = fio.tempdir()
            assert(fio.mktree(root .. '/a') and fio.mktree(root .. '/b'))
            assert(fio.chdir(root .. '/a'))
            local moved_from = fiber.socket.tcp_server('unix/', 'app', print)
            assert(fio.chdir('../b'))
            local replaced = fiber.socket.tcp_server('unix/', 'app', print)
            assert(fio.unlink('app') and fio.open('app', 'O_CREAT'))
            moved_from:close()
            replaced:close()
            assert(fio.chdir(root))
            print(table.concat(fio.glob('*/*'), ' '))
            fio.rmtree(root)
        ]]))
    end)

    it('gives up a silent peer within minutes, at both ends', test(function()
        for _, side in ipairs({sockets.pair()}) do
            local function get(option) return side:getsockopt('tcp', 'TCP_KEEP' .. option) end
            assert.equal(1, side:getsockopt('SOL_SOCKET', 'SO_KEEPALIVE'))
            assert.equal(120, get('IDLE') + get('INTVL') * get('CNT'))
        end
    end))

    it_with_ipv6("takes '::' for the IPv6 interfaces alone", test(function()
        -- The error keeps it from listening beyond loopback.
        assert_raises('only: 1', socket.tcp_server, '::', 0, {handler = print, prepare = function(s)
            error('only: ' .. s:getsockopt('IPPROTO_IPV6', 'IPV6_V6ONLY'))
        end})
        assert.equal(1, keep(socket.udp('AF_INET6')):getsockopt('IPPROTO_IPV6', 'IPV6_V6ONLY'))
    end))

    it('survives running out of descriptors, with one report #glibc', function()
        local output = process.output([[
            fiber.test.run(function()
                local spare, reports = {}, fiber.channel(10)
                fiber.configure({on_error = function(err) reports:put(err) end})
                local spawn, socket = fiber.io.spawn, fiber.socket
                local server = socket.tcp_server('127.0.0.1', 0, function(s) s:write('ok') end)
                local port = server:name().port
                local client = socket.tcp_connect('127.0.0.1', port, 0)
                for file in function() return (io.open('/dev/null')) end do
                    spare[#spare + 1] = file
                end
                print(reports:get())
                print(select(2, socket.tcp_connect('127.0.0.1', port)).errno,
                    select(2, socket.udp():bind('127.0.0.1', 0)).errno,
                    select(2, spawn({'true'})).errno)
                fiber.sleep(60)
                for _, file in ipairs(spare) do file:close() end
                print(client:read(2), reports:count())
                server:close()
            end)
        ]], {prefix = 'ulimit -n 64;'})
        assert.equal('accept: Too many open files\n24\t24\t24\nok\t0\n', output)
    end)

    it('survives running out of fibers', function()
        assert.equal('[]\t1\n[ok]\n', process.output([[
            local reports = 0
            fiber.configure({max_fibers = 1, on_error = function() reports = reports + 1 end})
            local server = fiber.socket.tcp_server('127.0.0.1', 0, function(s) s:write('ok') end)
            local function ask()
                local connection = fiber.socket.tcp_connect('127.0.0.1', server:name().port)
                return '[' .. connection:read(2) .. ']'
            end
            print(ask(), reports)
            fiber.configure({max_fibers = 2})
            print(ask())
            server:close()
        ]]))
    end)
end)

describe('socket.udp', function()
    local function assert_exchanges(host)
        local receiver, sender = keep(socket.udp()), keep(socket.udp())
        assert.is_true(receiver:bind(host, 0))
        local port, large = receiver:name().port, ('x'):rep(60000)
        local first = begin(receiver.recvfrom, receiver)
        for _, data in ipairs({'one', '', large, 'cut short'}) do
            assert.equal(#data, sender:sendto(host, port, data))
        end
        local _, data, from = first:await()
        assert.same({'one', host, sender:name().port}, {data, from.host, from.port})
        assert.same({'', large, 'cut'},
            {(receiver:recvfrom()), (receiver:recvfrom()), (receiver:recvfrom(3))})
        receiver:sendto(from.host, from.port, 'reply')
        assert.equal('reply', (sender:recvfrom()))
    end

    it('exchanges whole datagrams', test(function() assert_exchanges(HOST) end))
    it_with_ipv6('takes the family of its address', test(function() assert_exchanges('::1') end))

    it('times out, is cancelled, and wakes at close', test(function()
        local udp = keep(socket.udp())
        udp:bind(HOST, 0)
        assert_fails('TimedOut', udp:recvfrom(nil, 0))
        assert_fails('TimedOut', udp:recvfrom(nil, 0.005))
        assert_fails('TimedOut', fiber.with_timeout(0.005, udp.recvfrom, udp))
        assert_fails('EMSGSIZE', udp:sendto(HOST, udp:name().port, ('x'):rep(65536)))
        assert_fails('EADDRINUSE', keep(socket.udp()):bind(HOST, udp:name().port))
        local receiver = begin(udp.recvfrom, udp)
        udp:close()
        assert_fails('Closed', select(2, receiver:await()))
        assert_raises('closed socket', udp.recvfrom, udp)
    end))
end)
