local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local process = require('spec.support.process')
local sockets = require('spec.support.sockets')

local assert_fails, assert_raises = sockets.assert_fails, helpers.assert_raises
local begin, pair, test, FLOOD = sockets.begin, sockets.pair, sockets.test, sockets.FLOOD

-- A stream that gives `text` and then ends.
local function stream_of(text)
    local near, far = pair()
    far:write(text)
    far:close()
    return near
end

local function all_lines(stream)
    local lines = {}
    for line in stream:lines() do
        lines[#lines + 1] = line
    end
    return lines
end

describe('stream:read', function()
    it('takes a size, a delimiter or both, and gives what is left at the end', test(function()
        local stream = stream_of('ab\0cd\r\nefgh;ij,klmnop')
        assert.equal('', stream:read(0))
        assert.equal('ab\0', stream:read(3))
        assert.equal('cd\r\n', stream:read('\r\n'))
        assert.equal('ef', stream:read({chunk = 2, delimiter = ';'}))
        assert.equal('gh;', stream:read({delimiter = {',', ';'}}))
        assert.equal('ij,', stream:read({size = 10, line = ','}))
        assert.equal('k', stream:read({chunk = 1}))
        assert.same({'lmnop', '', ''}, {stream:read('\n'), stream:read('\n'), stream:read(1)})
        assert.same({0}, {stream:errno(), stream:error()})
    end))

    it('reads to the end for {} and for math.huge', test(function()
        assert.equal('a\nb', stream_of('a\nb'):read({}))
        assert.equal('a\nb', stream_of('a\nb'):read(math.huge))
    end))

    it('agrees with string.find however the bytes are split', test(function()
        math.randomseed(5)
        local function word(longest)
            return (('.'):rep(math.random(longest)):gsub('.', function()
                return math.random(3) == 1 and 'b' or 'a'
            end))
        end
        local near, far = pair()
        local pending = ''
        for _ = 1, 400 do
            local delimiters, chunk = {}, math.random(600)
            for index = 1, math.random(3) do
                delimiters[index] = 'bb' .. word(7)
            end
            local data
            repeat
                local piece = math.random(4) == 1 and word(400) or ''
                pending = pending .. piece
                far:write(piece)
                data = near:read({chunk = chunk, delimiter = delimiters}, 0)
            until data
            for _, delimiter in ipairs(delimiters) do
                chunk = math.min(chunk, select(2, pending:find(delimiter, 1, true)) or chunk)
            end
            assert.equal(pending:sub(1, chunk), data)
            pending = pending:sub(chunk + 1)
        end
    end))

    it('finds a delimiter that drips in', sockets.virtual(function()
        local near, far = pair()
        local reader = begin(near.read, near, '\r\n\r\n')
        for byte in ('a\r\n\rb\r\n\r\nc'):gmatch('.') do
            far:write(byte)
            fiber.test.settle()
        end
        assert.same({true, 'a\r\n\rb\r\n\r\n'}, {reader:await()})
    end))

    it('consumes nothing when it times out or is cancelled #glibc', test(function()
        local near, far = pair()
        far:write('half')
        assert_fails('TimedOut', near:read('\n', 0.01))
        assert.same({sockets.errno.ETIMEDOUT, 'Connection timed out'}, {near:errno(), near:error()})
        assert_fails('TimedOut', fiber.with_timeout(0.01, near.read, near, 5))
        local reader = begin(near.read_exactly, near, 5)
        reader:cancel()
        assert_fails('FiberIsCancelled', reader:await())
        assert.equal('ha', near:read('a'))
        far:write('\n')
        assert.equal('lf\n', near:read('\n'))
    end))

    it('takes what has arrived even in a cancelled fiber', test(function()
        local near, far = pair()
        local reader = begin(function()
            pcall(near.read, near, 1)
            far:write('x')
            fiber.shield(near.readable, near)
            return near:read(1)
        end)
        reader:cancel()
        assert.same({true, 'x'}, {reader:await()})
    end))

    it('has one timeout for the whole call, however often bytes come', sockets.virtual(function()
        local near, far = pair()
        local dripper = begin(function()
            while far:write('x') do
                fiber.sleep(0.001)
            end
        end)
        assert_fails('TimedOut', near:read('\n', 0.03))
        dripper:cancel()
    end))

    it('tries once for timeout 0, without letting others run', test(function()
        local near, far = pair()
        local has_run = false
        fiber.new(function() has_run = true end)
        assert_fails('TimedOut', near:read(1, 0))
        assert_fails('TimedOut', near:read(1, -1))
        assert.is_false(has_run)
        far:write('x')
        assert.is_true(near:readable())
        assert.equal('x', near:read(1, 0))
    end))

    it('refuses more than 16 MiB without a delimiter, unless told otherwise', test(function()
        local near, far = pair()
        fiber.create(far.write, far, FLOOD .. '\nfour\nfour\n')
        helpers.assert_contains(assert_fails('EMSGSIZE', near:read('\n')), 'limit of 16777216')
        assert.equal(#FLOOD + 1, #near:read({delimiter = '\n', chunk = 2 * #FLOOD}))
        near:set_limit(5)
        assert.equal('four\n', near:read('\n'))
        near:set_limit(4)
        assert_fails('EMSGSIZE', near:read({delimiter = '\n'}))
        assert_raises('limit of 4 bytes', near:lines())
        assert.equal('four\n', near:read(5))
    end))

    it('reports a reset', test(function()
        local near, far = pair()
        local reader = begin(near.read, near, 1)
        assert.same({true, 0}, {far:linger(true, 0)})
        far:close()
        assert_fails('ECONNRESET', select(2, reader:await()))
    end))

    it('wakes a reader whose bytes another reader has fetched', test(function()
        local near, far = pair()
        local parked = begin(near.read, near, '\n')
        far:write('one\ntwo\n')
        local first
        repeat
            first = near:read('\n', 0)
        until first
        assert.same({'one\n', true, 'two\n'}, {first, parked:await()})
    end))

    it('lets timers and deadlines through while data never runs out', test(function()
        local zeros = sockets.keep(fiber.io.open('/dev/zero'))
        assert_fails('TimedOut', zeros:read({}, 0.005))
        assert_fails('TimedOut', zeros:read({}, 0))
        assert_fails('TimedOut', fiber.with_timeout(0.005, function()
            while zeros:read(1000) do end -- luacheck: ignore 542
        end))
    end))
end)

describe('stream:read_exactly', function()
    it('fails at an early end, and leaves the bytes', test(function()
        local stream = stream_of('abcde')
        assert.equal('ab', stream:read_exactly(2))
        helpers.assert_contains(assert_fails('EndOfStream', stream:read_exactly(4)), 'after 3')
        assert.equal('cde', stream:read_exactly(3))
    end))
end)

describe('stream:read_some', function()
    it('waits for a byte, and gives what has come', test(function()
        local near, far = pair()
        assert_fails('TimedOut', near:read_some(nil, 0.001))
        local reader = begin(near.read_some, near, 2)
        far:write('abcde')
        far:close()
        assert.same({{true, 'ab'}, 'cde', ''},
            {{reader:await()}, near:read_some(), near:read_some()})
    end))
end)

describe('stream:lines', function()
    it('leaves out a byte order mark at the start, which read keeps', test(function()
        local MARK = '\239\187\191'
        assert.same({'a', MARK .. 'b'}, all_lines(stream_of(MARK .. 'a\r\n' .. MARK .. 'b')))
        assert.same({}, all_lines(stream_of(MARK)))
        assert.equal(MARK .. 'a', stream_of(MARK .. 'a'):read({}))
    end))

    it('takes LF, CRLF and a missing last newline', test(function()
        for _, text in ipairs({'a\n\nb\rc\n', 'a\r\n\r\nb\rc\r\n', 'a\r\n\nb\rc'}) do
            assert.same({'a', '', 'b\rc'}, all_lines(stream_of(text)))
        end
        assert.same({}, all_lines(stream_of('')))
    end))

    it('raises a timeout, and can go on afterwards', test(function()
        local near, far = pair()
        local next_line = near:lines(0.01)
        far:write('be')
        assert.equal('TimedOut', helpers.error_of(next_line).type)
        far:write('gun\n')
        near:readable()
        assert.equal('begun', next_line())
    end))
end)

describe('stream:write', function()
    it('tells how much went out when it times out or is cancelled', test(function()
        local near, far = pair()
        local written = assert_fails('TimedOut', near:write(FLOOD, 0)).written
        assert.is_true(written > 0)
        assert.equal(written, #far:read(written))

        local writer = begin(near.write, near, FLOOD)
        writer:cancel()
        written = assert_fails('FiberIsCancelled', writer:await()).written
        near:close()
        assert.equal(written, #far:read({}))
    end))

    it('tells the caller of with_timeout too', sockets.virtual(function()
        local near, far = pair()
        local _, err = fiber.with_timeout(1, near.write, near, FLOOD)
        near:close()
        assert.same({'TimedOut', #far:read({})}, {err.type, err.written})
    end))

    it('tells them too if the deadline passed while the fiber was computing', test(function()
        local near, far = pair()
        local _, err = fiber.with_timeout(0.001, function()
            local stop = fiber.now() + 0.002
            repeat until fiber.now() > stop
            return near:write(FLOOD, 0)
        end)
        near:close()
        assert.same({'TimedOut', #far:read({})}, {err.type, err.written})
    end))

    it('fails if it was queued behind one that was cut short', test(function()
        local near, far = pair()
        local torn = helpers.waiting(near.write, near, FLOOD)
        local queued = {begin(near.write, near, 'one'), begin(near.write, near, 'two')}
        torn:cancel()
        for _, writer in ipairs(queued) do
            local err = select(3, writer:await())
            helpers.assert_contains(err, 'the write before this one was cut short')
            assert.equal(0, err.written)
        end
        near:close()
        assert.equal(select(2, torn:await()).written, #far:read({}))
    end))

    it('keeps the writes of several fibers apart and in order', test(function()
        local near, far = pair()
        local size = #FLOOD / 2
        begin(near.write, near, ('a'):rep(size))
        assert.equal(0, select(2, near:write('late', 0.001)).written)
        begin(near.write, near, ('b'):rep(size))
        begin(near.write, near, 'c')
        assert.is_true(far:read(2 * size + 1) == ('a'):rep(size) .. ('b'):rep(size) .. 'c')
    end))

    it('goes on while another fiber waits to read', test(function()
        local near, far = pair()
        local reader, writer = begin(near.read, near, 2), begin(near.write, near, FLOOD)
        assert.equal(#FLOOD, #far:read(#FLOOD))
        far:write('ok')
        assert.same({{true, #FLOOD}, {true, 'ok'}}, {{writer:await()}, {reader:await()}})
    end))

    it('works in a cancelled fiber if it need not wait', test(function()
        local near, far = pair()
        begin(function()
            pcall(helpers.block)
            near:write('bye')
        end):cancel()
        assert.equal('bye', far:read(3))
    end))

    it('gives an error for a closed peer, and no SIGPIPE', function()
        assert.equal('32\t32\n', process.output([[
            local function errno_of(stream)
                while stream:write('x') do fiber.sleep(0.001) end
                return select(2, stream:write('x')).errno
            end
            local server = fiber.socket.tcp_server('127.0.0.1', 0, function() end)
            print(errno_of(fiber.socket.tcp_connect('127.0.0.1', server:name().port)),
                errno_of(fiber.io.spawn({'true'}).stdin))
            server:close()
        ]], {prefix = 'env --default-signal=PIPE'}))
    end)
end)

describe('a stream', function()
    it('wakes all its waiters when it is closed', test(function()
        local near = pair()
        local waiters = {
            begin(near.read, near, 1), begin(near.read_exactly, near, 1),
            begin(near.readable, near), begin(near.write, near, FLOOD),
            begin(near.write, near, 'queued'),
        }
        local borrower = helpers.waiting(fiber.wait_fd, near:fd(), 'r')
        local line_reader = begin(all_lines, near)
        assert.same({true, true}, {near:close(), near:close()})
        for _, waiter in ipairs(waiters) do
            assert_fails('Closed', select(2, waiter:await()))
        end
        assert.same({true, {}}, {line_reader:await()})
        assert.is_true(borrower:is_done())
        assert_fails('EBADF', select(2, borrower:await()))
        assert_raises('attempt to use closed socket', near.read, near, 1)
        assert_raises('attempt to use closed socket', near.write, near, 'x')
        assert.equal('closed stream', tostring(near))
    end))

    it('is closed when it is collected', test(function()
        local ended = fiber.channel(1)
        local port = sockets.serve(function(connection) ended:put(connection:read(1)) end)
        fiber.async(function() fiber.socket.tcp_connect(sockets.HOST, port) end):await()
        collectgarbage()
        collectgarbage()
        assert.equal('', ended:get())
    end))

    it('survives a finalizer that closes it in the middle of a read', test(function()
        local on_collect = require('fiber.base.vm').on_collect
        local line = ('x'):rep(30000)
        for _ = 1, 5 do
            local stream = stream_of((line .. '\n'):rep(4))
            assert.is_true(stream:readable())
            on_collect(function() stream:close() end)
            collectgarbage('restart')
            for received in stream:lines() do
                assert.is_true(received == line)
            end
            collectgarbage('stop')
            stream:close()
        end
    end))

    it('can shut one direction down', test(function()
        local near, far = pair()
        assert.is_true(near:shutdown('w'))
        assert.equal('', far:read(1))
        far:write('x')
        assert.equal('x', near:read(1))
        assert_fails('EPIPE', near:write('x'))
        local reader = begin(near.read, near, 1)
        assert.is_true(near:shutdown('R'))
        assert.same({true, ''}, {reader:await()})
    end))

    it('is readable for buffered bytes, unless a read has found them too few', test(function()
        local near, far = pair()
        assert.is_false((near:readable(0)))
        assert.is_true(near:writable(0))
        far:write('one\ntw')
        near:read('\n')
        assert.is_true(near:readable(0))
        near:read('\n', 0)
        assert.is_false((near:readable(0.005)))
        far:write('o')
        assert.is_true(near:readable())
    end))

    it('has sysread and syswrite, which never wait', test(function()
        local near, far = pair()
        assert_fails('EAGAIN', near:sysread())
        assert.equal(3, far:syswrite('abc'))
        near:readable()
        assert.same({'a', 'bc'}, {near:sysread(1), near:sysread()})
        assert.is_true(near:syswrite(FLOOD) < #FLOOD)
        repeat until not near:syswrite(FLOOD)
        assert.equal(sockets.errno.EAGAIN, near:errno())
    end))

    it('tells its addresses and options', test(function()
        local near, far = pair()
        assert.same(near:name(), far:peer())
        assert.equal(('fd %d, aka %s, peer 127.0.0.1:%d')
            :format(near:fd(), tostring(near:name()), far:name().port), tostring(near))
        assert.same({1, 1},
            {near:getsockopt('tcp', 'TCP_NODELAY'), far:getsockopt('SOL_TCP', 'TCP_NODELAY')})
        assert.is_true(near:setsockopt('SOL_SOCKET', 'SO_KEEPALIVE', false))
        assert.equal(0, near:getsockopt('SOL_SOCKET', 'SO_KEEPALIVE'))
    end))

    it('names what is wrong with an argument', test(function()
        local near = pair()
        local many = {}
        for index = 1, 17 do
            many[index] = 'x'
        end
        for _, case in ipairs({
            {'size must be', 'read'}, {'got -1', 'read', -1}, {'got NaN', 'read', 0 / 0},
            {'got 1.5', 'read_exactly', 1.5}, {'not empty', 'read', ''},
            {"unknown option 'chunks'", 'read', {chunks = 1}}, {'at least 1', 'set_limit', 0},
            {'delimiter must be', 'read', {delimiter = {}}}, {'data must be', 'write', {}},
            {'delimiter must be', 'read', {delimiter = {'a', nil, 'b'}}},
            {'at most 16', 'read', {delimiter = many}}, {'timeout must', 'read', 1, 0 / 0},
            {'timeout must', 'write', 'x', {}}, {'timeout must', 'lines', 'L'},
            {'at least 1', 'read_some', 0}, {'size must be', 'set_buffer', -1},
            {'how must be', 'shutdown', 'x'}, {'option must be', 'getsockopt', 'tcp', 'NAGLE'},
        }) do
            assert_raises(case[1], near[case[2]], near, case[3], case[4])
        end
        for name, method in pairs(getmetatable(near).__index) do
            local err = helpers.error_of(method, 'not a stream')
            assert(err:match("with ':'"), name)
        end
    end))
end)
