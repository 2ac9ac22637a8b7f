-- fiber.http: what reaches the server and how often, and what is taken for a whole response.
local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local http = require('fiber.http')
local native = require('spec.support.native')
local new_certificates = require('spec.support.certificates')
local peers = require('spec.support.peers')
local process = require('spec.support.process')
local servers = require('spec.support.servers')

local OK = peers.response('200 OK', '', 'ok')

local function failure_of(response, err)
    assert.is_nil(response)
    return err
end

-- Answers /new, and redirects the rest.
local function redirecting(status, location, header_lines)
    return peers.answering(function(request)
        return request.line:find(' /new ') and OK or peers.response(status .. ' Moved',
            'Location: ' .. location .. '\r\n' .. (header_lines or ''), 'moved')
    end)
end

local function by_name(url)
    return (url:gsub('127.0.0.1', 'localhost'))
end

describe('fiber.http', function()
    local client

    before_each(function() client = http.new({proxy = '', timeout = 60}) end)
    after_each(function()
        client:close()
        peers.stop_all()
    end)

    describe('when a kept-alive connection ends before the reply', function()
        -- It takes the second request, and goes away.
        local function vanishing(is_abrupt)
            local count = 0
            return peers.serve(function(connection, peer)
                for request in peers.read_request, connection do
                    count = count + 1
                    peer.events:put(request)
                    if count == 2 then
                        return connection:setoption('linger', {on = is_abrupt, timeout = 0})
                    end
                    connection:send(OK)
                end
            end)
        end

        it('does not repeat one that is not idempotent, and says it may have arrived', function()
            for _, method in ipairs({'POST', 'PATCH', 'LOCK'}) do
                for _, is_abrupt in ipairs({false, true}) do
                    local peer = vanishing(is_abrupt)
                    assert(client:post(peer.url, 'first'))
                    local err = failure_of(client:request(method, peer.url, 'amount=10'))
                    assert.same({'HttpError', true, 2},
                        {err.type, err.may_have_arrived, peer.events:count()})
                    assert.equal('ok', client:post(peer.url, 'later').body)
                end
            end
        end)

        it('repeats one that is', function()
            for _, method in ipairs({'GET', 'PUT', 'DELETE'}) do
                local peer = vanishing(false)
                assert(client:get(peer.url))
                assert.equal('ok', client:request(method, peer.url, 'x').body)
                assert.equal(3, peer.events:count())
            end
        end)
    end)

    it('sends a POST on a new connection if the idle one has been closed', function()
        local peer = peers.serve(function(connection, self)
            peers.read_request(connection)
            connection:send(OK)
            connection:close()
            self.events:put('closed')
        end)
        for _ = 1, 3 do
            assert.equal('ok', assert(client:post(peer.url, 'x')).body)
            peer.events:get()
        end
    end)

    it('does not take bytes that came before a request for its reply', function()
        local certificates = new_certificates()
        finally(certificates.remove)
        local sent, options = fiber.channel(), {ca_file = certificates.ca}
        local long = peers.response('200 OK', '', ('x'):rep(20000))
        local function answer(connection)
            for head in function() return connection:read('\r\n\r\n') end do
                local path = head:match('^%u+ (%S+)')
                if not path then
                    return
                end
                connection:write(path == '/joined' and long .. OK
                    or peers.response('200 OK', '', path))
                if path == '/later' then
                    sent:get()
                    connection:write(OK)
                    sent:put(true)
                end
            end
        end
        local servers_by_scheme = {
            http = fiber.socket.tcp_server('127.0.0.1', 0, answer),
            https = fiber.tls.server('127.0.0.1', 0, answer, certificates.of('server')),
            unix = fiber.socket.tcp_server('unix/', certificates.path('socket'), answer),
        }
        for scheme, server in pairs(servers_by_scheme) do
            options.unix_socket = scheme == 'unix' and certificates.path('socket') or nil
            local base = options.unix_socket and 'localhost'
                or scheme .. '://127.0.0.1:' .. server:name().port
            for _, method in ipairs({'GET', 'POST'}) do
                assert(client:get(base .. '/later', options))
                sent:put(true)
                sent:get()
                assert.equal('/a', assert(client:request(method, base .. '/a', nil, options)).body)
                assert(client:get(base .. '/joined', options))
                assert.equal('/b', assert(client:request(method, base .. '/b', nil, options)).body)
            end
            server:close()
        end
    end)

    it('takes a Content-Length only if it is one number', function()
        local function fetch(lengths)
            return client:get(peers.answering('HTTP/1.1 200 OK\r\nContent-Length: ' .. lengths
                .. '\r\n\r\n0123456789').url)
        end
        for _, lengths in ipairs({'10\r\nContent-Length: 3', '3, 10', '3x', '3 10'}) do
            assert.equal(8, failure_of(fetch(lengths)).code)
        end
        for _, lengths in ipairs({'10\r\ncontent-length: 10 ', '10, 10'}) do
            assert.equal('0123456789', assert(fetch(lengths)).body)
        end
    end)

    it('returns a 417, and does not ask again', function()
        local peer = peers.serve(function(connection, self)
            self.events:put(connection:receive())
            connection:send(peers.response('417 No', 'Connection: close\r\n', ''))
            connection:receive('*a')
        end)
        local keeping = peers.serve(function(connection, self)
            for line in function() return connection:receive() end do
                if line == '' then
                    self.events:put(line)
                    connection:send(peers.response('417 No', '', ''))
                end
            end
        end)
        for _, server in ipairs({peer, keeping}) do
            for count, method in ipairs({'POST', 'PUT'}) do
                local response = assert(client:request(method, server.url, 'x',
                    {headers = {expect = '100-continue'}}))
                assert.same({417, count}, {response.status, server.events:count()})
            end
        end
    end)

    it('gives the headers that follow a switch to HTTP/2, and those of any other switch', function()
        local function frame(kind, flags, stream, payload)
            return string.char(0, 0, #payload, kind, flags, 0, 0, 0, stream) .. payload
        end
        local switch = 'HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n'
        local peer = peers.serve(function(connection)
            peers.read_request(connection)
            connection:send(switch:format('h2c'))
            connection:receive(#'PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n')
            -- SETTINGS; HEADERS, with the status 200 and `x-a: b`; and the last DATA.
            connection:send(frame(4, 0, 0, '') .. frame(1, 4, 1, '\136\0\3x-a\1b')
                .. frame(0, 1, 1, 'hi'))
            connection:receive('*a')
        end)
        local response = assert(client:get(peer.url, {http_version = '2'}))
        assert.same({200, {2, 0}, {['x-a'] = 'b'}, 'hi'},
            {response.status, response.proto, response.headers, response.body, response.trailers})
        assert.equal(101, client:get(peers.stalling(switch:format('other')).url,
            {chunked = true}).status)
    end)

    it('says of every failure whether the request may have arrived', function()
        local gone = peers.stalling('').url
        peers.stop_all()
        local closed = http.new()
        closed:close()
        assert.is_false(failure_of(client:post(gone, 'x')).may_have_arrived)
        assert.is_false(failure_of(client:post('http://', 'x')).may_have_arrived)
        assert.is_false(failure_of(client:post(gone, 'x', {timeout = 0})).may_have_arrived)
        assert.is_false(failure_of(closed:post(gone, 'x')).may_have_arrived)
        for _, peer in ipairs({peers.resetting(''), peers.dripping(OK:sub(1, -2)),
            redirecting(303, 'http://127.0.0.1:0/'), redirecting(307, '/')}) do
            assert.is_true(failure_of(client:post(peer.url, 'x')).may_have_arrived)
        end
        local silent = peers.stalling('')
        local stream = assert(client:post(silent.url, 'x', {chunked = true}))
        local err = failure_of(stream:finish(0.001))
        assert.same({'TimedOut', true}, {err.type, err.may_have_arrived})
    end)

    it('says so too of a cancellation, and of a reply that cannot be decoded #debian', function()
        local peer = peers.stalling('')
        local request = fiber.async(client.post, client, peer.url, 'x')
        peer.events:get()
        request:cancel()
        assert.is_true(select(2, request:await()).may_have_arrived)
        for _, chunked in ipairs({false, true}) do
            local response = client:post(peers.answering(OK).url, {}, {chunked = chunked})
            assert.is_true(helpers.error_of(response.decode, response).may_have_arrived)
        end
    end)

    it('has a saga compensate a request whose reply was lost, but not one never sent', function()
        local function compensated(url)
            return select(2, fiber.saga.run({{
                name = 'pay', compensate = function() end,
                action = function() return client:post(url, 'x') end,
            }})).compensated
        end
        assert.same({'pay'}, compensated(peers.resetting('').url))
        assert.same({}, compensated('http://127.0.0.1:0/'))
    end)

    it('is not hurried by a stray wakeup', function()
        local gate = fiber.channel()
        local peer = peers.answering(function() return gate:get() end)
        local f = helpers.spawn(client.get, client, peer.url)
        peer.events:get()
        for _ = 1, 3 do
            f:wakeup()
            fiber.yield()
        end
        gate:put(OK)
        assert.equal('ok', select(2, f:join()).body)
    end)

    it('sends nothing from a finalizer, and may be closed by one at any allocation', function()
        local on_collect, peer = require('fiber.base.vm').on_collect, peers.answering(OK)
        local outcome
        on_collect(function() outcome = {pcall(client.get, client, peer.url .. '/never')} end)
        collectgarbage()
        assert.is_false(outcome[1])
        local pause = helpers.set_collector_pause(0)
        finally(function() helpers.set_collector_pause(pause) end)
        for _ = 1, 30 do
            local doomed = http.new({proxy = ''})
            on_collect(function() doomed:close() end)
            local response, err = doomed:get(peer.url)
            assert(response and response.body == 'ok' or err:match('client is closed'))
            doomed:close()
        end
        assert(client:get(peer.url))
        assert.equal('GET / HTTP/1.1', peer.events:get().line)
    end)

    it('keeps trailers apart from the headers', function()
        local response = assert(client:get(peers.answering('HTTP/1.1 200 OK\r\nX-Role: guest\r\n'
            .. 'Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\nX-Role: admin\r\n'
            .. 'Set-Cookie: late=1\r\n\r\n').url))
        assert.same({['x-role'] = 'guest', ['transfer-encoding'] = 'chunked'}, response.headers)
        assert.same({['x-role'] = 'admin', ['set-cookie'] = 'late=1'}, response.trailers)
        assert.is_nil(response.cookies)
        assert.is_nil(client:get(peers.answering(OK).url).trailers)
    end)

    describe('on a redirect', function()
        it('keeps conditions and what else describes the request, for any origin', function()
            local kept = {['if-match'] = '"1"', ['if-range'] = '"1"', range = 'bytes=5-',
                ['content-language'] = 'en', ['idempotency-key'] = 'k', prefer = 'wait=1'}
            local given = {accept = false, authorization = 'a', ['x-token'] = 'b'}
            for name, value in pairs(kept) do
                given[name] = value
            end
            local store = peers.answering(OK)
            assert(client:put(redirecting(307, store.url).url, 'new', {headers = given}))
            local seen = store.events:get().headers
            seen.host, seen['content-length'], seen['content-type'] = nil, nil, nil
            assert.same(kept, seen)
        end)

        it("keeps a URL's credentials within its origin", function()
            local peer
            peer = peers.answering(function(request)
                return request.line:find(' /new ') and OK
                    or peers.response('302 Found', 'Location: ' .. peer.url .. '/new\r\n', '')
            end)
            assert(client:get((peer.url:gsub('//', '//a:b@'))))
            assert.same({'Basic YTpi', 'Basic YTpi'}, {peer.events:get().headers.authorization,
                peer.events:get().headers.authorization})
        end)

        it("leaves the caller's cookie where one of that name that was set does not go", function()
            for _, attribute in ipairs({'Path=/admin', 'Path=/ne', 'Domain=a.test', 'Secure'}) do
                local peer = redirecting(302, '/new', 'Set-Cookie: id=new; ' .. attribute .. '\r\n')
                assert(client:get(peer.url, {headers = {cookie = 'id=own'}}))
                peer.events:get()
                helpers.assert_contains(peer.events:get().headers.cookie, 'id=own')
            end
        end)

        it('takes the cookies set on the way to their host, and to the caller', function()
            local set = 'Set-Cookie: id=new\r\nSet-Cookie: deep=1; Path=/deep\r\n'
            local peer = redirecting(302, '/new', set)
            local response = assert(client:get(peer.url, {headers = {cookie = 'id=old; own=1'}}))
            assert.same({'id=old; own=1', 'id=new; own=1', 'new'},
                {peer.events:get().headers.cookie,
                peer.events:get().headers.cookie, response.cookies.id[1]})

            local other = peers.answering(OK)
            assert(client:get(redirecting(302, by_name(other.url), set).url))
            assert(client:get(other.url))
            assert.same({}, {other.events:get().headers.cookie, other.events:get().headers.cookie})
        end)
    end)

    it('keeps cookies in a client that asks for it, until they expire', function()
        local peer = peers.answering(function(request)
            return peers.response('200 OK', request.headers.set
                and 'Set-Cookie: ' .. request.headers.set .. '\r\n' or '',
                    request.headers.cookie or '')
        end)
        local browser, other =
            http.new({proxy = '', cookies = true}), http.new({proxy = '', cookies = true})
        assert(browser:get(peer.url, {headers = {set = 'id=7'}}))
        assert.equal('id=7', browser:get(peer.url).body)
        assert.equal('id=7; own=1', browser:get(peer.url, {headers = {cookie = 'own=1'}}).body)
        assert.same({'', ''}, {browser:get(by_name(peer.url)).body, other:get(peer.url).body})
        assert(browser:get(peer.url, {headers = {set = 'id=; Max-Age=0'}}))
        assert.equal('', browser:get(peer.url).body)
        browser:close()
        other:close()
    end)

    it('lets nothing of one request reach the next', function()
        local peer = peers.answering(peers.response('200 OK', 'Set-Cookie: id=7\r\n', ''))
        for _, options in ipairs({
            {headers = {host = 'other.test'}}, {headers = {a = 1}, accept_encoding = 'gzip'},
        }) do
            local browser = http.new({proxy = '', cookies = true})
            assert(browser:post((by_name(peer.url):gsub('//', '//a:b@')), 'text', options))
            assert(browser:get(peer.url))
            peer.events:get()
            assert.same({
                line = 'GET / HTTP/1.1', body = '',
                headers = {host = '127.0.0.1:' .. peer.port, accept = '*/*'},
            }, peer.events:get())
            browser:close()
        end
    end)

    it('survives a folded first header after another response', function()
        assert(client:get(peers.answering(OK).url))
        local response, err =
            client:get(peers.answering(peers.response('200 OK', ' a\r\n', '')).url)
        assert.is_true(response and response.status == 200 or err.type == 'HttpError')
    end)

    describe('with a compressed body', function()
        local lines = {}
        for number = 1, 30000 do
            lines[number] = number
        end
        local text = table.concat(lines, '\n')

        local function through(command, input)
            local result = process.shell(command, input)
            assert(result.status == 0, result.stderr)
            return result.stdout
        end

        local function fetch(coding, body, options)
            options = options or {}
            options.accept_encoding = ''
            return client:get(peers.answering(
                peers.response('200 OK', 'Content-Encoding: ' .. coding .. '\r\n', body)).url,
                    options)
        end

        local gzipped = through('gzip', text)
        -- 'hello, hello, hello' in the other codings.
        local SAMPLES = {
            deflate = '\120\156\203\72\205\201\201\215\81\200\64\162\0\68\40\6\213',
            br = '\11\9\128hello, hello, hello\3',
            zstd = '\40\181\47\253\0\88\153\0\0hello, hello, hello',
        }

        it('decodes each coding, several layers and several members', function()
            assert.is_true(fetch('GZip', gzipped).body == text)
            assert.is_true(fetch('deflate', gzipped:sub(11, -9)).body == text)
            assert.is_true(fetch('gzip', gzipped .. gzipped).body == text .. text)
            assert.is_true(fetch('gzip, identity, gzip', through('gzip', gzipped)).body == text)
            assert.equal('', fetch('gzip', '').body)
            for coding, body in pairs(SAMPLES) do
                if require('fiber.curl').codings:find(coding) then
                    assert.equal('hello, hello, hello', assert(fetch(coding, body)).body)
                    assert.equal(18, failure_of(fetch(coding, body:sub(1, -2))).code)
                end
            end
        end)

        it('fails wherever it is cut, and if it is corrupt or of an unknown coding', function()
            for _, last in ipairs({1, 5, 11, 20000, -9, -5, -2}) do
                helpers.assert_contains(failure_of(fetch('gzip', gzipped:sub(1, last))),
                    'cut short')
            end
            assert.equal(18, failure_of(fetch('gzip, gzip', through('gzip', gzipped:sub(1,
                -2)))).code)
            assert.equal(61, failure_of(fetch('gzip', gzipped:sub(1, -6) .. 'wrong')).code)
            assert.equal(61, failure_of(fetch('rot13', 'text')).code)
        end)

        it('counts padding against max_body_size, and lets the fibers run meanwhile', function()
            local padding = through('head -c 1000000 /dev/zero | gzip'):rep(30)
            local body = through('gzip', through('gzip', through('gzip', 'hello')) .. padding)
            helpers.assert_contains(
                failure_of(fetch('gzip, gzip, gzip', body, {max_body_size = 1e5})), 'max_body_size')
            local stream, turns = assert(fetch('gzip, gzip, gzip', body, {chunked = true})), 0
            local reading = fiber.async(stream.read, stream, 100)
            while not reading:is_done() do
                turns = turns + 1
                fiber.yield()
            end
            assert.same({true, 'hello'}, {reading:await()})
            assert.is_true(turns > 20)
            assert.equal(30000000, #assert(fetch('gzip, gzip', through('gzip', padding))).body)
        end)

        it('streams it, and fails after the last good byte', function()
            local zeros = through('head -c 8000000 /dev/zero | gzip')
            local stream, total = assert(fetch('gzip', zeros:sub(1, -2), {chunked = true})), 0
            repeat
                local piece, err = stream:read()
                assert(piece and #piece > 0 and #piece < 300000 or err.code == 18)
                total = total + #(piece or '')
            until not piece
            assert.equal(8000000, total)
        end)
    end)
end)

describe('fiber.http over TLS', function()
    local nginx

    setup(function() nginx = servers.nginx() end)
    teardown(function() nginx.stop() end)
    after_each(peers.stop_all)

    it('shows its client certificate to the first origin only', function()
        local client = http.new({proxy = '', ca_file = nginx.certificate,
            ssl_cert = nginx.certificate, ssl_key = nginx.key})
        local function verdict(url) return assert(client:get(url)).body:match('%u+') end
        assert.equal('SUCCESS', verdict(nginx.https .. '/to-client'))
        assert.equal('NONE', verdict(redirecting(302, nginx.https .. '/client').url))
        client:close()
    end)

    it('trusts no default authority beside those that are named', function()
        for option, default in pairs({ca_path = 'CAfile: /', ca_file = 'CApath: /[^d]'}) do
            local value = option == 'ca_path' and nginx.directory or nginx.certificate
            local log = process.run(('fiber.http.get(%q, {proxy = "", verbose = true, %s = %q})')
                :format(nginx.https, option, value)).stderr
            helpers.assert_contains(log, value)
            assert.is_nil(log:match(default))
        end
    end)

    it('sends again what a server that renews its connections has refused unread', function()
        local client = http.new({proxy = '', ca_file = nginx.certificate})
        fiber.scope(function(scope)
            for _ = 1, 10 do
                scope:spawn(function()
                    for _ = 1, 3 do
                        assert.equal(200, assert(client:request('LOCK', nginx.brief)).status)
                    end
                end)
            end
        end)
        client:close()
    end)
end)

describe("fiber.http, when a host's first addresses are silent #native", function()
    it('reaches the next, sends once, and leaves nothing open', function()
        assert.equal('ok\t1\nok\t2\n7\tfalse\n', process.output([[
            local peers, socket = require('spec.support.peers'), require('socket')
            local peer = peers.answering(peers.response('200 OK', 'Connection: close\r\n', 'ok'))
            -- A listener whose queue is full answers nothing.
            local silent = assert(socket.bind('127.0.0.2', peer.port, 0))
            local filler = assert(socket.connect('127.0.0.2', peer.port))
            local url, before = 'http://second.test:' .. peer.port, peers.count_descriptors()
            local clients = {}
            for limit = 0, 1 do
                clients[limit] =
                    fiber.http.new({proxy = '', timeout = 30, max_total_connections = limit})
                print(assert(clients[limit]:post(url, 'x')).body, peer.events:count())
            end
            for _, client in pairs(clients) do client:close() end
            while peers.count_descriptors() > before do fiber.sleep(0.001) end
            peers.stop_all()
            silent:close()
            filler:close()
            local _, err = fiber.http.get(url, {proxy = ''})
            print(err.code, err.may_have_arrived)
        ]], {prefix = native.preload('silent_first')}))
    end)

    it('fails once they have all refused, however late', function()
        assert.equal('7\n', process.output([[
            local socket = require('socket')
            local first = assert(socket.bind('127.0.0.1', 0, 0))
            local _, port = first:getsockname()
            local held = {first, assert(socket.bind('127.0.0.2', port, 0)),
                assert(socket.connect('127.0.0.1', port)), (socket.connect('127.0.0.2', port))}
            local call = fiber.async(fiber.http.get, 'http://second.test:' .. port, {proxy = ''})
            -- Until the second address is dialled too. The next SYN to each is then refused.
            local dialled = ('0100007F:%04X 02'):format(port)
            while not require('spec.support.process').read_file('/proc/net/tcp'):find(dialled) do
                fiber.sleep(0.01)
            end
            for _, each in ipairs(held) do each:close() end
            print(select(3, call:await()).code)
        ]], {prefix = native.preload('silent_first')}))
    end)
end)
