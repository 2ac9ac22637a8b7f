-- fiber.http against nginx, and what it sends and makes of a response.
local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local http = require('fiber.http')
local new_certificates = require('spec.support.certificates')
local peers = require('spec.support.peers')
local process = require('spec.support.process')
local servers = require('spec.support.servers')
local vm = require('fiber.base.vm')

local assert_contains, assert_raises = helpers.assert_contains, helpers.assert_raises

local OK = peers.response('200 OK', '', 'ok')

local function assert_fails(part, response, err)
    assert.is_nil(response)
    assert_contains(err, part)
    return err
end

describe('fiber.http', function()
    local nginx, client

    setup(function() nginx = servers.nginx() end)
    teardown(function() nginx.stop() end)
    before_each(function() client = http.new({proxy = '', timeout = 60}) end)
    after_each(function()
        client:close()
        peers.stop_all()
    end)

    -- What a peer receives.
    local function sent_by(method, path, body, options)
        local peer = peers.answering(OK)
        assert(client:request(method, peer.url .. path, body, options))
        return peer.events:get()
    end

    it('queues requests past max_total_connections', function()
        local connections, both_open = 0, fiber.promise()
        local peer = peers.serve(function(connection)
            connections = connections + 1
            if connections == 2 then
                both_open:resolve()
            end
            both_open:await()
            while peers.read_request(connection) do
                connection:send(OK)
            end
        end)
        client = http.new({proxy = '', max_total_connections = 2})
        local tasks = {}
        for index = 1, 20 do
            tasks[index] = function() return assert(client:get(peer.url)).body end
        end
        assert.same({('ok'):rep(20), 2}, {table.concat((fiber.gather(tasks))), connections})
    end)

    describe('with nginx', function()
        it('gives the status, lower-case headers and the body', function()
            local response = assert(http.get(nginx.http .. '/hello', {proxy = ''}))
            assert.same({200, 'OK', 'hello', {1, 1}, nginx.http .. '/hello'},
                {response.status, response.reason, response.body, response.proto, response.url})
            assert.equal('value', response.headers['x-mixed-case'])
            assert.equal(404, client:get(nginx.http .. '/absent').status)
        end)

        it('has a call for each method, in the module and on a client', function()
            local url, direct = nginx.http .. '/echo', {proxy = ''}
            for _, name in ipairs({'get', 'delete', 'options'}) do
                assert.equal(name:upper() .. ' /echo', http[name](url, direct).body)
                assert.equal(name:upper() .. ' /echo', client[name](client, url).body)
            end
            for _, name in ipairs({'post', 'put', 'patch'}) do
                assert.equal(name:upper() .. ' /echo', http[name](url, 'x', direct).body)
                assert.equal(name:upper() .. ' /echo', client[name](client, url, 'x').body)
            end
            assert.equal('PURGE /echo', http.request('purge', url, nil, direct).body)
            assert.equal(405, client:trace(url).status)
        end)

        it('does not wait for the body of a HEAD, nor limit it', function()
            local response = assert(client:head(nginx.http .. '/large', {max_body_size = 1}))
            assert.equal('', response.body)
            assert.equal(tostring(#nginx.large), response.headers['content-length'])
        end)

        it('carries large binary bodies both ways', function()
            for name, base in pairs({plain = nginx.http, secure = nginx.https}) do
                local url, options = base .. '/files/' .. name, {ca_file = nginx.certificate}
                assert.equal(201, client:put(url, nginx.large, options).status)
                assert.is_true(client:get(url, options).body == nginx.large)
            end
        end)

        it('keeps connections alive, apart for each client', function()
            local url = nginx.http .. '/connection'
            local first, other = client:get(url).body, http.new({proxy = ''})
            assert.equal(first, client:get(url).body)
            assert.not_equal(first, other:get(url).body)
            other:close()
        end)

        it('gives each of many fibers its own response', function()
            local options = {ca_file = nginx.certificate}
            fiber.scope(function(scope)
                for index = 1, 100 do
                    scope:spawn(function()
                        local base = index % 2 == 0 and nginx.http or nginx.https
                        for round = 1, 3 do
                            local path = ('/echo/%d/%d'):format(index, round)
                            local response = assert(client:get(base .. path, options))
                            assert.equal('GET ' .. path, response.body)
                        end
                    end)
                end
            end)
        end)

        it('takes a URL without a scheme, a Unix socket and a source address', function()
            assert.equal('hello', client:get(nginx.http:sub(8) .. '/hello').body)
            assert.equal('unix: ',
                client:get('http://localhost/client', {unix_socket = nginx.unix_socket}).body)
            assert.equal('127.0.0.2 ',
                client:get(nginx.http .. '/client', {interface = '127.0.0.2'}).body)
        end)

        it('speaks HTTP/2 with prior knowledge, more than once', function()
            for _ = 1, 3 do
                assert.same({2, 0}, assert(client:get(nginx.h2c .. '/hello',
                    {http_version = '2-prior-knowledge'})).proto)
            end
        end)

        it('decompresses on request, and limits the result', function()
            local url = nginx.http .. '/zipped'
            local response = assert(client:get(url, {accept_encoding = 'gzip'}))
            assert.equal('gzip', response.headers['content-encoding'])
            assert.is_true(response.body == nginx.large)
            assert_fails('max_body_size',
                client:get(url, {accept_encoding = 'gzip', max_body_size = #nginx.large - 1}))
        end)

        it('allows a body of exactly max_body_size', function()
            local url = nginx.http .. '/hello'
            assert.equal('hello', client:get(url, {max_body_size = 5}).body)
            assert.equal('hello', client:get(url, {max_body_size = math.huge}).body)
            assert_fails('max_body_size, 4 bytes', client:get(url, {max_body_size = 4}))
            assert_fails('max_body_size, 0 bytes', client:get(url, {max_body_size = 0}))
        end)
    end)

    describe('over TLS', function()
        it('refuses an unknown authority, even with a connection to reuse', function()
            local url = nginx.https .. '/hello'
            assert.equal('hello', client:get(url, {ca_file = nginx.certificate}).body)
            assert.equal('hello', client:get(url, {verify_peer = false}).body)
            local err = assert_fails('certificate', client:get(url))
            assert.same({'HttpError', 60}, {err.type, err.code})
        end)

        it('checks the name', function()
            local url = nginx.https:gsub('127.0.0.1', 'localhost') .. '/hello'
            assert_fails('localhost', client:get(url, {ca_file = nginx.certificate}))
            assert(client:get(url, {ca_file = nginx.certificate, verify_host = false}))
            assert(client:get(url, {verify_peer = false}))
        end)

        it('takes a directory of authorities, and names a missing file', function()
            process.shell(('cd %s && ln -s cert.pem "$(openssl x509 -hash -noout -in cert.pem).0"')
                :format(process.quote(nginx.directory)))
            assert(client:get(nginx.https .. '/hello', {ca_path = nginx.directory}))
            assert_fails('absent.pem', client:get(nginx.https, {ca_file = 'absent.pem'}))
        end)

        it('refuses a certificate that has only a common name', function()
            local certificates = new_certificates()
            finally(certificates.remove)
            certificates.shell('openssl req -x509 -key server.key -CA ca.pem -CAkey ca.key '
                .. '-subj /CN=localhost -out server.pem')
            local server = assert(fiber.tls.server('127.0.0.1', 0, function(connection)
                connection:read('\r\n\r\n')
                connection:write(OK)
            end, certificates.of('server')))
            local url = 'https://localhost:' .. server:name().port
            for _ = 1, 2 do
                local err =
                    assert_fails('common name', client:get(url, {ca_file = certificates.ca}))
                assert.same({60, false}, {err.code, err.may_have_arrived})
                assert(client:get(url, {ca_file = certificates.ca, verify_host = false}))
            end
            server:close()
        end)

        it('presents a client certificate', function()
            assert.equal('127.0.0.1 SUCCESS', client:get(nginx.https .. '/client', {
                ca_file = nginx.certificate, ssl_cert = nginx.certificate, ssl_key = nginx.key,
            }).body)
        end)

        it('speaks HTTP/2 unless told not to', function()
            local url = nginx.https .. '/hello'
            local old = client:get(url, {ca_file = nginx.certificate, http_version = '1.1'})
            local new = client:get(url, {verify_peer = false})
            assert.same({{1, 1}, {2, 0}, 'value'},
                {old.proto, new.proto, new.headers['x-mixed-case']})
        end)
    end)

    describe('sends', function()
        it('headers that are empty, repeated, numeric or removed', function()
            local headers = sent_by('GET', '/', nil, {headers = {
                Empty = '', Twice = {'a', 'b'}, None = {}, Number = 14 / 2, Accept = false,
            }}).headers
            headers.host = nil
            assert.same({empty = '', twice = 'a|b', number = '7'}, headers)
        end)

        it("the client's headers under the request's, in any letter case", function()
            client = http.new({proxy = '', headers = {['X-A'] = 'client', ['X-B'] = 'client'}})
            local headers = sent_by('GET', '/', nil, {headers = {['x-a'] = 'request'}}).headers
            assert.same({'request', 'client'}, {headers['x-a'], headers['x-b']})
            assert.equal('client', sent_by('GET', '/').headers['x-a'])
        end)

        it('a length with an empty POST, and no Expect with a large one', function()
            assert.equal('0', sent_by('POST', '/').headers['content-length'])
            assert.is_nil(sent_by('GET', '/').headers['content-length'])
            local request = sent_by('POST', '/', ('x'):rep(2000000))
            assert.same({2000000}, {#request.body, request.headers.expect})
        end)

        it('params as a query or a form', function()
            local options = {params = {q = 'a b&c=\r\n', n = {2, 1.0}, none = {}, yes = true}}
            local encoded = 'n=2&n=1&q=a%20b%26c%3D%0D%0A&yes=true'
            assert.equal('GET /?x=1&' .. encoded .. ' HTTP/1.1',
                sent_by('GET', '/?x=1#part', nil, options).line)
            assert.equal(encoded, sent_by('POST', '/', nil, options).body)
        end)

        it('all the digits of a whole number', function()
            local sent = sent_by('GET', '/', nil,
                {params = {id = 1234567890123456, x = 0.5}, headers = {id = 2 ^ 53}})
            assert.same({'GET /?id=1234567890123456&x=0.5 HTTP/1.1', '9007199254740992'},
                {sent.line, sent.headers.id})
        end)

        it('all the digits of a float, and of a 64-bit integer', function()
            local long = vm.parse_int64('9007199254740993') or tonumber('9007199254740993')
            local sent = sent_by('GET', '/', nil,
                {params = {[long] = {1700000000.123456, long}}, headers = {a = {0.1 + 0.2, long}}})
            assert.same({
                'GET /?9007199254740993=1700000000.123456&9007199254740993=9007199254740993',
                '0.30000000000000004|9007199254740993',
            }, {sent.line:match('%S+ %S+'), sent.headers.a})
        end)

        it('a path as it is, in which `escape` makes any text one segment', function()
            local path = '/users/../a/./' .. http.escape('..') .. '/' .. http.escape('a/b?c #%\255')
                .. '/' .. http.escape(84 / 2)
            assert.equal('GET /users/../a/./%2E%2E/a%2Fb%3Fc%20%23%25%FF/42 HTTP/1.1',
                sent_by('GET', path).line)
            assert_raises('text must be a string', http.escape)
        end)

        it("the client's params under the request's", function()
            client = http.new({proxy = '', params = {key = 'k', page = 1, gone = 1}})
            assert.equal('GET /?key=k&page=2 HTTP/1.1',
                sent_by('GET', '/', nil, {params = {page = 2, gone = {}}}).line)
        end)

        it('through a proxy', function()
            local proxy = peers.answering(OK)
            local options = {proxy = '127.0.0.1', proxy_port = proxy.port, no_proxy = '',
                proxy_user_pwd = 'bob:p%41ss'}
            assert.equal('ok', client:get(nginx.http .. '/hello', options).body)
            local request = proxy.events:get()
            assert.equal('GET ' .. nginx.http .. '/hello HTTP/1.1', request.line)
            assert.equal('Basic Ym9iOnAlNDFzcw==', request.headers['proxy-authorization'])
            options.no_proxy = '127.0.0.1'
            assert.equal('hello', client:get(nginx.http .. '/hello', options).body)
        end)
    end)

    it('joins, trims and unfolds headers, and drops those of an interim response', function()
        local peer = peers.answering('HTTP/1.1 103 Early Hints\r\nLink: early\r\n\r\n'
            .. peers.response('201 Made It', 'A: 1\r\na:2 \r\nETag: x\r\nETag: y\r\nEmpty:\r\n'
                .. 'Folded: one\r\n\ttwo\r\nSet-Cookie: id=a=b; Path=/; Secure\r\n', ''))
        local response = assert(client:get(peer.url))
        assert.same({201, 'Made It'}, {response.status, response.reason})
        assert.same({
            a = '1,2', etag = 'x', empty = '', folded = 'one two', ['content-length'] = '0',
            ['set-cookie'] = 'id=a=b; Path=/; Secure',
        }, response.headers)
        assert.same({id = {'a=b', {'Path=/', 'Secure'}}}, response.cookies)
    end)

    it('takes a status line without words, and bare line feeds', function()
        local response, err = client:get(peers.dripping('HTTP/1.1 200\n\nok').url)
        assert.same({200, '', 'ok'}, {assert(response, err).status, response.reason, response.body})
    end)

    describe('on a redirect', function()
        local function redirecting(status, location)
            return peers.answering(function(request)
                return request.line:find(' /new ') and OK
                    or peers.response(status .. ' Moved', 'Location: ' .. location .. '\r\n', '')
            end)
        end

        it('follows, unless told not to, and only so far', function()
            local response = assert(client:get(nginx.http .. '/moved', {max_redirects = 1}))
            assert.same({'hello', nginx.http .. '/hello'},
                {response.body, response.url, response.headers.location})
            assert.equal(302, client:get(nginx.http .. '/moved', {follow_location = false}).status)
            assert_fails('max_redirects, 20', client:get(nginx.http .. '/loop'))
        end)

        it('encodes the spaces and UTF-8 of a location', function()
            local peer = redirecting(302, nginx.http .. '/echo/my file?q=\195\169')
            assert.equal('GET /echo/my%20file?q=%C3%A9', assert(client:get(peer.url)).body)
        end)

        it('fails at a location that is no URL', function()
            local err = assert_fails('Location', client:get(redirecting(302, 'http://[').url))
            assert.same({3, true}, {err.code, err.may_have_arrived})
        end)

        it('resolves the dots of a location', function()
            for _, location in ipairs({'a/../../new', '/a/./../new'}) do
                assert.equal('ok', client:get(redirecting(302, location).url .. '/b/c').body)
            end
        end)

        it('keeps or changes the method as browsers do', function()
            for _, case in ipairs({
                {301, 'POST', 'GET'}, {302, 'POST', 'GET'}, {303, 'POST', 'GET'},
                {307, 'POST', 'POST'}, {308, 'POST', 'POST'}, {302, 'PUT', 'PUT'},
                {303, 'DELETE', 'GET'},
            }) do
                local peer = redirecting(case[1], '/new')
                assert(client:request(case[2], peer.url, 'data',
                    {headers = {['Content-Length'] = 4}}))
                peer.events:get()
                local second = peer.events:get()
                assert.same({case[3], case[3] == 'GET' and '' or 'data'},
                    {second.line:match('%u+'), second.body})
            end
        end)

        it('takes secrets to the same origin only', function()
            local headers = {authorization = 'a', cookie = 'b', ['x-api-key'] = 'c', accept = 'd'}
            local same = redirecting(302, '/new')
            assert(client:get(same.url, {headers = headers}))
            assert.same(same.events:get().headers, same.events:get().headers)
            local first = redirecting(302, same.url .. '/new')
            assert(client:get(first.url:gsub('//', '//user:secret@'), {headers = headers}))
            assert.same({accept = 'd', host = '127.0.0.1:' .. same.port}, same.events:get().headers)
        end)

        it('stays with http and https', function()
            local other = peers.stalling('')
            for _, url in ipairs({
                'file://' .. nginx.directory .. '/large', (other.url:gsub('http', 'ftp')),
                (other.url:gsub('http', 'gopher')),
            }) do
                assert.equal(1, assert_fails('Protocol', client:get(url)).code)
                assert_fails('Protocol', client:get(redirecting(302, url).url))
            end
            assert.is_true(other.events:is_empty())
        end)
    end)

    describe('refuses', function()
        it('CR, LF and NUL wherever they could split a request', function()
            local peer = peers.answering(OK)
            for _, bad in ipairs({'a\rb', 'a\nb', 'a\0b', 'a\r\n'}) do
                for _, call in ipairs({
                    {bad, peer.url, {}},
                    {'GET', peer.url .. '/' .. bad, {}},
                    {'GET', peer.url, {headers = {[bad] = 'x'}}},
                    {'GET', peer.url, {headers = {x = bad}}},
                    {'GET', peer.url, {headers = {x = {'fine', bad}}}},
                    {'GET', peer.url, {accept_encoding = bad}},
                }) do
                    assert_raises('CR, LF or NUL', client.request, client,
                        call[1], call[2], nil, call[3])
                end
            end
            assert.is_true(peer.events:is_empty())
        end)

        it('misuse, and names it', function()
            local url = nginx.http
            for part, options in pairs({
                ["unknown option 'timout'"] = {timout = 1},
                ["unknown option 'max_connections'"] = {max_connections = 1},
                ['timeout must be'] = {timeout = 0 / 0},
                ['options must be a table'] = 5,
                ['verify_peer must be a boolean'] = {verify_peer = 'no'},
                ['a header name must be a string'] = {headers = {'Accept: x'}},
                ['a header name must be one word'] = {headers = {['a: b'] = 'x'}},
                ['header a must be a string, got table'] = {headers = {a = {b = 1}}},
                ['Content-Length must be'] = {headers = {['content-length'] = 3}},
                ['max_body_size must be'] = {max_body_size = -1},
                ['value in params'] = {params = {a = print}},
                ['header a must be a list, but has a nil at position 2'] =
                    {headers = {a = {1, nil, 3}}},
                ['has a nil at position 1'] = {params = {a = {nil, 2}}},
                ['without a colon'] = {ca_path = '/etc/a:b'},
                ['ssl_key needs ssl_cert'] = {ssl_key = 'key.pem'},
                ['http_version must be'] = {http_version = '3'},
            }) do
                local err = assert_raises(part, client.get, client, url, options)
                assert.equal('IllegalParams', err.type)
            end
            assert_raises('nothing may follow the options', client.get, client, url, nil, {})
            assert_raises('method must be one word', client.request, client, 'GET / HTTP/1.1', url)
            assert_raises('http.get: url must be a string', http.get)
            assert_raises('body must be a string or a table', client.post, client, url, 5)
            assert_raises('HEAD request cannot', client.request, client, 'HEAD', url, 'x')
            assert_raises("with ':'", client.get, url)
            assert_raises("with ':'", client.close)
            assert_raises('max_connections must be', http.new, {max_connections = 0})
        end)

        it('a body whose end the server could not find', function()
            for _, options in ipairs({
                {headers = {['Content-Length'] = false}},
                {headers = {['Transfer-Encoding'] = 'gzip'}},
                {headers = {['Transfer-Encoding'] = 'chunked', ['Content-Length'] = 4}},
                {headers = {['Transfer-Encoding'] = false}, chunked = true},
                {headers = {['Transfer-Encoding'] = ''}, chunked = true},
            }) do
                assert_raises('Transfer-Encoding', client.post, client, nginx.http, 'text', options)
            end
            local chunked = {headers = {['Transfer-Encoding'] = 'Chunked'}}
            assert_raises('needs a body', client.get, client, nginx.http, chunked)
            assert.equal(201, client:put(nginx.http .. '/files/chunks', 'text', chunked).status)
        end)

        it('a malformed URL with an error value', function()
            for _, url in ipairs({'', 'http://', nginx.http .. '/a b', '127.0.0.1:99999'}) do
                local response, err = client:get(url)
                assert.same({nil, 'HttpError', 3}, {response, err.type, err.code})
            end
        end)
    end)
end)
