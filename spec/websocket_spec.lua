local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local llhttp = require('fiber.llhttp')
local process = require('spec.support.process')
local sockets = require('spec.support.sockets')
local support = require('spec.support.httpd')
local websocket = require('fiber.websocket')

local test, virtual = sockets.test, sockets.virtual
local echo, frame, number = support.echo, support.frame, support.number
local read_close, read_frame = support.read_close, support.read_frame
local serve, upgrade = support.serve_websocket, support.upgrade

local TEXT, BINARY, CLOSE, PING, PONG = 0x81, 0x82, 0x88, 0x89, 0x8A
local MEBIBYTE = ('x'):rep(1024 * 1024)

local function connect(port, options)
    return sockets.keep(websocket.connect('ws://127.0.0.1:' .. port, options))
end

local function assert_ends(code, ws)
    local err = sockets.assert_fails('Closed', ws:receive())
    assert.equal(code, err.code)
    return err
end

-- The server's WebSocket, for the test to drive, and what `open(port)` gave for the client.
local function pair(open, options)
    local ends = sockets.keep(fiber.channel())
    local client = open((serve(function(ws)
        ends:put(ws)
        ends:put('until the test ends')
    end, options)))
    return ends:get(), client
end

describe('the handshake', function()
    local function answer(lines, options, line)
        lines[#lines + 1] = table.concat(support.HANDSHAKE, '\r\n')
        return support.read_head(
            support.send(serve(echo, options), support.request(line or 'GET /', lines)))
    end

    it("answers the RFC's key, and agrees on the server's first protocol", test(function()
        local head = answer({'Sec-WebSocket-Protocol: c, B, a'}, {protocols = {'b', 'a', 'c'}})
        head.headers.date = nil
        assert.same({status = 101, headers = {
            upgrade = 'websocket', connection = 'Upgrade', ['sec-websocket-protocol'] = 'a',
            ['sec-websocket-accept'] = 's3pPLMBiTxaQ9kYGzzhZRbK+xOo=',
        }}, head)
        local port = serve(function(ws) ws:send(ws.protocol) end, {protocols = {'v2', 'v1'}})
        local ws = connect(port, {protocols = {'v1', 'v2'}})
        assert.same({'v2', 'v2'}, {ws.protocol, (ws:receive())})
    end))

    it('refuses the page of another site, unless it is listed', test(function()
        for origin, status in pairs({
            ['http://SPEC'] = 101, ['https://spec:443'] = 101, ['https://friend'] = 101,
            ['http://bare:81'] = 101, ['http://friend'] = 403, ['http://spec:81'] = 403,
            ['http://spec.evil'] = 403, ['null'] = 403,
        }) do
            assert.equal(status,
                answer({'Origin: ' .. origin}, {origins = {'https://friend/', 'bare:81'}}).status,
                    origin)
        end
        assert.equal(101, answer({'Origin: null'}, {origins = {'*'}}).status)
    end))

    it('refuses what is no handshake', test(function()
        assert.equal(400, support.ask(serve(echo), 'GET /').status)
        assert.equal(400, answer({}, nil, 'POST /').status)
        assert.equal(400, answer({'Sec-WebSocket-Key: second'}).status)
        local head = answer({'Sec-WebSocket-Version: 8'})
        assert.same({426, '13'}, {head.status, head.headers['sec-websocket-version']})
    end))

    it("fails with a client's error that names the cause", virtual(function()
        local function attempt(reply)
            return websocket.connect('ws://127.0.0.1:' .. sockets.serve(function(connection)
                local key = connection:read('\r\n\r\n'):match('Key: (%S+)')
                connection:write((reply:gsub('KEY', llhttp.answer_key(key))))
                connection:read(1)
            end))
        end
        local start = 'HTTP/1.1 101 \r\nUpgrade: WebSocket\r\nConnection: upgrade\r\n'
            .. 'Sec-WebSocket-Accept: '
        for reply, cause in pairs({
            ['SSH-2.0\r\n'] = 'not HTTP', [start .. 'wrong\r\n\r\n'] = 'not valid',
            [start .. 'KEY\r\nSec-WebSocket-Protocol: x\r\n\r\n'] = 'not offered',
            [start .. 'KEY\r\nSec-WebSocket-Extensions: x\r\n\r\n'] = 'not offered',
        }) do
            helpers.assert_contains(sockets.assert_fails('HttpError', attempt(reply)), cause)
        end
        assert.equal(403, select(2, attempt('HTTP/1.1 403 No\r\n\r\n')).status)
        sockets.assert_fails('TimedOut', attempt(''))
        assert.equal('hi', sockets.keep(attempt(start .. 'KEY\r\n\r\n\129\2hi')):receive())
    end))

    it('raises for bad arguments', function()
        for _, url in ipairs(
            {'http://a/', 'ws:///', 'ws://a/b c', 'ws://a/\r\nA:', 'ws://u:p@a/'}) do
            helpers.assert_raises('url must be', websocket.connect, url)
        end
        for cause, options in pairs({
            ['CR, LF'] = {headers = {a = '\n'}}, protocols = {protocols = {'a b'}},
            ping_interval = {ping_interval = 0}, ['unknown option'] = {origins = {}},
        }) do
            helpers.assert_raises(cause, websocket.connect, 'ws://127.0.0.1:0', options)
        end
    end)
end)

describe('messages', function()
    it('cross whole at each size of frame, from any number of fibers', test(function()
        local ws, expected, got = connect((serve(echo))), {}, {}
        fiber.scope(function(scope)
            for index, size in ipairs({0, 1, 125, 126, 16385, 65535, 65536, 3000000, 5000000}) do
                expected[index] = string.char(127 + index):rep(size)
                scope:spawn(ws.send, ws, expected[index], 'binary')
            end
            for index in ipairs(expected) do
                got[index] = ws:receive()
            end
        end)
        assert.is_true(table.concat(expected, ',') == table.concat(got, ','))
        assert.same({true, 'é', 'text'}, {ws:send('é'), ws:receive()})
        helpers.assert_raises('must be UTF-8', ws.send, ws, '\255')
        helpers.assert_raises('kind must be', ws.send, ws, '', 'ping')
        helpers.assert_raises('code must be', ws.close, ws, 1005)
        helpers.assert_raises('reason must be', ws.close, ws, 1000, ('x'):rep(124))
    end))

    it('are put together from fragments, and a timeout takes none', virtual(function()
        local ws, peer = pair(function(port) return upgrade(port, frame(0x01, 'a\195')) end)
        sockets.assert_fails('TimedOut', ws:receive(1))
        peer:write(frame(PING, 'between') .. frame(0, '') .. frame(0x80, '\169'))
        assert.same({PONG, 'between'}, {read_frame(peer)})
        assert.same({'aé', 'text'}, {ws:receive()})
    end))

    it("have a new mask each, if they are a client's", test(function()
        local masks = fiber.channel(2)
        local ws = connect((sockets.serve(function(connection)
            local key = connection:read('\r\n\r\n'):match('Key: (%S+)')
            connection:write('HTTP/1.1 101 \r\nUpgrade: websocket\r\nConnection: Upgrade\r\n'
                .. 'Sec-WebSocket-Accept: ' .. llhttp.answer_key(key) .. '\r\n\r\n')
            masks:put(select(3, read_frame(connection)))
            masks:put(select(3, read_frame(connection)))
            connection:write(frame(TEXT, 'masked'))
        end)))
        ws:send('a')
        ws:send('a')
        assert.not_equal(assert(masks:get()), assert(masks:get()))
        assert_ends(1002, ws)
    end))

    it('hold their sender back, which a slow reader keeps alive', virtual(function()
        local reader, sender = pair(connect)
        local sent = 0
        local sending = fiber.async(function()
            while sent < 40 do
                assert(sender:send(MEBIBYTE))
                sent = sent + 1
            end
        end)
        fiber.sleep(1000)
        assert.is_true(sent < 40)
        for _ = 1, 40 do
            assert.equal(#MEBIBYTE, #reader:receive())
        end
        assert(sending:await())
    end))

    it('end the WebSocket if one is cut short', virtual(function()
        local ws = pair(upgrade)
        assert.is_false(fiber.with_timeout(1, ws.send, ws, sockets.FLOOD))
        sockets.assert_fails('Closed', ws:send('next'))
        helpers.assert_contains(assert_ends(1006, ws), 'cut short')
    end))
end)

describe('a breach of the protocol', function()
    it('closes with its code', virtual(function()
        local port = serve(echo, {max_message = 10})
        for bytes, code in pairs({
            ['\129\1a'] = 1002, [frame(0xC1, '')] = 1002, [frame(0x83, '')] = 1002,
            [frame(0x8B, '')] = 1002, [frame(0x09, '')] = 1002, [frame(0x80, '')] = 1002,
            [frame(PING, ('a'):rep(126))] = 1002, [frame(1, '') .. frame(TEXT, '')] = 1002,
            [frame(CLOSE, '\3')] = 1002, [frame(CLOSE, number(1005, 2))] = 1002,
            [frame(CLOSE, number(2999, 2))] = 1002, [frame(CLOSE, '\3\232\255')] = 1007,
            [frame(TEXT, '\195')] = 1007, [frame(TEXT, '\192\128')] = 1007,
            [frame(TEXT, '\237\160\128')] = 1007, [frame(TEXT, '\244\144\128\128')] = 1007,
            [frame(2, 'abcdef') .. frame(0, 'abcde')] = 1009, [frame(BINARY, sockets.FLOOD)] = 1009,
            ['\130\255' .. ('\255'):rep(8)] = 1009,
        }) do
            local peer = upgrade(port)
            assert(peer:write(bytes))
            assert.same({code, ''}, {read_close(peer), peer:read(1)})
            peer:close()
        end
    end))
end)

describe('a close', function()
    it('tells both sides its code, after the messages before it', test(function()
        local ws, client = pair(connect)
        client:send('last')
        assert.is_true(client:close(4000, 'done'))
        assert.equal('last', ws:receive())
        assert.equal('done', assert_ends(4000, ws).reason)
        assert.equal(4000, sockets.assert_fails('Closed', client:send('')).code)
        assert.is_true(client:close())
    end))

    it('comes after the replies to those messages', test(function()
        local peer = upgrade(serve(echo), frame(TEXT, 'a') .. frame(TEXT, 'b') .. frame(CLOSE, ''))
        assert.same({'a', 'b'}, {select(2, read_frame(peer)), (select(2, read_frame(peer)))})
        assert.same({nil, ''}, {read_close(peer), peer:read(1)})
    end))

    it('is answered, as pings are, for a handler that only sends', virtual(function()
        local ws, peer = pair(upgrade)
        peer:write(frame(TEXT, 'unread') .. frame(PING, 'a') .. frame(CLOSE, number(1000, 2)))
        assert.same({PONG, 'a'}, {read_frame(peer)})
        assert.equal(1000, read_close(peer))
        sockets.assert_fails('Closed', ws:send(''))
    end))

    it('does not wait long for an answer', virtual(function()
        local ws, peer = pair(upgrade)
        assert.equal(1006, sockets.assert_fails('Closed', ws:close()).code)
        assert.same({1000, ''}, {read_close(peer), peer:read(1)})
    end))

    it("at the handler's end goes on listening to a slow reader", virtual(function()
        local peer = upgrade((serve(function(ws) ws:send('last') end)))
        for _ = 1, 5 do
            fiber.sleep(2)
            assert(peer:write(frame(TEXT, 'alive')))
        end
        assert.equal('last', (select(2, read_frame(peer))))
        assert.same({1000, ''}, {read_close(peer), peer:read(1)})
    end))

    it("follows the handler's end, and only its own failures are reported", function()
        local reports = helpers.reported_by(function()
            assert_ends(1000, connect((serve(function() end))))
            assert_ends(1011, connect((serve(function() return nil, 'failed' end))))
            connect((serve(function(ws) return ws:receive() end))):close()
            sockets.close_all()
        end)
        assert.same({'failed'}, {reports[1].error, reports[2]})
    end)

    it('is 1001 at a drain, which does not wait for a silent peer', virtual(function()
        local port, server = serve(echo)
        local ws, silent = connect(port), upgrade(port)
        local late = support.send(port, support.request('GET /', support.HANDSHAKE))
        assert.is_true(server:drain(10))
        assert_ends(1001, ws)
        assert.same({1001, 101, 1001},
            {read_close(silent), support.read_head(late).status, read_close(late)})
    end))

    it('is 1001 for a client that is collected', test(function()
        local ws = pair(function(port)
            fiber.async(function() assert(websocket.connect('ws://127.0.0.1:' .. port)) end):await()
        end)
        collectgarbage()
        collectgarbage()
        collectgarbage('stop')
        assert_ends(1001, ws)
    end))

    it('is 1001 when a script ends', test(function()
        local ends = fiber.channel()
        local port = serve(function(ws) ends:put({ws:receive(), select(2, ws:receive()).code}) end)
        local result =
            assert(fiber.io.run({'sh', '-c', process.interpreter .. ' - 2>&1'}, {input = ([[
            WS = require('fiber').websocket.connect('ws://127.0.0.1:%d')
            WS:send('bye')
        ]]):format(port)}))
        assert.same({0, '', {'bye', 1001}}, {result.code, result.stdout, ends:get()})
    end))
end)

describe('a silent peer', function()
    it('is pinged, and dropped once it no longer answers', virtual(function()
        local start, ws, peer = fiber.now(), pair(upgrade)
        for _ = 1, 3 do
            assert.equal(PING, (read_frame(peer)))
            peer:write(frame(PONG, ''))
        end
        assert_ends(1006, ws)
        assert.equal(3 * 30 + 60, fiber.now() - start)
    end))

    -- The clock would take a ping that is queued behind a write for a question to another process.
    it('is kept while it takes data, and then frees its sender', virtual(function()
        local ws, peer = pair(upgrade)
        local sending = fiber.async(function()
            repeat until not ws:send(MEBIBYTE)
        end)
        for _ = 1, 5 do
            fiber.sleep(25)
            assert(peer:read_exactly(8 * #MEBIBYTE))
        end
        assert.is_false(sending:is_done())
        assert(sending:await())
        helpers.assert_contains(assert_ends(1006, ws), 'silent')
    end, {patience = 0}))
end)
