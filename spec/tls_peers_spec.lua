-- fiber.tls against other programs: openssl s_client and s_server, curl and nginx.
local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local make_certificates = require('spec.support.certificates')
local servers = require('spec.support.servers')
local sockets = require('spec.support.sockets')
local tls = require('fiber.tls')

local HOST, test, keep = sockets.HOST, sockets.test, sockets.keep
local results_of = sockets.results_of

describe('fiber.tls', function()
    local files

    setup(function() files = make_certificates('client') end)
    teardown(function() files.remove() end)

    local function words(line)
        local list = {}
        for word in line:gmatch('%S+') do
            list[#list + 1] = word
        end
        return list
    end

    local function run(line, input)
        return assert(fiber.io.run(words(line), {cwd = files.directory, input = input}))
    end

    local function serve(handler, options)
        return keep(tls.server(HOST, 0, handler, files.of('server', options))):name().port
    end

    local function s_client(port, flags)
        return run(('openssl s_client -connect %s:%d -CAfile ca.pem -verify_return_error '
            .. '-ign_eof %s'):format(HOST, port, flags), 'hello\n')
    end

    local function s_server(flags)
        local child = keep(fiber.io.spawn(words(
            'openssl s_server -cert server.pem -key server.key -accept 127.0.0.1:0 ' .. flags),
            {cwd = files.directory, stderr = 'null'}))
        for line in child.stdout:lines() do
            local port = line:match('^ACCEPT .*:(%d+)$')
            if port then
                return tonumber(port), child
            end
        end
    end

    local function stop(child)
        child:kill('SIGKILL')
        child:wait()
    end

    for version, flag in pairs({['TLSv1.2'] = '-tls1_2', ['TLSv1.3'] = '-tls1_3'}) do
        it('serves s_client on ' .. version .. ', and lets it resume', test(function()
            local port = serve(function(connection)
                local info = tls.info(connection)
                connection:write(table.concat({info.version, info.alpn, info.server_name,
                    info.certificate.subject, connection:read('\n')}, ' '))
            end, {ca_file = files.ca, alpn = 'two'})
            local flags = flag .. ' -alpn one,two -servername localhost '
            for _, step in ipairs({
                {'-cert client.pem -key client.key -sess_out session', '\nNew, '},
                {'-sess_in session', '\nReused, '},
            }) do
                local result = s_client(port, flags .. step[1])
                assert.equal(0, result.code, result.stderr)
                helpers.assert_contains(result.stdout,
                    version .. ' two localhost CN=client,O=Spec hello')
                helpers.assert_contains(result.stdout, step[2])
            end
        end))

        it('connects to s_server on ' .. version, test(function()
            local port, child = s_server(flag .. ' -rev -alpn two -Verify 1 -CAfile ca.pem')
            local stream = keep(tls.connect(HOST, port,
                files.of('client', {ca_file = files.ca, alpn = {'one', 'two'}})))
            stream:write('hello\n')
            assert.equal('olleh\n', stream:read('\n'))
            assert.same({version, 'two'}, {tls.info(stream).version, tls.info(stream).alpn})
            stop(child)
            sockets.assert_fails('Truncated', stream:read(1))
        end))
    end

    it('lets no client resume its way past the check of its name', test(function()
        local function greet(connection) connection:write('welcome') end
        local flags = '-cert client.pem -key client.key '
        local open = s_client(serve(greet, {ca_file = files.ca}), flags .. '-sess_out session')
        local strict = s_client(serve(greet, {
            ca_file = files.ca, host = 'other.test',
        }), flags .. '-sess_in session')
        assert.same({'welcome'}, {open.stdout:match('welcome'), strict.stdout:match('welcome')})
    end))

    it('follows a key update', test(function()
        local port, child = s_server('')
        local stream = keep(tls.connect(HOST, port, {ca_file = files.ca}))
        stream:write('before\n')
        child.stdout:read('before\n')
        child.stdin:write('K\n')
        assert(fiber.wait_fd(stream:fd(), 'r'))
        -- Its standard output is buffered, so only the arrival of data tells that `K` was read.
        repeat
            child.stdin:write('after\n')
        until stream:read('after\n', 0.05)
        stream:write('answer\n')
        helpers.assert_contains(child.stdout:read('answer\n'), 'answer\n')
        stop(child)
    end))

    it('refuses TLS 1.1', test(function()
        local failure = fiber.promise()
        local port = serve(print, {on_handshake_error = function(err) failure:resolve(err) end})
        assert.equal(1, s_client(port, '-tls1_1 -cipher ALL:@SECLEVEL=0').code)
        helpers.assert_contains(results_of(failure), 'no TLS version that is new enough')
    end))

    it('serves curl a body that ends with the connection', test(function()
        local body = ('0123456789'):rep(200000)
        local port = serve(function(connection)
            connection:read('\r\n\r\n')
            connection:write('HTTP/1.0 200 OK\r\n\r\n' .. body)
        end, {alpn = 'http/1.1', ca_file = files.ca})
        local result = run(('curl -qsS --noproxy * --cacert ca.pem --cert client.pem '
            .. '--key client.key https://%s:%d/'):format(HOST, port))
        assert.same({0, '', true}, {result.code, result.stderr, result.stdout == body})
    end))

    describe('and nginx', function()
        local nginx

        setup(function() nginx = servers.nginx() end)
        teardown(function() nginx.stop() end)

        local function get(path, options)
            options.ca_file = nginx.certificate
            local stream = keep(tls.connect(HOST, nginx.ports[2], options))
            stream:write('GET ' .. path .. ' HTTP/1.0\r\n\r\n')
            stream:read('\r\n\r\n')
            return assert(stream:read({}))
        end

        it('agree on a download, a client certificate and a protocol', test(function()
            assert.is_true(get('/large', {}) == nginx.large)
            assert.equal('127.0.0.1 SUCCESS',
                get('/client', {cert = nginx.certificate, key = nginx.key}))
            assert.equal('h2', tls.info(keep(tls.connect(HOST, nginx.ports[2],
                {ca_file = nginx.certificate, alpn = {'http/1.1', 'h2'}}))).alpn)
        end))
    end)
end)
