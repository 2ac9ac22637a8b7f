local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local httpd = require('fiber.httpd')
local process = require('spec.support.process')
local sockets = require('spec.support.sockets')
local support = require('spec.support.httpd')

local test, virtual = sockets.test, sockets.virtual
local ask, read_head, read_response = support.ask, support.read_head, support.read_response
local request, send, serve = support.request, support.send, support.serve

local CHUNKED = {'Transfer-Encoding: chunked'}

local function hello() return 'hello' end
local function echo(r) return r:body() end

local function assert_last(status, connection)
    local response = read_response(connection)
    assert.same({status, 'close', ''},
        {response.status, response.headers.connection, connection:read(1)})
    connection:close()
    return response
end

-- Returns what on_error was given, as texts.
local function failures_of(fn)
    local texts, before = {}, fiber.configure().on_error
    fiber.configure({on_error = function(err) texts[#texts + 1] = tostring(err) end})
    fiber.lowlevel.finally(fiber.configure, {on_error = before}, fn)
    return texts
end

describe('a request', function()
    local function seen(text)
        local got
        read_response(send(serve(function(r)
            got = r
            return ''
        end), text))
        return got
    end

    it('has its parts decoded', test(function()
        local target = '/a%20b/%C3%A9+?x=1&y=a+b%26&x=2&flag&x=&&%3D=100%'
        local got = seen(request('PUT ' .. target,
            {'X-Twice: 1', 'x-twice:\t2 \t', 'Cookie: a=1', 'Cookie: b=2', 'Empty:'}))
        assert.same({'PUT', target, '/a b/é+', {}, sockets.HOST},
            {got.method, got.target, got.path, got.params, got.peer.host})
        assert.same({x = {'1', '2', ''}, y = 'a b&', flag = '', ['='] = '100%'}, got.query)
        assert.same({host = 'spec', ['x-twice'] = '1, 2', cookie = 'a=1; b=2', empty = ''},
            got.headers)
        helpers.assert_raises('has been answered', got.read, got)
    end))

    it('may name a whole URL, or the server', test(function()
        local got = seen(request('GET http://other:81?a=b'))
        assert.same({'/', 'other:81', {a = 'b'}}, {got.path, got.headers.host, got.query})
        assert.equal('*', seen('\r\n' .. request('OPTIONS *')).path)
    end))

    it('gives a chunked body piece by piece, and keeps trailers out of the headers', test(function()
        local pieces = fiber.channel()
        local connection = send(serve(function(r)
            repeat
                local piece = r:read()
                pieces:put(piece)
            until piece == ''
            return r:read() .. tostring(r.headers.late)
        end), request('POST /', CHUNKED) .. '5;a=b\r\nhel')
        assert.equal('hel', pieces:get())
        connection:write('lo\r\n1\r\n!\r\n')
        assert.equal('lo!', pieces:get())
        connection:write('0\r\nLate: yes\r\n\r\n')
        assert.same({'', 'nil'}, {pieces:get(), read_response(connection).body})
    end))

    it('loses none of its body to a deadline, and gives it twice', virtual(function()
        local connection = send(serve(function(r)
            assert.is_false(fiber.with_timeout(1, r.body, r))
            return r:body() .. r:body()
        end), request('POST /', {'Content-Length: 4'}) .. 'ab')
        fiber.sleep(2)
        connection:write('cd')
        assert.equal('abcdabcd', read_response(connection).body)
    end))

    it('is refused if its body is not JSON, and the connection goes on', test(function()
        local connection = send(serve(function(r) return {json = r:decode()} end),
            request('POST /', nil, '{\n"a":') .. request('POST /', nil, '[9007199254740993,[]]'))
        local first, second = read_response(connection), read_response(connection)
        assert.equal(400, first.status)
        helpers.assert_contains(first.body, 'not JSON')
        assert.same({'application/json', '[9007199254740993,[]]'},
            {second.headers['content-type'], second.body})
    end))

    it('is told to continue only when its body is wanted', test(function()
        local head = request('POST /', {'Expect: 100-Continue', 'Content-Length: 2'})
        local connection = send(serve(echo), head)
        assert.equal(100, read_head(connection).status)
        connection:write('ok')
        assert.equal('ok', read_response(connection).body)
        assert_last(200, send(serve(hello), head))
    end))

    it("sees the server's context, and not the storage of the one before", test(function()
        local port = fiber.context.with({site = 'here'}, serve, function()
            local storage = fiber.self().storage
            storage.count = (storage.count or 0) + 1
            return fiber.context.get('site') .. storage.count
        end)
        local connection = send(port, request('GET /'):rep(2))
        assert.same({'here1', 'here1'},
            {read_response(connection).body, read_response(connection).body})
    end))
end)

describe('a connection', function()
    it('answers pipelined requests in order, however they are cut', test(function()
        local text = request('POST /', nil, 'one') .. '\r\n' .. request('POST /', CHUNKED)
            .. '1\r\nt\r\n2\r\nwo\r\n0\r\n\r\n'
            .. request('GET /', {'Connection: Upgrade', 'Upgrade: h2c'})
            .. request('POST /', {'Connection: close'}, 'last') .. request('GET /')
        local port = serve(echo)
        for _, size in ipairs({1, 7, #text}) do
            local connection = sockets.connect(port)
            for start = 1, #text, size do
                connection:write(text:sub(start, start + size - 1))
                fiber.yield()
                fiber.yield()
            end
            for _, body in ipairs({'one', 'two', '', 'last'}) do
                assert.equal(body, read_response(connection).body)
            end
            assert.is_true((connection:read(1) or '') == '')
        end
    end))

    it('never runs an unread body as a request', test(function()
        local paths = {}
        local port = serve(function(r)
            paths[#paths + 1] = r.path
            return ''
        end)
        local hidden = request('GET /hidden')
        local connection = send(port, request('POST /small', nil, hidden) .. request('GET /next'))
        assert.same({200, 200},
            {read_response(connection).status, read_response(connection).status})
        assert_last(200, send(port, request('POST /large', nil, hidden:rep(200000))))
        assert.same({'/small', '/next', '/large'}, paths)
    end))

    it('speaks HTTP/1.0', test(function()
        local port = serve(function(r)
            return {body = r.path == '/' and 'hi' or function(write) write('streamed') end}
        end)
        assert_last(200, send(port, 'GET / HTTP/1.0\r\n\r\n'))
        local connection = send(port, 'GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n'
            .. 'GET /stream HTTP/1.0\r\nConnection: keep-alive\r\n\r\n')
        assert.equal('keep-alive', read_response(connection).headers.connection)
        assert.equal('streamed', assert_last(200, connection).body)
    end))

    it('that ends does not cancel its handler', test(function()
        local gate = fiber.channel()
        local connection = send(serve(function()
            gate:get()
            fiber.yield()
            gate:put('done')
            return 'too late'
        end), request('GET /'))
        connection:close()
        gate:put(true)
        assert.equal('done', gate:get())
    end))
end)

describe('a response', function()
    local function answer(result, line)
        return ask(serve(function() return result end), line or 'GET /')
    end

    it('is plain text for a string, with a date', test(function()
        local response = answer('é')
        assert.truthy(response.headers.date:find('^%u%l%l, %d%d %u%l%l 2%d%d%d [%d:]+ GMT$'))
        response.headers.date = nil
        assert.same({status = 200, body = 'é', headers = {
            ['content-type'] = 'text/plain; charset=utf-8', ['content-length'] = '2',
        }}, response)
    end))

    it("has the handler's headers, but the server's framing", test(function()
        assert.same({status = 299, body = 'false', headers = {
            ['content-type'] = 'x/y', ['set-cookie'] = 'a=1|b=2', count = '9007199254740992',
            date = 'today', ['content-length'] = '5', connection = 'close',
        }}, answer({status = 299, json = false, headers = {
            ['Content-TYPE'] = 'x/y', ['Set-Cookie'] = {'a=1', 'b=2'}, Count = 2 ^ 53,
                Date = 'today',
            ['Transfer-Encoding'] = 'chunked', ['Content-Length'] = 5, Connection = 'Close',
        }}))
    end))

    it('has no body for HEAD, 204 or 304', test(function()
        local connection = send(serve(function(r)
            r.method = 'GET'
            return {status = r.query.status, body = r.query.stream and error or 'body'}
        end), request('HEAD /') .. request('HEAD /?stream') .. request('GET /?status=204')
            .. request('GET /?status=304&stream') .. request('GET /'))
        assert.equal('4', read_head(connection).headers['content-length'])
        assert.equal('chunked', read_head(connection).headers['transfer-encoding'])
        for _, status in ipairs({204, 304}) do
            local head = read_head(connection)
            assert.same({status}, {head.status, head.headers['content-length']})
        end
        assert.equal('body', read_response(connection).body)
    end))

    for cause, handler in pairs({
        secret = function() error('secret') end,
        returned = function() return nil, 'returned' end,
        ['must be a string or a table'] = function() end,
        ['unknown option'] = function() return {id = 1} end,
        ['status must be'] = function() return {status = 101} end,
        ['body must be'] = function() return {body = {}} end,
        ['both body and json'] = function() return {body = '', json = 1} end,
        NaN = function() return {json = 0 / 0} end,
        ['CR, LF'] = function() return {headers = {A = 'b\r\nSet-Cookie: c'}} end,
        ['header B must not'] = function() return {headers = {B = {'b', 'c\n'}}} end,
        ['a header name'] = function() return {headers = {['A: b\r\nC'] = 'd'}} end,
        ['nil at position 2'] = function() return {headers = {A = {'a', nil, 'c'}}} end,
        ['Content-Length is 3'] = function()
            return {body = 'four', headers = {['Content-Length'] = 3}}
        end,
    }) do
        it('is a bare 500, and on_error is told: ' .. cause, test(function()
            local response
            local failures = failures_of(function() response = ask(serve(handler), 'GET /') end)
            assert.same({500, 'Internal Server Error\n', 1},
                {response.status, response.body, #failures})
            helpers.assert_contains(failures[1], cause)
        end))
    end

    it('sends each piece of a stream at once', test(function()
        local pieces = fiber.channel()
        local connection = send(serve(function()
            return {body = function(write)
                for _, piece in pieces:each() do write(piece) end
            end}
        end), request('GET /'))
        assert.equal(200, read_head(connection).status)
        pieces:put('')
        pieces:put('first')
        assert.equal('first', support.read_chunk(connection))
        pieces:close()
        assert.equal('', support.read_chunk(connection))
    end))

    it("can stream the request's body back", test(function()
        local connection = send(serve(function(r)
            return {headers = {['Content-Length'] = 4}, body = function(write)
                write(r:read())
                write(r:read())
            end}
        end), request('POST /', {'Content-Length: 4', 'Expect: 100-continue'}))
        assert.same({100, 200}, {read_head(connection).status, read_head(connection).status})
        for _, piece in ipairs({'ab', 'cd'}) do
            connection:write(piece)
            assert.equal(piece, connection:read(2))
        end
    end))

    it('takes pieces from several fibers for a slow client', virtual(function()
        local slow = send(serve(function()
            return {headers = {['Content-Length'] = 2 * #sockets.FLOOD}, body = function(write)
                local function flood() assert(write(sockets.FLOOD)) end
                assert.same({}, (select(2, fiber.gather({flood, flood}))))
            end}
        end), request('GET /'))
        read_head(slow)
        for _ = 1, 16 do
            fiber.sleep(20)
            assert(slow:read_exactly(#sockets.FLOOD / 8))
        end
    end))

    it('that fails midway cannot be taken for whole', test(function()
        local port = serve(function(r)
            return {headers = {['Content-Length'] = r.query.length}, body = function(write)
                write('part')
                return nil, not r.query.length and 'no more' or nil
            end}
        end)
        local function rest_of(text)
            local connection = send(port, text)
            read_head(connection)
            return connection:read({})
        end
        local failures = failures_of(function()
            assert.equal('4\r\npart\r\n', rest_of(request('GET /')))
            assert.equal('part', rest_of(request('GET /?length=5')))
            assert.equal('', rest_of(request('GET /?length=3')))
            sockets.assert_fails('ECONNRESET', rest_of('GET / HTTP/1.0\r\n\r\n'))
        end)
        assert.equal(4, #failures)
    end))

    it('ends an endless stream quietly when its client leaves', test(function()
        local ended, failed_writes = fiber.channel(1), 0
        local connection = send(serve(function()
            return {body = function(write)
                fiber.lowlevel.finally(ended.close, ended, function()
                    while true do
                        failed_writes = failed_writes + (write('tick') and 0 or 1)
                        fiber.yield()
                    end
                end)
            end}
        end), request('GET /'))
        read_head(connection)
        connection:close()
        ended:get()
        assert.equal(1, failed_writes)
    end))
end)

describe('the server refuses', function()
    local function post(lines, rest) return request('POST /', lines) .. (rest or '') end
    local function chunked(rest) return post(CHUNKED, rest) end

    it('a malformed request, with 400 and a close', test(function()
        local port = serve(echo)
        for _, text in ipairs({
            'GET /\r\n', 'GET / HTTP/0.9\r\n\r\n', 'GET / HTTP/2.0\r\nHost: a\r\n\r\n',
            'GET / RTSP/1.0\r\nHost: a\r\n\r\n', 'GET / http/1.1\r\nHost: a\r\n\r\n',
            'PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n', '\22\3\1\2\0\1', 'GET / HTTP/1.1\r\n\r\n',
            'GET / HTTP/1.1\nHost: a\n\n', 'GET / HTTP/1.1\r\nHost: a\r\n\n',
            'GET / HTTP/1.1\r\nHost: a\r\n\rX', 'GET / HTTP/1.1\r\n Host: a\r\n\r\n',
            'GET / HTTP/1.1\r\nHost: a b\r\n\r\n', 'GET / HTTP/1.1\r\nHost: a/b\r\n\r\n',
            'GET / HTTP/1.1\r\nHost: a:b\r\n\r\n', 'GET / HTTP/1.1\r\nHost: u@a\r\n\r\n',
            'GET / HTTP/1.1\r\nHost: a%zz\r\n\r\n', 'GET / HTTP/1.1\r\nHost: [zz]\r\n\r\n',
            request('GET http://:80/'),
            'POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n',
            request('get /'), request('GET  /'), request('GET / '), request('GET\t/'),
            request('GET /a b'), request('GET /\1'), request('GET a'), request('GET *'),
            request('GET /#a'), request('GET /%zz'), request('GET /%2'), request('GET /%00'),
            request('GET ftp://a/'), request('GET http://u:p@a/'), request('CONNECT a:1'),
            post({'Host: spec'}), post({': a'}), post({'A : b'}), post({'A\t: b'}), post({'A'}),
            post({'A(: b'}), post({'A: b', ' c'}), post({'A:', '\tc'}), post({'A: b\rc'}),
            post({'A: b\nC: d'}), post({'A: b\0'}), post({'Connection : close'}),
            post({'Content-Length : 1'}, 'a'), post({'Content-Length: +1'}, 'a'),
            post({'Content-Length: -1'}), post({'Content-Length: 0x1'}, 'a'),
            post({'Content-Length: 1 1'}, 'a'), post({'Content-Length: 1, 2'}, 'ab'),
            post({'Content-Length:'}), post({'Content-Length: ' .. ('9'):rep(30)}),
            post({'Content-Length: 1', 'Content-Length: 2'}, 'ab'),
            post({'Content-Length: 5', CHUNKED[1]}, '0\r\n\r\n'),
            post({CHUNKED[1], 'Content-Length: 0'}, '0\r\n\r\n'),
            post({CHUNKED[1], CHUNKED[1]}, '0\r\n\r\n'), post({'Transfer-Encoding:'}),
            post({'Transfer-Encoding: chunked, gzip'}), post({'Transfer-Encoding: xchunked'}),
            post({'Transfer-Encoding: gzip, chunked'}, '0\r\n\r\n'),
            chunked('x\r\n'), chunked('\r\n'), chunked('-1\r\n'), chunked('0x1\r\na\r\n0\r\n\r\n'),
            chunked(' 1\r\na\r\n0\r\n\r\n'), chunked('1\na\r\n0\r\n\r\n'),
            chunked('1;a\nb\r\na\r\n0\r\n\r\n'), chunked('1\r\nabc0\r\n\r\n'),
            chunked('1\r\na0\r\n\r\n'), chunked('1\r\na\n0\r\n\r\n'),
            chunked(('f'):rep(17) .. '\r\n'), chunked('0\r\nno colon\r\n\r\n'),
        }) do
            local connection = send(port, text)
            assert(connection:readable(10), text)
            assert(connection:read(12) == 'HTTP/1.1 400', text)
            assert.truthy(connection:read({}):find('\r\nConnection: close\r\n'))
            connection:close()
        end
    end))

    it('a request that is cut short', test(function()
        for _, text in ipairs(
            {'GET / HT', post({'Content-Length: 2'}, 'a'), chunked('1\r\na\r\n')}) do
            local connection = send(serve(echo), text)
            connection:shutdown('W')
            assert_last(400, connection)
        end
    end))

    it('what is past a limit, without waiting for the rest', test(function()
        local port = serve(echo, {max_head = 100, max_body = 10})
        local long = ('a'):rep(100)
        for text, status in pairs({
            ['GET /' .. long] = 414, [('\r\n'):rep(51)] = 414,
            ['GET / HTTP/1.1\r\nA: ' .. long] = 431, [chunked('0\r\nA: ' .. long)] = 431,
            [chunked('1;' .. long)] = 431, [chunked('6\r\nabcdef\r\n5\r\n')] = 413,
            [post({'Expect: 100-continue', 'Content-Length: 11'})] = 413,
        }) do
            assert_last(status, send(port, text))
        end
        local padding = ('a'):rep(100 - #request('POST /', nil, ('b'):rep(10)) + 10)
        assert.equal(200, ask(port, 'POST /' .. padding, nil, ('b'):rep(10)).status)
        assert_last(431, send(serve(echo), post({('a:\r\n'):rep(1000) .. 'a:'})))
    end))

    it('a long body so that a client that sends it all first is told', virtual(function()
        assert_last(413, send(serve(echo, {max_body = 10}), request('PUT /', nil, sockets.FLOOD)))
    end))

    it('a slow head, though it keeps coming, and a silent body', virtual(function()
        local port, start = serve(echo), fiber.now()
        local connection = send(port, 'GET / HTTP/1.1\r\n')
        while not connection:readable(3) do
            connection:write('A: b\r\n')
        end
        assert_last(408, connection)
        assert.equal(10, fiber.now() - start)
        connection = send(port, post({'Content-Length: 3'}))
        for _ = 1, 2 do
            fiber.sleep(20)
            connection:write('a')
        end
        assert_last(408, connection)
        assert.equal(10 + 40 + 30, fiber.now() - start)
    end))

    it('to keep an idle connection for ever', virtual(function()
        local port, start = serve(hello), fiber.now()
        local new, used = sockets.connect(port), send(port, request('GET /') .. '\r\n')
        read_response(used)
        assert.same({'', 10}, {new:read(1), fiber.now() - start})
        assert.same({'', 60}, {used:read(1), fiber.now() - start})
    end))

    it('a client that takes nothing, but not a slow one', virtual(function()
        local port = serve(function() return sockets.FLOOD end)
        local stalled, slow = send(port, request('GET /')), send(port, request('GET /'))
        read_head(slow)
        for _ = 1, 8 do
            fiber.sleep(20)
            assert(slow:read_exactly(#sockets.FLOOD / 8))
        end
        sockets.assert_fails('ECONNRESET', stalled:read({}))
    end))

    it("to wait past a handler's deadline", virtual(function()
        local connection = send(serve(function(r)
            fiber.sleep(tonumber(r.query.seconds))
            return {body = function(write)
                fiber.sleep(100)
                write('late')
            end}
        end, {timeout = 5}), request('GET /?seconds=6') .. request('GET /?seconds=4'))
        assert.same({503, 'late'},
            {read_response(connection).status, read_response(connection).body})
    end))

    it('bad options', function()
        for cause, options in pairs({
            ['unknown option'] = {maxbody = 1}, max_head = {max_head = 0}, tls = {tls = true},
            idle_timeout = {idle_timeout = 0}, timeout = {timeout = 'soon'}, cert = {tls = {}},
        }) do
            helpers.assert_raises(cause, httpd.serve, sockets.HOST, 0, hello, options)
        end
        helpers.assert_raises('handler must be a function', httpd.serve, sockets.HOST, 0, {})
    end)
end)

describe('a router', function()
    local function route(patterns)
        local routes = {}
        for _, pattern in ipairs(patterns) do
            routes[pattern] = function(r) return {json = {pattern, r.params}} end
        end
        return httpd.router(routes)
    end

    it('picks the most specific route', test(function()
        local port = serve(route({
            'GET /', 'GET /a/{x}', 'GET /a/new', 'GET /a/{x}/b', 'post /a/{y}', 'GET /{x}/new/c',
            'GET /f/{rest...}', '/any', 'GET /any', 'GET /é',
        }))
        for line, expected in pairs({
            ['GET /'] = {'GET /', {}}, ['GET /a/new?q'] = {'GET /a/new', {}},
            ['GET /a/1%2F2'] = {'GET /a/{x}', {x = '1/2'}},
            ['POST /a/new'] = {'post /a/{y}', {y = 'new'}},
            ['GET /a/new/b'] = {'GET /a/{x}/b', {x = 'new'}},
            ['GET /a/new/c'] = {'GET /{x}/new/c', {x = 'a'}},
            ['GET /f/'] = {'GET /f/{rest...}', {rest = ''}},
            ['GET /f/x/%25/..y'] = {'GET /f/{rest...}', {rest = 'x/%/..y'}},
            ['PUT /any'] = {'/any', {}}, ['GET /%61ny'] = {'GET /any', {}},
            ['GET /%C3%A9'] = {'GET /é', {}},
        }) do
            assert.same(expected, fiber.json.decode(ask(port, line).body))
        end
        for line, status in pairs({
            ['GET /a'] = 404, ['GET /a/'] = 404, ['GET /a/1/'] = 404, ['OPTIONS *'] = 400,
            ['GET /f/../x'] = 400, ['GET /a/%2e%2e%2Fx'] = 400,
        }) do
            assert.equal(status, ask(port, line).status, line)
        end
        local refusal = ask(port, 'DELETE /a/new')
        assert.same({405, 'GET, HEAD, POST'}, {refusal.status, refusal.headers.allow})
        assert.equal(200, read_head(send(port, request('HEAD /a/1'))).status)
    end))

    it('follows a path that a handler around it has changed', test(function()
        local inner = route({'GET /{x}'})
        assert.equal('["GET \\/{x}",{"x":"a b"}]', ask(serve(function(r)
            r.path = r.path:sub(#'/v1/')
            return inner(r)
        end), 'GET /v1/a%20b').body)
    end))

    it('refuses routes that make no sense', function()
        helpers.assert_raises('the same requests', route, {'GET /{a}', 'GET /{b}'})
        helpers.assert_raises('a route must be', route, {'GET items'})
        for _, pattern in ipairs({'/{a}.txt', '/{a...}/b', '/{a}/{a}', '/{}', '/{a..}'}) do
            helpers.assert_raises('a whole segment', route, {pattern})
        end
        helpers.assert_raises('must be a function', httpd.router, {['GET /'] = 'text'})
    end)
end)

describe('drain', function()
    it('answers what has come, and closes idle connections at once', virtual(function()
        local port, server = serve(function(r)
            fiber.sleep(tonumber(r.query.seconds or 0))
            return r:body()
        end)
        local new, used = sockets.connect(port), send(port, request('GET /'))
        local busy, begun = send(port, request('GET /?seconds=3')), send(port, 'GET / HT')
        read_response(used)
        fiber.sleep(1)
        busy:write(request('GET /'))
        local start, late = fiber.now(), send(port, request('POST /', nil, 'late'))
        local drain = fiber.async(server.drain, server)
        assert.same({'', '', 0}, {new:read(1), used:read(1), fiber.now() - start})
        assert.equal('late', assert_last(200, late).body)
        begun:write('TP/1.0\r\n\r\n')
        assert_last(200, begun)
        assert.is_nil(read_response(busy).headers.connection)
        assert_last(200, busy)
        assert.same({true, 2}, {sockets.results_of(drain), fiber.now() - start})
    end))

    it('answers 503 for a handler that it cancels', virtual(function()
        local port, server = serve(helpers.block)
        local connection = send(port, request('GET /'))
        sockets.assert_fails('TimedOut', server:drain(1))
        assert_last(503, connection)
    end))

    it('may be called by a handler', test(function()
        local port, server
        port, server = serve(function() return tostring(server:drain()) end)
        assert.equal('true', assert_last(200, send(port, request('GET /'))).body)
    end))
end)

describe('a script', function()
    it('that is shut down answers what is in flight, and abandons no fiber', function()
        assert.equal('true\t503\t503\t1001\n', process.output([[
            local support = require('spec.support.httpd')
            local port = support.serve(function(r)
                return r.path == '/ws' and r:websocket(support.echo) or fiber.sleep(60)
            end)
            local plain = support.send(port, support.request('GET /'))
            local sending = support.send(port, support.request('PUT /', {'Content-Length: 9'}))
            local ws = support.send(port, support.request('GET /ws', support.HANDSHAKE))
            support.read_head(ws)
            print(fiber.shutdown(), support.read_head(plain).status,
                support.read_head(sending).status, (support.read_close(ws)))
        ]]))
    end)

    it('ends well after a failed handler, though a connection is kept alive', function()
        local result = process.run([[
            local server = assert(fiber.httpd.serve('127.0.0.1', 0, function() error('oops') end,
                {idle_timeout = math.huge}))
            CLIENT = fiber.socket.tcp_connect('127.0.0.1', server:name().port)
            for _ = 1, 2 do
                CLIENT:write('HEAD / HTTP/1.1\r\nHost: a\r\n\r\n')
                print(CLIENT:read('\r\n\r\n'):match('%d%d%d'))
                server:close()
            end
        ]])
        assert.same({0, '500\n500\n'}, {result.status, result.stdout})
        helpers.assert_contains(result.stderr, 'oops')
    end)
end)
