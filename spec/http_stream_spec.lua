-- fiber.http's streamed bodies, and JSON.
local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local http = require('fiber.http')
local peers = require('spec.support.peers')
local process = require('spec.support.process')
local servers = require('spec.support.servers')

local assert_contains, assert_raises = helpers.assert_contains, helpers.assert_raises

local CHUNKED = {chunked = true}
local ENDLESS = 'HTTP/1.1 200 OK\r\n\r\n'
local BLOCK = ('x'):rep(65536)
-- More than the kernel's buffers and ours can hold between the two ends.
local PLENTY = 1000

local function failure_of(result, err)
    assert.is_nil(result)
    return err
end

describe('fiber.http', function()
    local nginx, client

    setup(function() nginx = servers.nginx() end)
    teardown(function() nginx.stop() end)
    before_each(function()
        client = http.new({proxy = '', timeout = 60, ca_file = nginx.certificate})
    end)
    after_each(function()
        client:close()
        peers.stop_all()
    end)

    -- A response whose body is what is put in the channel, up to its close.
    local function fed(head, options)
        local pieces = fiber.channel(10)
        local peer = peers.serve(function(connection)
            peers.read_request(connection)
            connection:send(head or ENDLESS)
            for piece in function() return pieces:get() end do
                connection:send(piece)
            end
        end)
        return assert(client:get(peer.url, options or CHUNKED)), pieces
    end

    describe('streaming a response', function()
        it('has the headers first, and reads by size, by delimiter or what is there', function()
            local stream, pieces = fed()
            assert.same({200, 'OK', {}}, {stream.status, stream.reason, stream.headers,
                stream.body})
            pieces:put('one\r')
            pieces:put('\ntwo;three\nfour')
            assert.equal('one\r\n', stream:read('\r\n'))
            assert.equal('two;', stream:read({delimiter = {'\n', ';'}}))
            assert.equal('th', stream:read({chunk = 2, delimiter = '\n'}))
            assert.same({'', 'ree\n', 'four'}, {stream:read(0), stream:read(4), stream:read()})
            pieces:put('rest')
            pieces:close()
            assert.same({'rest', '', ''}, {stream:read(100), stream:read('\n'), stream:read()})
            assert.is_true(stream:finish())
        end)

        it('consumes nothing in a read that times out or is cancelled', function()
            local stream, pieces = fed()
            pieces:put('half')
            assert.equal('TimedOut', failure_of(stream:read('\n', 0.005)).type)
            assert.is_false((fiber.with_timeout(0.001, stream.read, stream, 100)))
            pieces:put(' a line\n')
            assert.equal('half a line\n', stream:read('\n'))
        end)

        it('gives a large body intact over HTTP/1.1 and 2, in pieces of any size', function()
            for _, base in ipairs({nginx.http, nginx.https}) do
                local options = {chunked = true, http_version = '2-tls'}
                for _, what in ipairs({1000, 700000, '9999\0'}) do
                    local stream, pieces = assert(client:get(base .. '/large', options)), {}
                    repeat
                        pieces[#pieces + 1] = assert(stream:read(what))
                    until pieces[#pieces] == ''
                    assert.is_true(table.concat(pieces) == nginx.large)
                end
            end
        end)

        it('holds the server back while nobody reads, and serves other requests', function()
            local peer = peers.serve(function(connection, self)
                peers.read_request(connection)
                connection:send(ENDLESS)
                connection:settimeout(0.05)
                local count = 0
                while count < PLENTY and connection:send(BLOCK) do
                    count = count + 1
                end
                self.events:put(count)
            end)
            local stream = assert(client:get(peer.url, CHUNKED))
            local count = peer.events:get()
            assert.is_true(count < PLENTY)
            assert.equal('hello', client:get(nginx.http .. '/hello').body)
            assert.is_true(#stream:read(math.huge) >= count * #BLOCK)
        end)

        it('takes a cut for an error, after what came before it', function()
            local stream, pieces = fed('HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\n')
            pieces:put('whole\nhal')
            pieces:close()
            assert.equal('whole\n', stream:read('\n'))
            assert.equal(18, failure_of(stream:read('\n')).code)
            assert.equal('hal', stream:read())
            assert.equal(18, failure_of(stream:read()).code)
        end)

        it('follows redirects, has trailers at the end, and keeps the connection', function()
            assert.equal('hello', client:get(nginx.http .. '/moved', CHUNKED):read(100))
            local url = nginx.http .. '/connection'
            assert.equal(client:get(url, CHUNKED):read(100), client:get(url).body)
            local stream =
                client:get(peers.answering('HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked'
                .. '\r\n\r\n2\r\nhi\r\n0\r\nSum: 7\r\n\r\n').url, CHUNKED)
            assert.same({'hi', {sum = '7'}}, {stream:read(100), stream.trailers})
            assert.equal('', client:head(nginx.http .. '/large', CHUNKED):read())
        end)

        it('is limited by max_body_size only if that is given', function()
            local head = 'HTTP/1.1 200 OK\r\nContent-Length: 9000000000\r\n\r\n'
            assert.equal(200, fed(head).status)
            local stream, pieces = fed(ENDLESS, {chunked = true, max_body_size = 4})
            pieces:put('12345')
            assert_contains(failure_of(stream:read('\n')), 'max_body_size, 4 bytes')
        end)

        it('hangs up at finish, at close, and when it is collected', function()
            for _, leave in ipairs({'finish', 'close', 'drop'}) do
                local peer = peers.stalling(ENDLESS .. 'some')
                assert(fiber.async(function()
                    local stream = assert(client:get(peer.url, CHUNKED))
                    assert.equal('so', stream:read(2))
                    if leave ~= 'drop' then
                        stream[leave](stream)
                        assert.equal(42, failure_of(stream:read(100)).code)
                    end
                end):await())
                if leave == 'drop' then
                    collectgarbage()
                    collectgarbage()
                end
                assert.same({'stalled', 'hung up'}, {peer.events:get(), peer.events:get(30)})
            end
        end)

        it('is stopped with its only fiber, if that is cancelled or fails', function()
            for _, leave in ipairs({
                function(stream) fiber.with_timeout(0, stream.read, stream, 100) end,
                function() fiber.self():cancel() end,
                error,
            }) do
                local peer, stream = peers.stalling(ENDLESS .. 'some'), nil
                helpers.spawn(function()
                    stream = assert(client:get(peer.url, CHUNKED))
                    leave(stream)
                end):join()
                assert_contains(failure_of(stream:read(100)), 'its fiber was cancelled')
                assert.same({'stalled', 'hung up'}, {peer.events:get(), peer.events:get(30)})
            end
        end)

        it('gives up its connection once it is dropped, though the collector is stopped', function()
            collectgarbage('stop')
            finally(function() collectgarbage('restart') end)
            client = http.new({proxy = '', max_total_connections = 1})
            local peer = peers.stalling(ENDLESS)
            local function drop() return client:get(peer.url, CHUNKED).status end
            assert(fiber.async(drop):await())
            assert.same({'stalled', 'hung up'}, {peer.events:get(), peer.events:get(30)})
            drop()
            -- Not inside another call, whose unwritten frame on LuaJIT would still hold the stream.
            local response, err = client:get(nginx.http .. '/hello', {timeout = 30})
            assert.equal('hello', assert(response, err).body)
        end)

        it('outlives a fiber that hands it on, and one that borrows it', function()
            local peer = peers.stalling(ENDLESS .. 'abc')
            local _, stream = fiber.race({helpers.block, function()
                local opened = assert(client:get(peer.url, CHUNKED))
                return opened:read(1) and opened
            end})
            local reader = helpers.waiting(stream.read, stream, 100)
            reader:cancel()
            reader:await()
            fiber.sleep(0.06)
            assert.equal('bc', stream:read(2))
            assert.equal('TimedOut', failure_of(stream:read(1, 0)).type)
        end)

        it('wakes a reader when it or its client is closed', function()
            for _, name in ipairs({'response', 'client'}) do
                local stream = fed()
                local reader = fiber.async(stream.read, stream)
                fiber.yield()
                local subject = name == 'client' and client or stream
                subject:close()
                assert_contains(failure_of(select(2, reader:await())), name .. ' is closed')
            end
        end)
    end)

    describe('streaming a request', function()
        it('sends what is written, with or without a length, over HTTP/1.1 and 2', function()
            for number, case in ipairs({
                {nginx.http}, {nginx.https}, {nginx.http, #nginx.large}, {nginx.https,
                    #nginx.large},
            }) do
                local url = case[1] .. '/files/streamed' .. number
                local stream = assert(client:put(url, nginx.large:sub(1, 10), {
                    chunked = true, http_version = '2-tls',
                    headers = {['content-length'] = case[2]},
                }))
                for first = 11, #nginx.large, 50000 do
                    local piece = nginx.large:sub(first, first + 49999)
                    assert.equal(#piece, stream:write(piece))
                end
                assert.same({true, 201, ''}, {stream:finish(), stream.status, stream:read()})
                assert.is_true(client:get(url).body == nginx.large)
            end
        end)

        it('sends each piece before the next is ready, and then reads the reply #debian', function()
            local peer = peers.serve(function(connection, self)
                self.events:put(peers.read_request(connection).headers['transfer-encoding'])
                self.events:put(connection:receive(8))
                connection:receive(5)
                connection:send(peers.response('200 OK', '', '{"n": 3}'))
            end)
            local stream = assert(client:post(peer.url, nil, CHUNKED))
            stream:write('abc')
            assert.same({'chunked', '3\r\nabc\r\n'}, {peer.events:get(), peer.events:get()})
            assert.same({0, true, {n = 3}}, {stream:write(''), stream:finish(), stream:decode()})
            assert_raises('it is finished', stream.write, stream, 'more')
        end)

        it('needs no finish for a body that is given whole #debian', function()
            for _, body in ipairs({'text', {key = 1}}) do
                assert.equal('POST /echo', client:post(nginx.http .. '/echo', body,
                    CHUNKED):read(100))
            end
        end)

        it('holds the writer back, which then has written nothing of its piece', function()
            local gate = fiber.channel()
            local peer = peers.serve(function(connection, self)
                peers.read_request(connection)
                gate:get()
                local total = 0
                for size in function() return tonumber(connection:receive(), 16) end do
                    connection:receive(size + 2)
                    total = total + size
                    if size == 0 then
                        self.events:put(total)
                        return connection:send(peers.response('200 OK', '', ''))
                    end
                end
            end)
            local stream, count = assert(client:post(peer.url, nil, CHUNKED)), 0
            while count < PLENTY and stream:write(BLOCK, 0.05) do
                count = count + 1
            end
            assert.is_true(count < PLENTY)
            gate:put(true)
            assert(stream:finish())
            assert.equal(count * #BLOCK, peer.events:get())
        end)

        it('is sent whole by finish, though the headers came before its end', function()
            local peer = peers.serve(function(connection, self)
                peers.read_request(connection)
                connection:send(ENDLESS .. 'go')
                self.events:put((connection:receive('*a')))
            end)
            local stream = assert(client:post(peer.url, nil, CHUNKED))
            stream:write('a')
            assert.equal('go', stream:read(2))
            stream:write('b')
            assert(stream:finish())
            stream:close()
            assert.equal('1\r\na\r\n1\r\nb\r\n0\r\n\r\n', peer.events:get())
        end)

        it('is not waited for by finish once the whole response is in', function()
            local stream = assert(client:post(nginx.https .. '/hello', BLOCK:rep(20),
                {chunked = true, http_version = '2-tls'}))
            assert.same({true, 'hello'}, {stream:finish(), stream:read(5)})
        end)

        it('tells the writer of a refusal, a hang-up and a failure to connect', function()
            local function write_until_error(url)
                local stream, err = client:post(url, nil, CHUNKED)
                while not err do
                    err = select(2, stream:write(BLOCK))
                end
                assert.equal('HttpError', err.type)
                return stream, err
            end
            local stream =
                write_until_error(peers.stalling(peers.response('413 No', '', 'why')).url)
            assert.same({true, 413, 'why'}, {stream:finish(), stream.status, stream:read(100)})
            assert.is_true(select(2, write_until_error(peers.resetting('').url)).may_have_arrived)
            assert.is_nil((write_until_error('http://127.0.0.1:0/')))
        end)

        it('follows a redirect that drops the body, and returns one that needs it', function()
            for status, expected in pairs({[303] = 200, [307] = 307}) do
                local peer = peers.answering(peers.response(status .. ' Moved',
                    'Location: ' .. nginx.http .. '/hello\r\n', ''))
                local stream = assert(client:post(peer.url, 'abc',
                    {chunked = true, headers = {['content-length'] = 3}}))
                assert.same({true, expected}, {stream:finish(), stream.status})
            end
        end)

        it('names misuse', function()
            local upload = assert(client:post(peers.stalling('').url, 'a',
                {chunked = true, headers = {['content-length'] = 3}}))
            assert_raises('longer than its Content-Length', upload.write, upload, 'bcd')
            assert_raises('2 bytes short', upload.finish, upload)
            assert_raises('data must be a string', upload.write, upload, {})
            local download = fed()
            assert_raises('no body to write', download.write, download, 'x')
            assert_raises('size must be', download.read, download, -1)
            assert_raises('has a nil', download.read, download, {delimiter = {'a', nil, 'b'}})
            assert_raises('not empty', download.read, download, '')
            assert_raises('a size, a delimiter', download.read, download, true)
            assert_raises('timeout must be', download.read, download, 1, 'soon')
            assert_raises("with ':'", download.read, 1)
        end)
    end)

    describe('with JSON', function()
        local function echo()
            return peers.answering(function(request)
                return peers.response('200 OK', 'Content-Type: application/json\r\n', request.body)
            end)
        end

        it('sends a table, and decodes the reply #debian', function()
            local peer, value = echo(), {list = {1, 'two', true}, text = '"\r\n\0\195\169'}
            assert.same(value, client:post(peer.url, value):decode())
            assert.equal('application/json', peer.events:get().headers['content-type'])
            assert(client:patch(peer.url, {}, {headers = {['Content-Type'] = 'a/b+JSON'}}))
            assert.equal('a/b+JSON', peer.events:get().headers['content-type'])
            assert.same({1}, client:post(peer.url, '\239\187\191[1]\r\n'):decode())
        end)

        it('keeps all the digits of a number #debian', function()
            local value = {1234567890123456, {0.1 + 0.2}, 'number_1number_', 7}
            assert.equal('[1234567890123456,[0.30000000000000004],"number_1number_",7]',
                client:post(echo().url, value).body)
            assert.equal(1234567890123456, value[1])
            assert.same({['1234567890123456'] = 1, a = 2},
                client:post(echo().url, {[1234567890123456] = 1, a = 2}):decode())
        end)

        it('sends back what it has decoded #debian', function()
            local text = '[42,9007199254740993,[],{},null]'
            local url = echo().url
            assert.equal(text, client:post(url, client:post(url, text):decode()).body)
        end)

        it('names what cannot be encoded or decoded #debian', function()
            local url, cycle = echo().url, {}
            cycle[1] = cycle
            for _, bad in ipairs({cycle, {print}, {0 / 0}}) do
                assert_raises('cannot be encoded as JSON', client.post, client, url, bad)
            end
            assert_raises("'text/plain'", client.post, client, url, {},
                {headers = {['content-type'] = 'text/plain'}})
            local response = client:get(nginx.http .. '/hello')
            assert_raises('(text/plain) is not JSON', response.decode, response)
            assert_raises('it is empty', response.decode, client:get(url))
        end)

        it('loads lua-cjson only then, and says if it is missing', function()
            assert.equal('nil\nlua-cjson\n', process.output(([[
                local response = assert(fiber.http.get(%q, {proxy = ''}))
                print(package.loaded.cjson)
                package.cpath = ''
                print(select(2, pcall(response.decode, response)):match('lua%%-cjson'))
            ]]):format(nginx.http .. '/hello')))
        end)
    end)
end)
