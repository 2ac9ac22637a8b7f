local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local luasocket = require('socket')
local sockets = require('spec.support.sockets')

local assert_fails, assert_raises = sockets.assert_fails, helpers.assert_raises
local begin, pair, test = sockets.begin, sockets.pair, sockets.test

-- The descriptor of a connection that is neither readable nor writable, and a function that closes
-- it without telling the scheduler.
local function foreign_descriptor()
    local held = sockets.keep(fiber.channel())
    local port = sockets.serve(function() held:get() end)
    local connection = sockets.keep(require('socket.core').tcp())
    assert(connection:connect(sockets.HOST, port))
    connection:settimeout(0)
    repeat
        connection:send(sockets.FLOOD)
    until not fiber.wait_fd(connection, 'w', 0.05)
    return connection:getfd(), function() connection:close() end
end

describe('fiber.wait_fd', function()
    it("may be a script's first I/O, after a long turn", function()
        assert.equal('w\nw\n', require('spec.support.process').output([[
            fiber.yield()
            for _ = 1, 2 do
                local done = os.clock() + 0.05
                repeat until os.clock() >= done
                print(fiber.wait_fd(1, 'w'))
            end
        ]]))
    end)

    it('gives the modes that are ready', test(function()
        local near, far = pair()
        assert.equal('w', fiber.wait_fd(near:fd(), 'rw'))
        local waiters = {begin(fiber.wait_fd, near:fd(), 'r'), begin(fiber.wait_fd, near:fd(), 'R')}
        far:write('x')
        assert.same({{true, 'r'}, {true, 'r'}}, {{waiters[1]:await()}, {waiters[2]:await()}})
        assert.equal('rw', fiber.wait_fd({getfd = function() return near:fd() end}, 'rw', 0))
    end))

    it('sees a hang-up, and takes a file as ready', test(function()
        local cat = sockets.keep(fiber.io.spawn({'cat'}))
        local waiter = begin(fiber.wait_fd, cat.stdout:fd(), 'r')
        cat.stdin:close()
        assert.same({true, 'r'}, {waiter:await()})
        assert.equal('r', fiber.wait_fd(sockets.keep(fiber.io.open('Makefile')):fd(), 'r'))
    end))

    it('times out and is cancelled', test(function()
        local fd = pair():fd()
        assert_fails('TimedOut', fiber.wait_fd(fd, 'r', 0))
        assert_fails('TimedOut', fiber.wait_fd(fd, 'r', 0.005))
        assert_fails('TimedOut', fiber.with_timeout(0.005, fiber.wait_fd, fd, 'r'))
        local waiter = begin(fiber.wait_fd, fd, 'r')
        waiter:cancel()
        assert_fails('FiberIsCancelled', waiter:await())
    end))

    it('fails for a descriptor that is not open', test(function()
        assert_fails('EBADF', fiber.wait_fd(1000000, 'r'))
        local closed = luasocket.udp()
        closed:close()
        assert_fails('EBADF', fiber.wait_fd(closed, 'r'))
    end))

    it('fails when the descriptor is closed before the loop has seen it', test(function()
        local fd, close = foreign_descriptor()
        fiber.new(close)
        assert_fails('EBADF', fiber.wait_fd(fd, 'r'))
    end))

    it('fails when the descriptor is closed during the wait', test(function()
        local fd, close = foreign_descriptor()
        local waiter = begin(fiber.wait_fd, fd, 'r')
        close()
        assert_fails('EBADF', select(2, waiter:await()))
    end))

    it('fails when the number has gone to another file meanwhile', test(function()
        local fd, close = foreign_descriptor()
        local waiter = begin(fiber.wait_fd, fd, 'r')
        close()
        repeat
            local successor = sockets.keep(luasocket.udp4())
        until successor:getfd() == fd
        assert_fails('EBADF', select(2, waiter:await()))
    end))

    it('fails when closed descriptors live on in a child, and one becomes ready', function()
        assert.equal('9\n9\n', require('spec.support.process').output([[
            local function bound()
                local udp = require('socket').udp4()
                assert(udp:setsockname('127.0.0.1', 0))
                return udp
            end
            local first, second, sender = bound(), bound(), bound()
            local host, port = first:getsockname()
            CHILD = io.popen('cat', 'w')
            for _, udp in ipairs({first, second}) do
                fiber.create(function() print(select(2, fiber.wait_fd(udp, 'r')).errno) end)
            end
            fiber.step()
            first:close()
            second:close()
            sender:sendto('x', host, port)
        ]]))
    end)

    it("fails for the loop's own descriptors, even once libev has replaced one", function()
        assert.equal('0\n', require('spec.support.process').output([[
            local function bound()
                local udp = require('socket').udp4()
                assert(udp:setsockname('127.0.0.1', 0))
                return udp
            end
            local spare, shared, sender = bound(), bound(), bound()
            local first, host, port = spare:getfd(), shared:getsockname()
            fiber.wait_fd(shared, 'r', 0.001)
            local child = io.popen('cat', 'w')
            spare:close()
            shared:close()
            sender:sendto('x', host, port)
            fiber.wait_fd(sender, 'r', 0.005)
            local others = 0
            for fd = first, first + 4 do
                local _, err = fiber.wait_fd(fd, 'r', 0.001)
                -- The script's own, or one that it has inherited from the suite.
                local mode = require('lfs').attributes(('/dev/fd/%d'):format(fd), 'mode')
                local is_foreign = mode and mode ~= 'other'
                others = others + ((is_foreign or err and err.errno == 9) and 0 or 1)
            end
            child:close()
            print(others)
        ]]))
    end)

    it('fails for the descriptor that holds the loop', function()
        assert.equal('9\n', require('spec.support.process').output(
            "print(select(2, fiber.wait_fd(fiber.pollfd(), 'w', 60)).errno)"))
    end)

    it('fails when another waiter, for the other mode, gives up and closes it', test(function()
        local fd, close = foreign_descriptor()
        local reader = begin(fiber.wait_fd, fd, 'r')
        assert_fails('TimedOut', fiber.wait_fd(fd, 'w', 0.005))
        close()
        assert_fails('EBADF', select(2, reader:await()))
    end))

    it('fails when a stream that owns the descriptor is closed', sockets.virtual(function()
        local near = pair()
        local reader = begin(fiber.wait_fd, near:fd(), 'r')
        begin(near.write, near, sockets.FLOOD)
        fiber.test.settle()
        near:close()
        assert_fails('EBADF', select(2, reader:await()))
    end))

    it('names what is wrong with an argument', function()
        assert_raises('fd must be', fiber.wait_fd, '0', 'r')
        assert_raises('got 1.5', fiber.wait_fd, 1.5, 'r')
        assert_raises('getfd', fiber.wait_fd, io.stdin, 'r')
        assert_raises("got 'read'", fiber.wait_fd, 0, 'read')
        assert_raises('got NaN', fiber.wait_fd, 0, 'r', 0 / 0)
    end)
end)
