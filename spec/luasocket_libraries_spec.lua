-- Debian's socket.http, ssl.https and lua-redis, unchanged, under fiber.luasocket.
local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local http = require('socket.http')
local https = require('ssl.https')
local ltn12 = require('ltn12')
local process = require('spec.support.process')
local servers = require('spec.support.servers')
local socket = require('socket')
local ssl = require('ssl')
-- This installs fiber.luasocket, after the libraries were loaded.
local peers = require('spec.support.peers')

-- Debian has no lua-redis for 5.4, where the same file works.
local redis = dofile('/usr/share/lua/5.1/redis.lua')

describe('under fiber.luasocket', function()
    local nginx

    setup(function() nginx = servers.nginx() end)
    teardown(function() nginx.stop() end)
    after_each(peers.stop_all)

    local function serve_tls(handler)
        local context = assert(ssl.newcontext({
            mode = 'server', protocol = 'any', certificate = nginx.certificate, key = nginx.key,
        }))
        local peer = peers.serve(function(connection, peer)
            fiber.scope(function(scope)
                local secure = assert(ssl.wrap(connection, context))
                scope:defer(function() secure:close() end)
                if secure:dohandshake() then
                    handler(secure, peer)
                end
            end)
        end)
        peer.url = peer.url:gsub('http', 'https')
        return peer
    end

    local function connect_tls(peer)
        local plain = assert(socket.connect('127.0.0.1', peer.port))
        return assert(ssl.wrap(plain, {mode = 'client', protocol = 'any'}))
    end

    it('LuaSec tells a sender that its peer has hung up', function()
        local secure = connect_tls(serve_tls(function() end))
        assert(secure:dohandshake())
        local sent, err
        repeat
            sent, err = secure:send(('x'):rep(10000))
            fiber.yield()
        until not sent
        assert.is_string(err)
        for _, timeout in ipairs({-1, 0}) do
            secure:settimeout(timeout)
            assert.is_string((select(2, secure:send('x'))))
            assert.is_string((select(2, secure:receive())))
        end
        secure:close()
    end)

    for name, case in pairs({
        ['socket.http'] = {library = http, serve = peers.serve, base = 'http'},
        ['ssl.https'] = {library = https, serve = serve_tls, base = 'https'},
    }) do
        local library = case.library

        it(name .. ' has all its requests in progress at once', function()
            local arrived, everyone, tasks = 0, fiber.channel(), {}
            local peer = case.serve(function(connection)
                local request = peers.read_request(connection)
                arrived = arrived + 1
                if arrived == #tasks then
                    everyone:close()
                end
                everyone:get()
                connection:send(peers.response('200 OK', '', request.body))
            end)
            for index = 1, 5 do
                tasks[index] = function() return (library.request(peer.url, 'n' .. index)) end
            end
            assert.same({'n1', 'n2', 'n3', 'n4', 'n5'}, (fiber.gather(tasks)))
        end)

        it(name .. ' carries large bodies to and from nginx', function()
            local url = nginx[case.base] .. '/files/' .. name
            assert.equal(201, (select(2, library.request({
                url = url, method = 'PUT', source = ltn12.source.string(nginx.large),
                headers = {['content-length'] = #nginx.large},
            }))))
            assert.is_true(library.request(url) == nginx.large)
        end)

        it(name .. ' leaks nothing when it is cancelled', function()
            peers.assert_no_leak(function()
                local peer = case.serve(function(connection, self)
                    peers.read_request(connection)
                    connection:send('HTTP/1.1 200 OK\r\nContent-Le')
                    self.events:put(true)
                    helpers.block()
                end)
                local request = fiber.async(library.request, peer.url)
                peer.events:get()
                request:cancel()
                assert.equal('FiberIsCancelled', select(2, request:await()).type)
                local silent = peers.serve(helpers.block).url:gsub('http', case.base)
                assert.is_false((fiber.with_timeout(0.02, library.request, silent)))
            end)
        end)
    end

    it('socket.http reads a drip, and reports a reset and its own TIMEOUT', function()
        assert.equal('ok', (http.request(peers.dripping(peers.response('200 OK', '', 'ok')).url)))
        assert.same({nil, 'closed'}, {http.request(peers.resetting('HTTP/1.1 2').url)})
        local before = http.TIMEOUT
        finally(function() http.TIMEOUT = before end)
        http.TIMEOUT = 0.02
        assert.same({nil, 'timeout'}, {http.request(peers.stalling('HTTP/1.1 200 OK\r\nA').url)})
    end)

    it('libraries that are loaded afterwards cooperate too', function()
        assert.equal('false\tclosed\n', process.output([[
            fiber.luasocket.install()
            local listener = assert(require('socket').bind('127.0.0.1', 0))
            local url = ('http://%s:%s/'):format(listener:getsockname())
            collectgarbage('stop')
            local request = fiber.async(require('socket.http').request, url)
            local far = listener:accept()
            repeat until far:receive() == ''
            request:cancel()
            print((request:await()), (select(2, far:receive())))
        ]]))
    end)

    it('LuaSec verifies as it is told to', function()
        local function get(cafile)
            return https.request({url = nginx.https .. '/hello', verify = 'peer', cafile = cafile})
        end
        assert.equal(200, (select(2, get(nginx.certificate))))
        assert.same({nil, 'certificate verify failed'}, {get(nil)})
    end)

    it('LuaSec times out in its own words, and close wakes its waiters', function()
        local stuck = connect_tls(peers.serve(helpers.block))
        stuck:settimeout(0.01)
        assert.same({false, 'wantread'}, {stuck:dohandshake()})
        stuck:close()

        local secure = connect_tls(serve_tls(helpers.block))
        assert.same({true}, {secure:dohandshake()})
        secure:settimeout(0.01)
        assert.same({nil, 'wantread', ''}, {secure:receive()})
        assert.equal('wantwrite', (select(2, secure:send(('x'):rep(3e7)))))
        secure:settimeout(nil)
        local call = helpers.waiting(secure.receive, secure)
        secure:close()
        assert.same({true, nil, 'closed', ''}, {call:await()})
    end)

    describe('lua-redis', function()
        local server

        setup(function() server = servers.redis() end)
        teardown(function() server.stop() end)

        local function with_client(address, fn)
            local client = redis.connect(address or {host = '127.0.0.1', port = server.port})
            local result = fn(client)
            client.network.socket:close()
            return result
        end

        it('blocks in several fibers until another one pushes', function()
            local tasks, unix = {}, {scheme = 'unix', path = server.unix_socket}
            for index, address in ipairs({false, false, unix}) do
                tasks[index] = function()
                    return with_client(address, function(client)
                        return client:blpop('list' .. index, 0)[2]
                    end)
                end
            end
            local popping = fiber.async(fiber.gather, tasks)
            with_client(nil, function(client)
                while tonumber(client:info('clients').clients.blocked_clients) < 3 do
                    fiber.sleep(0.001)
                end
                for index = 3, 1, -1 do
                    client:rpush('list' .. index, 'item' .. index)
                end
            end)
            assert.same({'item1', 'item2', 'item3'}, (select(2, popping:await())))
        end)

        it('subscribes, which waits inside a coroutine', function()
            local subscriber = fiber.async(with_client, nil, function(client)
                for message in client:pubsub({subscribe = 'news'}) do
                    if message.kind == 'message' then
                        return message.payload
                    end
                end
            end)
            with_client(nil, function(client)
                while client:publish('news', nginx.large) == 0 do
                    fiber.sleep(0.001)
                end
            end)
            assert.is_true(select(2, subscriber:await()) == nginx.large)
        end)

        it('obeys a deadline, and its own timeout', function()
            with_client(nil, function(client)
                assert.is_false((fiber.with_timeout(0.01, client.blpop, client, 'never', 0)))
            end)
            with_client({host = '127.0.0.1', port = server.port, timeout = 0.2}, function(client)
                helpers.assert_raises('timeout', client.blpop, client, 'never', 0)
            end)
        end)
    end)
end)
