-- LuaSocket's own calls under fiber.luasocket.
local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local peers = require('spec.support.peers')
local process = require('spec.support.process')
local socket = require('socket')
local virtual = require('spec.support.virtual')

local pack, waiting = helpers.pack, helpers.waiting

describe('fiber.luasocket', function()
    local opened, listener, port

    local function keep(sock)
        opened[#opened + 1] = assert(sock)
        return sock
    end

    local function pair()
        return keep(socket.connect('127.0.0.1', port)), keep(listener:accept())
    end

    local function results_of(call)
        local outcome = pack(call:await())
        assert(outcome[1], outcome[2])
        return {outcome[2], outcome[3], outcome[4]}
    end

    local function udp_receiver()
        local receiver = keep(socket.udp())
        assert(receiver:setsockname('127.0.0.1', 0))
        return receiver
    end

    before_each(function()
        opened = {}
        listener = keep(socket.bind('127.0.0.1', 0))
        port = select(2, listener:getsockname())
    end)

    after_each(function()
        for _, sock in ipairs(opened) do
            sock:close()
        end
        peers.stop_all()
    end)

    it('closes without a reset, though input is unread', function()
        local near, far = pair()
        assert(far:send('greeting') and near:send('request'))
        socket.select({near})
        near:close()
        assert.same({'request'}, {far:receive('*a')})
        assert.equal(1, far:send('x'))
    end)

    it('leaves what the calls return as it was', function()
        local path = 'spec/scripts/luasocket/transcript.lua'
        local plain = process.run_file(path)
        local installed =
            process.run_file(path, {flags = [[-e "require('fiber').luasocket.install()"]]})
        assert.same({0, ''}, {plain.status, plain.stderr})
        assert.same(plain, installed)
    end)

    it('can be installed again, and says what it lacks', function()
        local near = pair()
        local receive = near.receive
        fiber.luasocket.install()
        assert.equal(receive, near.receive)
        helpers.assert_contains(
            process.run('package.preload.socket = error fiber.luasocket.install()').stderr,
            'lua-socket')
    end)

    it('takes over sockets that were made before it', function()
        assert.equal('30\tline\n', process.output([[
            local socket = require('socket')
            local listener = assert(socket.bind('127.0.0.1', 0))
            local near = assert(socket.connect('127.0.0.1', (select(2, listener:getsockname()))))
            near:settimeout(30)
            fiber.luasocket.install()
            fiber.new(function() listener:accept():send('line\n') end)
            print(math.floor((near:gettimeout())), (near:receive()))
        ]]))
    end)

    it('receives each pattern in pieces', virtual(function()
        for _, case in ipairs({
            {'*l', nil, 'abcd'}, {'*l', '>', '>abcd'}, {4, nil, 'ab\rc'}, {4, '>', '>ab\r'},
            {'*a', '>', '>ab\rcd\r\nef'},
        }) do
            local near, far = pair()
            far:setoption('tcp-nodelay', true)
            local call = waiting(near.receive, near, case[1], case[2])
            for character in ('ab\rcd\r\nef'):gmatch('.') do
                far:send(character)
                fiber.test.settle()
            end
            far:close()
            assert.same({case[3]}, results_of(call))
        end
    end))

    it('sends more than the buffers hold, both ways at once', function()
        local near, far = pair()
        local text = ('0123456789abcde'):rep(600000)
        local results = fiber.gather({
            function() return near:send(text, 2, -2) end,
            function() return far:send(text) end,
            function() return far:receive(#text - 2) == text:sub(2, -2) end,
            function() return near:receive(#text) == text end,
        })
        assert.same({#text - 1, #text, true, true}, results)
    end)

    it('lets a lone timeout limit the call, and block each wait when total is set', function()
        local function receive_drip(block, total, size)
            local near = keep(socket.connect('127.0.0.1', peers.dripping('', 'x').port))
            near:send('GET\r\n\r\n')
            near:settimeout(block, 'b')
            near:settimeout(total, 't')
            return (select(2, near:receive(size)))
        end
        assert.equal('timeout', receive_drip(0.03, nil, 1e6))
        assert.equal('timeout', receive_drip(nil, 0.03, 1e6))
        assert.equal('timeout', receive_drip(60, 0.03, 1e6))
        assert.is_nil(receive_drip(60, 60, 10))
        local near = pair()
        near:settimeout(0.01, 'b')
        near:settimeout(600, 't')
        assert.same({nil, 'timeout', ''}, {near:receive()})
    end)

    it('reports a reset with what came before it', function()
        local near = keep(socket.connect('127.0.0.1', peers.resetting('par').port))
        near:send('GET\r\n\r\n')
        assert.same({nil, 'closed', 'par'}, {near:receive()})
    end)

    it('times out, cancels and closes a connect that hangs', function()
        local full = keep(socket.bind('127.0.0.1', 0, 0))
        local host, full_port = full:getsockname()
        keep(socket.connect(host, full_port))
        local sock = keep(socket.tcp())
        sock:settimeout(0.02)
        assert.same({nil, 'timeout'}, {sock:connect(host, full_port)})
        peers.assert_no_leak(function()
            assert.is_false((fiber.with_timeout(0.01, socket.connect, host, full_port)))
            sock = socket.tcp()
            local call = waiting(sock.connect, sock, host, full_port)
            sock:close()
            assert.same({nil, 'closed'}, results_of(call))
        end)
    end)

    it('waits for datagrams', function()
        local receiver, sender = udp_receiver(), udp_receiver()
        local call = waiting(receiver.receivefrom, receiver)
        assert(sender:sendto('ping', receiver:getsockname()))
        local data, host, from_port = (table.unpack or unpack)(results_of(call))
        assert.same({'ping', '127.0.0.1', tonumber((select(2, sender:getsockname())))},
            {data, host, from_port})
    end)

    it('waits on Unix sockets', function()
        local unix, path = require('socket.unix'), os.tmpname()
        os.remove(path)
        local server, near = keep(unix.stream()), keep(unix.stream())
        assert(server:bind(path) and server:listen())
        local accepting = waiting(server.accept, server)
        assert(near:connect(path))
        os.remove(path)
        local receiving = waiting(near.receive, near)
        keep(results_of(accepting)[1]):send('line\n')
        assert.same({'line'}, results_of(receiving))
    end)

    it('sleeps only the fiber', function()
        local call = waiting(socket.sleep, 600)
        call:cancel()
        assert.equal('FiberIsCancelled', select(2, call:await()).type)
    end)

    it('wakes every waiter on close, though the descriptor is used again', function()
        local near, far = pair()
        local receiver = udp_receiver()
        far:send('part')
        local calls = {
            waiting(near.receive, near, '*a'), waiting(near.send, near, ('x'):rep(3e7)),
            waiting(listener.accept, listener), waiting(receiver.receive, receiver),
        }
        for _, sock in ipairs({near, listener, receiver}) do
            sock:close()
            udp_receiver()
        end
        assert.same({nil, 'closed', 'part'}, results_of(calls[1]))
        for _, call in ipairs(calls) do
            assert.equal('closed', results_of(call)[2])
        end
    end)

    it('loses nothing to a cancelled receive', function()
        local near, far = pair()
        far:send('one\r\ntwo\nthree')
        socket.select({near})
        assert.is_false((fiber.with_timeout(0.005, near.receive, near, 100, 'prefix')))
        assert.equal(near, socket.select({near}, nil, 0)[1])
        assert.equal('>one', near:receive('*l', '>'))
        assert.equal('>tw', near:receive(3, '>'))
        assert.equal('o', near:receive())
        assert.is_false((fiber.with_timeout(0.005, near.receive, near)))
        far:close()
        assert.equal('three', near:receive('*a'))
        assert.is_false(near:dirty())
    end)

    it('lets a deadline end a loop that never has to wait', function()
        local sender, receiver = udp_receiver(), udp_receiver()
        assert(sender:setpeername(receiver:getsockname()))
        assert.is_false((fiber.with_timeout(0.01, function()
            while sender:send('x') do
                receiver:receive()
            end
        end)))
    end)

    describe('socket.select', function()
        it('waits for the first of several, or for any object with getfd', function()
            local quiet = pair()
            local near, far = pair()
            local wrapper = {getfd = function() return near:getfd() end}
            local call = waiting(socket.select, {quiet, wrapper, listener})
            far:send('x')
            assert.same({{wrapper, [wrapper] = 1}, {}}, results_of(call))
        end)

        it('ends on cancellation and on close, and leaves no fiber', function()
            local near, before = pair(), helpers.count_fibers()
            assert.is_false((fiber.with_timeout(0.005, socket.select, {near, listener})))
            local call = waiting(socket.select, {near, listener})
            near:close()
            assert.same({{}, {}, 'closed'}, results_of(call))
            assert.equal(before, helpers.count_fibers())
        end)

        it('refuses what is no list or number', function()
            helpers.assert_raises('recvt must be a table', socket.select, listener)
            helpers.assert_raises('timeout must be a number', socket.select, {}, {}, 0 / 0)
        end)
    end)

    it('lets the others run while a loop polls', function()
        local near, far = pair()
        local sender, limit = fiber.async(far.send, far, 'x'), fiber.now() + 30
        near:settimeout(0)
        repeat assert(fiber.now() < limit) until near:receive(1)
        assert(sender:await())
    end)

    it('is not woken from socket.sleep or socket.select by a stray wakeup', function()
        for _, call in ipairs({{socket.sleep, 100}, {socket.select, {listener}, {}, 100}}) do
            local f = helpers.spawn(call[1], (table.unpack or unpack)(call, 2))
            for _ = 1, 5 do
                fiber.yield()
                f:wakeup()
            end
            f:cancel()
            assert.equal('FiberIsCancelled', select(2, f:join()).type)
        end
    end)

    describe('socket.protect', function()
        it('passes a cancellation on, and closes only what the call had opened', function()
            local older, connected = pair(), fiber.channel(1)
            local call = fiber.async(socket.protect(function()
                connected:put(socket.try(socket.connect('127.0.0.1', port)))
                socket.try(older:receive())
            end))
            local newer = connected:get()
            call:cancel()
            local ok, err = call:await()
            assert.same({false, 'FiberIsCancelled'}, {ok, err.type})
            assert.same({true, true}, {older:getfd() >= 0, newer:getfd() < 0})
        end)
    end)
end)
