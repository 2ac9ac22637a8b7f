-- fiber.pollfd, next_timeout, step and shutdown, as a host with a loop of its own uses them.
local helpers = require('spec.support.helpers')
local native = require('spec.support.native')
local process = require('spec.support.process')

-- `readable` is the host's poll. A script that waits for it without limit hangs if it is not told.
local function output(source)
    return process.output([[
        local fd = assert(fiber.pollfd())
        local function readable(timeout)
            return #require('socket').select({{getfd = function() return fd end}}, nil, timeout) > 0
        end
        local function settle()
            repeat fiber.step() until not readable(0)
        end
        local function drive(is_done)
            while not is_done() do
                readable(fiber.next_timeout())
                fiber.step()
            end
        end
    ]] .. source)
end

describe('fiber.pollfd', function()
    it('stays the same, and is quiet while fibers only wait', function()
        assert.equal('true\tfalse\n', output([[
            local ch = fiber.channel()
            fiber.create(ch.get, ch)
            fiber.create(fiber.sleep, 1000)
            local server = fiber.socket.tcp_server('127.0.0.1', 0, print)
            settle()
            print(fd == fiber.pollfd(), readable(0.02))
            fiber.shutdown()
        ]]))
    end)

    for name, act in pairs({
        ['fiber.new'] = 'fiber.new(tostring, 1)',
        ['a fiber that yields'] = 'fiber.create(fiber.yield)',
        put = 'ch:put(1)', close = 'ch:close()', signal = 'cond:signal()',
        cancel = 'sleeper:cancel()', wakeup = 'sleeper:wakeup()', resolve = 'promise:resolve()',
    }) do
        it("tells of a fiber that the host's own call made ready: " .. name, function()
            assert.equal('false\ttrue\t0\tfalse\n', output([[
                local ch, cond, promise = fiber.channel(), fiber.cond(), fiber.promise()
                fiber.create(ch.get, ch)
                fiber.create(cond.wait, cond)
                fiber.create(promise.await, promise)
                local sleeper = fiber.create(fiber.sleep, 1000)
                settle()
                local before = readable(0)
            ]] .. act .. [[
                local after, timeout = readable(0), fiber.next_timeout()
                settle()
                print(before, after, timeout, readable(0))
                fiber.shutdown()
            ]]))
        end)
    end

    for name, wait in pairs({
        ['a socket'] = [[
            local server = fiber.socket.tcp_server('127.0.0.1', 0, function(s) s:write('x') end)
            assert(fiber.socket.tcp_connect('127.0.0.1', server:name().port):read(1) == 'x')
            server:close()]],
        ['a lookup'] = "assert(fiber.socket.getaddrinfo('localhost', 80))",
        ['a child'] = "assert(fiber.io.run({'true'}))",
        ['a signal'] = [[
            local signals = fiber.signal('USR1')
            fiber.io.run({'sh', '-c', 'kill -USR1 $PPID'})
            signals:get()]],
        ['a thread'] = [[
            local threads = fiber.executor.threads({size = 1})
            threads:submit('os.time'):await()
            threads:close()]],
        ['a timer, with next_timeout'] = 'fiber.sleep(0.002)',
    }) do
        it('is all that a host needs for ' .. name, function()
            assert.equal('done\n', output([[
                local is_done
                fiber.create(function() ]] .. wait .. [[ is_done = true end)
                drive(function() return is_done end)
                print('done')
            ]]))
        end)
    end
end)

describe('fiber.next_timeout', function()
    it('is nil, the time to the nearest timer or deadline, or 0', function()
        assert.equal('nil\n1000\n100\n0\nnil\n', output([[
            local function show()
                local timeout = fiber.next_timeout()
                print(timeout and ('%d'):format(math.ceil(timeout / 100 - 0.01) * 100))
            end
            fiber.create(fiber.sleep, math.huge)
            show()
            fiber.create(fiber.sleep, 1000)
            show()
            fiber.create(fiber.with_timeout, 100, fiber.sleep, 2000)
            show()
            fiber.new(tostring, 1)
            show()
            fiber.shutdown()
            show()
        ]]))
    end)
end)

describe('fiber.step with a budget', function()
    it('goes on while fibers are ready, and no longer', function()
        assert.equal('1\n50\n', output([[
            local turns = 0
            fiber.new(function()
                for _ = 1, 50 do
                    turns = turns + 1
                    fiber.yield()
                end
                fiber.sleep(1000)
            end)
            fiber.step()
            print(turns)
            fiber.step(0, 1000)
            print(turns)
            fiber.shutdown()
        ]]))
    end)

    it('comes back from fibers that are always ready, and leaves the host alerted', function()
        assert.equal('true\ttrue\ttrue\n', output([[
            fiber.new(function() while true do fiber.sleep(0) end end)
            local start = fiber.clock64()
            print(fiber.step(0, 0.005), fiber.clock64() - start >= 5000, readable(0))
            fiber.shutdown()
        ]]))
    end)

    it('leaves ready fibers for the next step, in order', function()
        assert.equal('true\t30\n', output([[
            local done = 0
            for number = 1, 30 do
                fiber.new(function()
                    local start = fiber.now()
                    repeat until fiber.now() - start > 0.001
                    done = done + (done == number - 1 and 1 or 0)
                end)
            end
            fiber.step(0, 0.004)
            local in_first = done
            while fiber.step(0, 0.004) do end
            print(in_first <= 5, done)
        ]]))
    end)

    it('refuses what is no time', function()
        helpers.assert_raises('fiber.step([timeout [, budget]])', require('fiber').step, 0, {})
    end)
end)

describe('fiber.shutdown', function()
    it('cancels every fiber, waits for its clean-up, and leaves the module usable', function()
        assert.equal('cleaned\ncleaned\nhandler\ntrue\ntrue\tagain\n', output([[
            local function work()
                pcall(fiber.sleep, 1000)
                fiber.shield(fiber.sleep, 0.001)
                print('cleaned')
            end
            fiber.create(work)
            fiber.create(work):set_daemon(true)
            fiber.lowlevel.on_shutdown(function() print('handler') end)
            print(fiber.shutdown())
            print(fiber.async(function() fiber.sleep(0) return 'again' end):await())
        ]]))
    end)

    it('gives up at its timeout, and can be called again', function()
        assert.equal('false\ntrue\n', output([[
            local ch = fiber.channel()
            fiber.create(fiber.shield, ch.get, ch, 1000)
            print(fiber.shutdown(0.001))
            ch:put(true)
            print(fiber.shutdown(1000))
        ]]))
    end)

    it('is for the main fiber', function()
        helpers.assert_contains(process.run('fiber.create(fiber.shutdown)').stderr,
            'only from the main fiber')
    end)
end)

describe('the libuv example #native #debian', function()
    it('wakes for input and timers, and takes no turns in between #real_time', function()
        local host = process.quote(native.compile('examples/embed/libuv_host.c', 'libuv_host',
            native.link_vm .. ' -luv'))
        local function run(input)
            local result = process.shell(input .. ' | ' .. host .. ' examples/embed/reminders.lua')
            assert.same({0, ''}, {result.status, result.stderr})
            local printed, turns = result.stdout:match('^(.-)(%d+) turns\n$')
            return printed, tonumber(turns)
        end
        local printed, turns = run([[printf '0.2 tea\r\nsoon\n0 toast']])
        assert.equal('expected SECONDS TEXT, got: soon\nreminder: toast\nreminder: tea\n', printed)
        assert.is_true(turns <= 10, turns)
        assert.equal(select(2, run('true')), select(2, run('sleep 0.2')))
    end)
end)
