-- Handshakes, verification and options, with this library on both sides.
local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local make_certificates = require('spec.support.certificates')
local process = require('spec.support.process')
local sockets = require('spec.support.sockets')
local tls = require('fiber.tls')

local HOST, test, keep = sockets.HOST, sockets.test, sockets.keep
local results_of = sockets.results_of

describe('fiber.tls', function()
    local files

    setup(function()
        files = make_certificates('client', 'expired', 'localhost', 'stranger', 'chained')
    end)
    teardown(function() files.remove() end)

    -- Returns the port, and a channel of what tls.info or the failed handshake gave the server.
    local function serve(options)
        local seen = fiber.channel(10)
        options = options or files.of('server')
        function options.on_handshake_error(err) seen:put(err) end
        local server = keep(tls.server(HOST, 0, function(connection)
            seen:put(tls.info(connection))
            pcall(sockets.echo, connection)
        end, options))
        return server:name().port, seen
    end

    local function assert_echoes(stream, err)
        keep(stream, err):write('hello\n')
        assert.equal('hello\n', stream:read('\n'))
        return stream
    end

    local function assert_refused(cause, result, err)
        helpers.assert_contains(sockets.assert_fails('TlsError', result, err), cause)
    end

    describe('a client', function()
        it('verifies a name, and sends it', test(function()
            local port, seen = serve()
            local info =
                tls.info(assert_echoes(tls.connect('localhost', port, {ca_file = files.ca})))
            assert.same({'TLSv1.3', 'localhost'}, {info.version, seen:get().server_name})
            assert.same({
                subject = 'CN=server,O=Spec', issuer = 'CN=ca,O=Spec',
                names = {'localhost', '127.0.0.1', '*.wild.test'},
                fingerprint = files.shell('openssl x509 -in server.pem -outform der | sha256sum')
                    :match('%x+'),
            }, info.certificate)
        end))

        it('verifies an address, and sends no name', test(function()
            local port, seen = serve()
            assert_echoes(tls.connect(HOST, port, {ca_file = files.ca}))
            assert.is_nil(seen:get().server_name)
        end))

        it('takes a name in any case, with a final dot, or under a wildcard', test(function()
            local port, seen = serve()
            local names = {['LocalHost.'] = 'localhost', ['a.wild.test'] = 'a.wild.test'}
            for host, sent in pairs(names) do
                assert_echoes(tls.connect(HOST, port, {ca_file = files.ca, host = host}))
                assert.equal(sent, seen:get().server_name)
            end
        end))

        it('refuses a wrong name or address', test(function()
            local port = serve()
            for _, host in ipairs({'other.test', 'a.b.wild.test', 'server', '127.0.0.2', '::1'}) do
                assert_refused("the server's certificate does not match the host name '" .. host,
                    tls.connect(HOST, port, {ca_file = files.ca, host = host}))
            end
        end))

        it('refuses a certificate that has the name as its common name only', test(function()
            assert_refused('a common name does not count',
                tls.connect('localhost', serve(files.of('localhost')), {ca_file = files.ca}))
        end))

        it('takes an address in brackets', test(function()
            assert_refused("does not match the host name '::1'",
                tls.connect(HOST, serve(), {ca_file = files.ca, host = '[::1]'}))
        end))

        it('refuses an expired certificate, and tells the server', test(function()
            local port, seen = serve(files.of('expired'))
            assert_refused('certificate has expired', tls.connect(HOST, port, {ca_file = files.ca}))
            assert_refused("alert 'certificate expired'", nil, seen:get())
        end))

        it('refuses a stranger, unless told not to verify', test(function()
            local port = serve(files.of('stranger'))
            assert_refused('self-signed', tls.connect(HOST, port, {ca_file = files.ca}))
            assert_echoes(tls.connect(HOST, port, {verify_peer = false, host = 'other.test'}))
        end))

        it("trusts the system's authorities only by default", test(function()
            local port = serve()
            local source = ([[local tls = require('fiber.tls')
                local server = tls.server('127.0.0.1', 0, function() end,
                    {cert = %q, key = %q})
                local port = server:name().port
                print(tls.connect('127.0.0.1', port) ~= nil,
                    (tls.connect('127.0.0.1', port, {ca_file = %q})))
                server:close()
            ]]):format(files.path('server.pem'), files.path('server.key'),
                files.path('stranger.pem'))
            assert.equal('true\tnil\n',
                process.output(source, {prefix = 'SSL_CERT_FILE=' .. files.ca}))
            assert_refused('no trusted authority', tls.connect(HOST, port))
        end))

        it('follows a chain, up to a directory or an intermediate authority', test(function()
            local port = serve(files.of('chained'))
            files.shell('mkdir good && cp ca.pem good && openssl rehash good && mkdir good:x && '
                .. "cp -a good 'a:b c'")
            assert_echoes(tls.connect(HOST, port, {ca_path = files.path('a:b c')}))
            assert_refused('no trusted authority',
                tls.connect(HOST, port, {ca_path = files.path('good:x')}))
            assert_echoes(tls.connect(HOST, port, {ca_file = files.path('middle.pem')}))
        end))

        it('reads a file again once it has changed', test(function()
            local port, options = serve(), {ca_file = files.path('changing.pem')}
            files.shell('cp ca.pem changing.pem')
            assert_echoes(tls.connect(HOST, port, options))
            files.shell('cp stranger.pem changing.pem')
            assert_refused('no trusted authority', tls.connect(HOST, port, options))
        end))

        it('names a server that does not speak TLS, or hangs up', test(function()
            local plain = sockets.serve(function(connection) connection:write('220 ready\r\n') end)
            local rude = sockets.serve(function(connection) connection:readable() end)
            assert_refused('does not speak TLS', tls.connect(HOST, plain, {verify_peer = false}))
            assert_refused('closed the connection', tls.connect(HOST, rude, {verify_peer = false}))
        end))

        it('closes its socket at a timeout or a cancellation', test(function()
            local port = sockets.serve(function(connection) connection:read({}) end)
            sockets.assert_fails('TimedOut',
                tls.connect(HOST, port, {verify_peer = false, timeout = 0.01}))
            sockets.assert_fails('TimedOut',
                fiber.with_timeout(0.01, tls.connect, HOST, port, {verify_peer = false}))
        end))

        it('connects over a Unix socket', test(function()
            local path = files.path('socket')
            keep(tls.server('unix/', path, sockets.echo, files.of('server')))
            assert_echoes(tls.connect('unix/', path, {ca_file = files.ca, host = 'localhost'}))
        end))
    end)

    describe('a server', function()
        it('requires a certificate once it is given authorities', test(function()
            local port, seen = serve(files.of('server', {ca_file = files.ca}))
            assert_echoes(tls.connect(HOST, port, files.of('client', {ca_file = files.ca})))
            assert.same({'client.test', 'urn:spec:1', '::1'}, seen:get().certificate.names)

            -- In TLS 1.3 the client is done before the server has judged it.
            assert_refused('requires a client certificate',
                keep(tls.connect(HOST, port, {ca_file = files.ca})):read(1))
            assert_refused('the client sent no certificate', nil, seen:get())
            assert_refused('does not trust the authority',
                keep(tls.connect(HOST, port, files.of('stranger', {ca_file = files.ca}))):read(1))
            assert_refused("cannot verify the client's certificate", nil, seen:get())
        end))

        it("checks a client's name if it is given one", test(function()
            local port, seen = serve(files.of('server', {ca_file = files.ca, host = 'client.test'}))
            keep(tls.connect(HOST, port, files.of('server', {ca_file = files.ca})))
            assert_refused("does not match the host name 'client.test'", nil, seen:get())
            assert_echoes(tls.connect(HOST, port, files.of('client', {ca_file = files.ca})))
        end))

        it('picks the protocol that it prefers', test(function()
            local port, seen = serve(files.of('server', {alpn = {'b', 'a'}}))
            local function connect(alpn)
                return tls.connect(HOST, port, {ca_file = files.ca, alpn = alpn})
            end
            assert.same({'b', 'b'}, {tls.info(keep(connect({'a', 'b'}))).alpn, seen:get().alpn})
            assert.equal('a', tls.info(keep(connect('a'))).alpn)
            assert.is_nil(tls.info(keep(connect(nil))).alpn)
            assert_refused('none of the protocols in alpn', connect('c'))
        end))

        it('serves others while a client is silent, and drops that in time', test(function()
            local port = serve()
            sockets.connect(port)
            assert_echoes(tls.connect(HOST, port, {ca_file = files.ca}))
            local hasty, seen = serve(files.of('server', {timeout = 0.01}))
            assert.equal('', sockets.connect(hasty):read(1))
            sockets.assert_fails('TimedOut', nil, seen:get())
        end))

        it('names a client that speaks plain HTTP', test(function()
            local port, seen = serve()
            sockets.connect(port):write('GET / HTTP/1.1\r\n\r\n')
            assert_refused('tls.server: the client speaks plain HTTP', nil, seen:get())
        end))

        it('takes up renewed files once they match, and tells if they never do', function()
            files.shell('cp server.pem live.pem && cp server.key live.key')
            assert.equal('server server client client cannot read key client ', process.output(([[
                assert(fiber.fio.chdir(%q))
                local function show(err) io.write(err:match(' ([%%l ]+)')) end
                fiber.test.run(function()
                    fiber.configure({on_error = show})
                    local server = assert(fiber.tls.server('127.0.0.1', 0, function() end,
                        {cert = 'live.pem', key = 'live.key'}))
                    local function look(command, seconds)
                        os.execute(command)
                        fiber.sleep(seconds)
                        local client = assert(fiber.tls.connect('127.0.0.1', server:name().port,
                            {verify_peer = false}))
                        io.write(fiber.tls.info(client).certificate.subject:match('=(%%a+)'), ' ')
                        client:close()
                    end
                    look('head -c 100 client.pem >live.pem', 2)
                    look('cp client.pem live.pem', 2)
                    look('cp client.key live.key', 2)
                    look('rm live.key', 2)
                    look('true', 61)
                    server:drain()
                end)
            ]]):format(files.directory)))
        end)

        it('drains without waiting for a client that has sent nothing', test(function()
            local server = keep(tls.server(HOST, 0, print, files.of('server', {timeout = 600})))
            local silent = sockets.connect(server:name().port)
            assert.same({true, ''}, {server:drain(), silent:read(1)})
        end))

        it("takes tcp_server's table, and drains", test(function()
            local server = keep(tls.server(HOST, 0, {name = 'secure', handler = function(connection)
                connection:write(connection:read('\n') .. fiber.name():match('%a+'))
            end}, files.of('server')))
            local client = keep(tls.connect(HOST, server:name().port, {ca_file = files.ca}))
            client:write('last\n')
            assert.is_true(server:drain(10))
            assert.equal('last\nsecure', client:read({}))
        end))
    end)

    describe('wrap', function()
        local function wrap_both(near, far)
            local accepted = fiber.async(tls.wrap, far, files.of('server', {server = true}))
            assert.equal(near, tls.wrap(near, {ca_file = files.ca, host = 'localhost'}))
            assert.equal(far, results_of(accepted))
        end

        it('starts TLS after plain text, and inside TLS', test(function()
            local near, far = sockets.pair()
            assert.is_nil(tls.info(near))
            for _ = 1, 3 do
                local writer = fiber.async(near.write, near, ('x'):rep(500000) .. 'STARTTLS\n')
                assert.equal(500009, #far:read('\n'))
                assert.equal(500009, results_of(writer))
                wrap_both(near, far)
            end
            near:write('end')
            near:close()
            assert.same({'end', nil}, {far:read({}), tls.info(near)})
        end))

        it('takes a handshake that was read ahead', test(function()
            local near, far = sockets.pair()
            near:write('STARTTLS\n')
            local connected = sockets.begin(tls.wrap, near, {verify_peer = false})
            assert.equal('STARTTLS\n', far:read('\n'))
            assert(tls.wrap(far, files.of('server', {server = true})))
            assert.equal(near, results_of(connected))
        end))

        it('never passes plain text that was read ahead for encrypted', test(function()
            local near, far = sockets.pair()
            near:write('STARTTLS\nsent in the clear\n')
            far:read('\n')
            assert_refused('does not speak TLS', tls.wrap(far, files.of('server', {server = true})))
            assert.equal('closed stream', tostring(far))
        end))
    end)

    describe('files', function()
        local function listen(cert, key, ca_file)
            return tls.server(HOST, 0, sockets.echo, {
                cert = files.path(cert), key = key and files.path(key),
                ca_file = ca_file and files.path(ca_file),
            })
        end

        it('may be one, with a byte order mark, CRLF and no final newline', test(function()
            files.shell([[{ printf '\357\273\277'; cat server.pem server.key; } | sed 's/$/\r/' |
                head -c -2 >both.pem]])
            assert_echoes(tls.connect(HOST, keep(listen('both.pem')):name().port,
                {ca_file = files.ca}))
        end))

        it('are blamed by name', test(function()
            files.shell('openssl pkey -in server.key -aes128 -passout pass:word -out locked.key && '
                .. 'openssl genpkey -algorithm ed25519 -out other.key && : >empty')
            assert_refused("client.key' does not match", listen('server.pem', 'client.key'))
            assert_refused("other.key' does not match", listen('server.pem', 'other.key'))
            assert_refused("locked.key' is encrypted", listen('server.pem', 'locked.key'))
            assert_refused("server.pem' holds no valid private key", listen('server.pem'))
            assert_refused("server.key' holds no valid certificate",
                listen('server.key', 'server.pem'))
            assert_refused("empty' holds no valid certificate",
                listen('server.pem', 'server.key', 'empty'))
            assert_refused('must not be a directory', listen('server.pem', 'server.key', '.'))
            assert_refused('must not be a file', tls.connect(HOST, 1, {ca_path = files.ca}))
            helpers.assert_contains(sockets.assert_fails('ENOENT', listen('server.pem', 'absent')),
                "cannot read key '" .. files.path('absent'))
        end))
    end)

    it('raises for misuse, and leaves the stream as it was', test(function()
        local near, far = sockets.pair()
        for cause, options in pairs({
            ['unknown option'] = {verify = false},
            ['verify_peer must be a boolean'] = {verify_peer = 'false'},
            ['the option host must say'] = {},
            ["address, got ''"] = {host = ''},
            ["address, got '.test'"] = {host = '.test'},
            ['free of NUL'] = {host = 'a\0b'},
            ['alpn must be'] = {alpn = {h2 = true}},
            ['1 to 255 bytes'] = {alpn = ''},
            ['timeout must be'] = {timeout = 0 / 0},
            ['key needs the option cert'] = {key = 'key.pem'},
            ['a server needs the option cert'] = {server = true},
            ['verify_peer needs ca_file'] = {server = true, cert = 'cert.pem', verify_peer = true},
            ['not its content'] = {key = '-----BEGIN PRIVATE KEY-----'},
        }) do
            assert.equal('IllegalParams',
                helpers.assert_raises(cause, tls.wrap, near, options).type)
        end
        near:write('plain')
        assert.equal('plain', far:read(5))
        near:close()
        helpers.assert_raises('the stream is closed', tls.wrap, near, {})
        helpers.assert_raises('must be a socket', tls.wrap, keep(fiber.io.open(files.ca)), {})
        helpers.assert_raises('must be a stream', tls.wrap, {}, {})
        helpers.assert_raises('must be a stream', tls.info, 1)
        helpers.assert_raises('handler must be a function', tls.server, HOST, 0, nil, {})
        helpers.assert_raises('host must be a string', tls.connect)
    end))
end)
