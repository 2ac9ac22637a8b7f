local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local process = require('spec.support.process')
local sockets = require('spec.support.sockets')

local assert_raises, waiting = helpers.assert_raises, helpers.waiting

describe('the manual clock', function()
    before_each(function() fiber.configure({clock = 'manual'}) end)
    after_each(function() fiber.configure({clock = 'real'}) end)

    local function frame(seconds)
        fiber.advance(seconds)
        fiber.step()
    end

    it('moves timers, deadlines and the clocks only when it is advanced', function()
        local start, wall = fiber.now(), fiber.time()
        local sleeper = waiting(fiber.sleep, 0.001)
        local limited = waiting(fiber.with_timeout, 1, helpers.block)
        fiber.step(0.01)
        assert.same({start, false}, {fiber.now(), sleeper:is_done(), fiber.next_timeout()})
        frame(0.75)
        assert.same({true, false}, {sleeper:is_done(), limited:is_done()})
        frame(0.25)
        assert.same({true, 1, 1}, {limited:is_done(), fiber.now() - start, fiber.clock() - start})
        assert.near(1, fiber.time() - wall, 1e-3)
    end)

    it('ends a sleep in the frame in which it is due', function()
        local sleeper, frames = waiting(fiber.sleep, 1), 0
        repeat
            frame(1 / 60)
            frames = frames + 1
        until sleeper:is_done()
        assert.equal(60, frames)
    end)

    it('takes over the timers that run, and hands them back with the time going on', function()
        fiber.configure({clock = 'real'})
        local first, second = waiting(fiber.sleep, 50), waiting(fiber.sleep, 150)
        fiber.configure({clock = 'manual'})
        frame(100)
        local now = fiber.now()
        fiber.configure({clock = 'real'})
        assert.same({true, false}, {first:is_done(), second:is_done()})
        assert.is_true(fiber.now() >= now and fiber.now() < now + 20)
        assert.near(40, fiber.next_timeout(), 10.1)
        assert.is_false(fiber.with_timeout(0.001, helpers.block))
        second:cancel()
        second:await()
    end)

    it('lets HTTP go on during a pause #curl', function()
        local server = assert(fiber.socket.tcp_server(sockets.HOST, 0, function(connection)
            connection:read('\r\n\r\n')
            connection:write('HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok')
        end))
        local client = fiber.http.new({proxy = ''})
        assert.equal('ok',
            client:get(('http://%s:%d/'):format(sockets.HOST, server:name().port)).body)
        client:close()
        server:drain()
    end)

    it('makes a sleep of the main fiber a deadlock, and holds up no shutdown', function()
        assert.equal('Deadlock\ncleaned up\ntrue\tmanual\ttrue\ncleaned up\n', process.output([[
            fiber.configure({clock = 'manual'})
            print(select(2, pcall(fiber.sleep, 0.001)).type)
            local function actor()
                pcall(fiber.sleep, 1000)
                fiber.shield(fiber.sleep, 0.001)
                print('cleaned up')
            end
            fiber.create(actor)
            print(fiber.shutdown(30), fiber.configure().clock, fiber.now() == fiber.now())
            fiber.create(actor)]]))
    end)

    it('names a misuse', function()
        for _, seconds in ipairs({-1, math.huge, 0 / 0, 'soon'}) do
            assert_raises('fiber.advance(seconds)', fiber.advance, seconds)
        end
        assert_raises("'real' or 'manual'", fiber.configure, {clock = 'virtual'})
        assert_raises('a clock of its own', fiber.test.run, print)
        fiber.configure({clock = 'real'})
        assert_raises("clock = 'manual'", fiber.advance, 1)
        assert_raises('a clock of its own', fiber.test.run,
            function() fiber.configure({clock = 'manual'}) end)
    end)
end)
