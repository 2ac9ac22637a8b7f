-- The rules of a stream, over TLS.
local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local make_certificates = require('spec.support.certificates')
local process = require('spec.support.process')
local socket = require('fiber.socket')
local sockets = require('spec.support.sockets')
local tls = require('fiber.tls')

local test, assert_fails = sockets.test, sockets.assert_fails
local results_of = sockets.results_of

describe('a TLS stream', function()
    local files, pattern

    setup(function()
        files = make_certificates()
        local lines = {}
        for number = 1, 150000 do
            lines[number] = number
        end
        pattern = table.concat(lines, '\0\255\n')
    end)
    teardown(function() files.remove() end)

    local function secure(near, far)
        local accepted = fiber.async(tls.wrap, far, files.of('server', {server = true}))
        assert(tls.wrap(near, {ca_file = files.ca, host = 'localhost'}))
        return near, assert(results_of(accepted))
    end

    -- With little room, so that records are cut in the middle.
    local function pair()
        local near, far = sockets.pair()
        near:setsockopt('SOL_SOCKET', 'SO_SNDBUF', 40000)
        far:setsockopt('SOL_SOCKET', 'SO_SNDBUF', 40000)
        return secure(near, far)
    end

    -- Also returns the two ends of the wire between them, which carries only the handshake itself.
    local function tapped_pair()
        local near, near_wire = sockets.pair()
        local far_wire, far = sockets.pair()
        local function relay(from, to)
            while from:readable() do
                to:write(from:sysread())
            end
        end
        fiber.scope(function(scope)
            scope:spawn(relay, near_wire, far_wire)
            scope:spawn(relay, far_wire, near_wire)
            secure(near, far)
            scope:cancel()
        end)
        return near, far, near_wire, far_wire
    end

    local function next_record(wire)
        local head = wire:read(5)
        return head .. wire:read(head:byte(4) * 256 + head:byte(5))
    end

    it('carries bulk both ways at once', test(function()
        local near, far = pair()
        local writers =
            {fiber.async(near.write, near, pattern), fiber.async(far.write, far, pattern)}
        local reader = fiber.async(near.read, near, #pattern)
        assert.is_true(far:read(#pattern) == pattern and results_of(reader) == pattern)
        assert.same({#pattern, #pattern}, {results_of(writers[1]), results_of(writers[2])})
    end))

    it('loses nothing to a timeout or a cancellation, even within a record', test(function()
        local near, far, near_wire, far_wire = tapped_pair()
        near:write('one ')
        near:write('line\n')
        far_wire:write(next_record(near_wire))
        local record = next_record(near_wire)
        for position = 1, #record - 1, 9 do
            assert_fails('TimedOut', far:read('\n', 0.001))
            assert_fails('TimedOut', fiber.with_timeout(0.001, far.read, far, '\n'))
            far_wire:write(record:sub(position, math.min(position + 8, #record - 1)))
        end
        far_wire:write(record:sub(-1))
        assert.equal('one line\n', far:read('\n'))
    end))

    it('keeps its limit', test(function()
        local near, far = pair()
        far:set_limit(4)
        near:write('too long\n')
        assert_fails('EMSGSIZE', far:read('\n'))
        assert.equal('too long\n', far:read(9))
    end))

    it('is readable for data, and not for a session ticket', test(function()
        local near, far = pair()
        assert_fails('TimedOut', near:readable(0.01))
        assert_fails('EAGAIN', near:sysread())
        far:write(('x'):rep(16000))
        for _ = 1, 16 do
            assert.is_true(near:readable())
            assert.equal(1000, #near:read(1000))
        end
        assert_fails('TimedOut', near:readable(0))
    end))

    for name, finish in pairs({
        ['is left alone'] = function() end,
        ['is shut down'] = function(stream) stream:shutdown('W') end,
        ['is closed'] = function(stream) stream:close() end,
    }) do
        it('delivers just what a failed write has counted, if it ' .. name, test(function()
            local near, far = pair()
            local written = assert_fails('TimedOut', near:write(pattern, 0)).written
            assert.is_true(written > 0 and written < #pattern)
            finish(near)
            assert.is_true(far:read(written) == pattern:sub(1, written))
            near:close()
            assert.equal('', far:read(1))
        end))
    end

    it('takes other bytes after a write that was cut short', test(function()
        local near, far = pair()
        local cancelled = fiber.async(near.write, near, pattern)
        far:readable()
        cancelled:cancel()
        local _, err = cancelled:await()
        local writer = fiber.async(near.write, near, 'other')
        assert.is_true(far:read(err.written + 5) == pattern:sub(1, err.written) .. 'other')
        assert.equal(5, results_of(writer))
    end))

    it('never mixes writes', test(function()
        local near, far = pair()
        for _, letter in ipairs({'a', 'b', 'c'}) do
            fiber.new(near.write, near, letter:rep(300000))
        end
        for _, letter in ipairs({'a', 'b', 'c'}) do
            assert.is_true(far:read(300000) == letter:rep(300000))
        end
    end))

    it('ends cleanly at a close, and goes on the other way after a shutdown', test(function()
        local near, far = pair()
        near:write('question')
        assert.is_true(near:shutdown('W'))
        assert_fails('EPIPE', near:write('more'))
        assert.same({'question', ''}, {far:read({}), (far:read(1))})
        far:write('answer')
        far:close()
        assert.same({'answer', ''}, {near:read({}), (near:read(1))})
    end))

    it('ends a read at its own shutdown', test(function()
        local near = pair()
        local reader = sockets.begin(near.read, near, 1)
        near:shutdown('R')
        assert.equal('', results_of(reader))
    end))

    it('tells a cut from a close, and keeps what has come', test(function()
        local near, far, near_wire, far_wire = tapped_pair()
        near:write('line\npart')
        far_wire:write(next_record(near_wire))
        far_wire:shutdown('W')
        assert.equal('line\n', far:read('\n'))
        helpers.assert_contains(assert_fails('Truncated', far:read('\n')), 'close_notify')
        assert.equal('Truncated', helpers.error_of(far:lines()).type)
        assert.equal('part', far:sysread())
        assert_fails('Truncated', far:read(1))
    end))

    it('is reset, not closed cleanly, after linger(true, 0)', test(function()
        local near, far = pair()
        near:linger(true, 0)
        near:close()
        assert_fails('ECONNRESET', far:read(1))
        assert_fails('ECONNRESET', far:read(1))
    end))

    it('fails for good at a damaged record', test(function()
        local near, far, near_wire, far_wire = tapped_pair()
        near:write('data')
        local record = next_record(near_wire)
        far_wire:write(record:sub(1, -2) .. string.char((record:byte(-1) + 1) % 256))
        helpers.assert_contains(assert_fails('TlsError', far:read(1)), 'bad record mac')
        assert_fails('TlsError', far:write('x'))
    end))

    it('fails to write to a peer that has left, and can still read', test(function()
        local near, far = pair()
        far:write('goodbye')
        far:close()
        local _, err = near:write(pattern)
        assert.same({'SystemError', true}, {err.type, err.may_have_arrived})
        assert.equal('goodbye', near:read(7))
    end))

    it('delivers an upload whose sender closes without ever reading', test(function()
        local received = fiber.promise()
        local server = sockets.keep(tls.server(sockets.HOST, 0, function(connection)
            received:resolve(connection:read({}))
        end, files.of('server')))
        local client = assert(tls.connect(sockets.HOST, server:name().port, {ca_file = files.ca}))
        client:write(pattern)
        client:close()
        assert.is_true(results_of(received) == pattern)
    end))

    for name, ending in pairs({
        ['its script ends'] = '',
        ['collected'] = "stream = nil collectgarbage() require('fiber.io').stdin:read(1)",
    }) do
        it('is not reset by a late ticket, once it is closed and ' .. name, test(function()
            local ends = sockets.keep(fiber.channel())
            local port = sockets.serve(function(connection)
                ends:put(connection)
                ends:put('until the test ends')
            end)
            local script = process.temporary_file(([[
                local stream = require('fiber.tls').connect('127.0.0.1', %d, {verify_peer = false})
                stream:setsockopt('SOL_SOCKET', 'SO_SNDBUF', 200000)
                stream:write(('x'):rep(200000))
                stream:close()
                print('closed') io.stdout:flush()
            ]]):format(port) .. ending)
            local client = sockets.keep(fiber.io.spawn(
                {'sh', '-c', 'exec ' .. process.interpreter .. ' ' .. script}))
            local far = ends:get()
            far:readable()
            local accepted = sockets.begin(tls.wrap, far, files.of('server', {server = true}))
            -- No fiber runs meanwhile, so the handshake ends, with a ticket, after the close.
            repeat
                os.execute('sleep 0.01')
            until client.stdout:read('\n', 0)
            assert.equal(200000, #assert(results_of(accepted):read({})))
            client.stdin:close()
            assert.equal(0, client:wait())
            os.remove(script)
        end))
    end

    it('wakes its waiters when it is closed', test(function()
        local near, far = pair()
        local reader = sockets.begin(near.read, near, 1)
        local writer = sockets.begin(near.write, near, sockets.FLOOD)
        near:linger(true, 0)
        near:close()
        assert_fails('Closed', results_of(reader))
        assert_fails('Closed', results_of(writer))
        far:close()
    end))

    it('is closed cleanly when it is collected', test(function()
        local ends = sockets.keep(fiber.channel())
        local port = sockets.serve(function(connection)
            ends:put(assert(tls.wrap(connection, files.of('server', {server = true}))):read({}))
        end)
        fiber.async(function()
            tls.wrap(socket.tcp_connect(sockets.HOST, port), {verify_peer = false}):write('dropped')
        end):await()
        collectgarbage()
        collectgarbage()
        assert.equal('dropped', ends:get())
    end))

    it('is not given to a child', test(function()
        helpers.assert_raises('encrypted', fiber.io.spawn, {'true'}, {stdout = (pair())})
    end))
end)
