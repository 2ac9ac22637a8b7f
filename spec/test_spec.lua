local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local process = require('spec.support.process')
local test = require('fiber.test')

local assert_contains, assert_raises, error_of =
    helpers.assert_contains, helpers.assert_raises, helpers.error_of

local function here()
    return 'test_spec.lua:' .. debug.getinfo(2, 'l').currentline
end

local function start_daemon(...)
    local f = fiber.new(...)
    f:set_daemon(true)
    return f
end

local function virtual_seconds(fn, options)
    return test.run(function()
        local start = fiber.now()
        fn()
        return fiber.now() - start
    end, options)
end

describe('test.run', function()
    it('returns the results', function()
        assert.same({n = 3, 1, nil, 3}, helpers.pack(test.run(function() return 1, nil, 3 end)))
    end)

    it('moves every clock by exactly the time slept', function()
        local clock = require('fiber.tarantool.clock')
        local clocks = {fiber.now, fiber.clock, fiber.time, clock.monotonic, clock.realtime}
        test.run(function()
            for _, read in ipairs(clocks) do
                local start = read()
                for _ = 1, 3600 do
                    fiber.sleep(1)
                end
                assert.equal(3600, read() - start)
            end
        end)
    end)

    it('runs timeouts, deadlines and the ages of waits on that clock', function()
        test.run(function()
            local waiter = fiber.create(function() fiber.channel():get(100) end)
            assert.is_false(fiber.with_timeout(60, function()
                fiber.sleep(45)
                assert.equal(15, fiber.time_left())
                helpers.block()
            end))
            assert_contains(fiber.dump(), 'waiting in channel:get for 60.000 s')
            waiter:cancel()
        end)
    end)

    it('keeps the usual order without a seed', function()
        local function program()
            local log, ch = {}, fiber.channel()
            fiber.scope(function(scope)
                for id = 1, 5 do
                    scope:spawn(function()
                        for step = 1, 200 do
                            log[#log + 1] = id
                            local _ = (step + id) % 3 == 0 and fiber.yield()
                                or step % 2 == 0 and ch:put(id, 0) or ch:get(0)
                        end
                    end)
                end
            end)
            return table.concat(log)
        end
        assert.equal(program(), test.run(program))
    end)

    it('raises the error of any fiber unchanged, and at once', function()
        local failure, has_gone_on = {}, false
        for _, start in ipairs({fiber.new, fiber.create}) do
            assert.equal(failure, error_of(test.run, function()
                start(error, failure)
                fiber.sleep(1)
                has_gone_on = true
            end))
        end
        assert.equal(failure, error_of(test.run, function() error(failure) end))
        assert.is_false(has_gone_on)
    end)

    it('raises an error that was never awaited or joined', function()
        for _, start in ipairs({fiber.async, helpers.spawn}) do
            assert.equal('lost', error_of(test.run, function()
                start(error, 'lost', 0)
                fiber.yield()
                collectgarbage()
            end))
        end
        test.run(function()
            fiber.async(error, 'seen'):await()
            helpers.spawn(error, 'seen'):join()
        end)
    end)

    it('raises for a deadlock, which the test cannot catch', function()
        local place
        local err = error_of(test.run, function()
            place = here() pcall(function() fiber.cond():wait() end)
        end)
        assert.equal('Deadlock', err.type)
        assert_contains(err, "'test' waits in cond:wait at spec/" .. place)
        assert.equal('Deadlock', error_of(test.run, function() fiber.sleep(math.huge) end).type)
    end)

    it('finds a deadlock behind a daemon that ticks', function()
        assert_raises('only daemons', test.run, function()
            start_daemon(function() while true do fiber.sleep(1) end end)
            helpers.block()
        end)
    end)

    it('raises for a fiber that is left over, and unwinds it', function()
        local has_unwound = false
        local err = assert_raises('left fibers behind', test.run, function()
            fiber.new(function()
                fiber.name('straggler')
                has_unwound = not pcall(fiber.sleep, 10)
            end)
        end)
        assert_contains(err, "'straggler' waits in fiber.sleep")
        assert.is_true(has_unwound)
    end)

    it('lets a fiber end that needs no more time, and cancels daemons', function()
        local count, log = helpers.count_fibers(), {}
        test.run(function()
            fiber.new(function() fiber.yield() log[1] = 'ended' end)
            start_daemon(function()
                pcall(helpers.block)
                fiber.shield(fiber.sleep, 100)
                log[2] = 'cleaned up'
            end)
        end)
        assert.same({'ended', 'cleaned up'}, log)
        assert.equal(count, helpers.count_fibers())
    end)

    it('does not give up on a fiber whose cancelled wait succeeded after all', function()
        assert.equal('unwound\n', process.output([[
            local ch = fiber.channel(1)
            fiber.create(function() pcall(fiber.sleep, 100) ch:put(true) end)
            fiber.create(function() ch:get() pcall(fiber.sleep, 100) print('unwound') end)
            fiber.shutdown()]]))
    end)

    it('gives up on a fiber that will not end', function()
        local result = process.run([[
            for _, stubborn in ipairs({
                function() while true do pcall(fiber.sleep, 1) end end,
                function() fiber.shield(function() fiber.channel():get() end) end,
                function() fiber.shield(function() while true do fiber.sleep(1) end end) end,
            }) do
                print((pcall(fiber.test.run, function() fiber.create(stubborn) end)))
            end
            print(next(fiber.info(), fiber.id()), (next(fiber.info())) == fiber.id())]])
        assert.same({0, 'false\nfalse\nfalse\nnil\ttrue\n'}, {result.status, result.stdout})
        assert.equal(3, select(2, result.stderr:gsub('is abandoned', '')))
    end)

    it('fails for what would make the exit status 1, and leaves that alone', function()
        local result = process.run([[
            for _, fn in ipairs({
                function() fiber.create(function()
                    fiber.self():set_daemon(true)
                    while true do pcall(fiber.sleep, 1) end
                end) end,
                function() fiber.configure({on_error = false}) fiber.create(error, 'lost', 0) end,
            }) do
                print(select(2, pcall(fiber.test.explore, fn)).message:match('abandoned') or 'lost')
            end]])
        assert.same({0, 'abandoned\nlost\n'}, {result.status, result.stdout})
    end)

    it('moves the clock for a fiber that spins', function()
        assert.equal(3, virtual_seconds(function()
            local ticker = fiber.async(function() for _ = 1, 3 do fiber.sleep(1) end end)
            repeat fiber.yield() until ticker:is_done()
        end))
    end)

    it('leaves the clocks, on_error and the timers from before as they were', function()
        local before, on_error = fiber.now(), fiber.configure().on_error
        local bystander = fiber.async(fiber.sleep, 600)
        fiber.yield()
        assert.is_true(fiber.with_timeout(600, test.run, function() fiber.sleep(86400) end))
        error_of(test.run, helpers.block)
        assert.is_false(bystander:is_done())
        assert.is_true(fiber.now() - before < 600 and fiber.next_timeout() <= 600)
        assert.is_true(math.abs(fiber.time() - os.time()) < 60)
        assert.equal(on_error, fiber.configure().on_error)
        bystander:cancel()
        bystander:await()
    end)

    it('leaves a limiter and a ticker from before it working', function()
        local limiter, ticks = fiber.limiter(1000), fiber.ticker(0.001)
        test.run(function()
            ticks:get()
            limiter:acquire()
        end)
        assert.is_true(limiter:acquire(10))
        assert.is_true(ticks:recv(10) and ticks:recv(10))
        ticks:close()
        fiber.yield()
    end)

    it('works from any fiber, and is ended by its cancellation', function()
        local count = helpers.count_fibers()
        assert.same({true, 5},
            {fiber.async(virtual_seconds, function() fiber.sleep(5) end):await()})
        local runner
        runner = fiber.async(test.run, function()
            runner:cancel()
            helpers.block()
        end)
        assert.equal('FiberIsCancelled', select(2, runner:await()).type)
        assert.equal(count, helpers.count_fibers())
    end)

    it('names a misuse', function()
        assert_raises('fn must be a function', test.run)
        assert_raises('seed must be a whole number', test.run, print, {seed = 0.5})
        assert_raises("unknown option 'sede'", test.run, print, {sede = 1})
        assert_raises('runs must be', test.explore, print, {runs = 0})
        assert_raises('seconds must be', test.explore, print, {seconds = -1})
        assert_raises('check must be a function', test.cancel_each_wait, print, 1)
        assert_raises('running already', test.run, function() test.run(print) end)
        assert_raises('only under test.run', test.settle)
    end)
end)

describe('virtual time', function()
    local function with_server(handler, fn)
        local server = assert(fiber.socket.tcp_server('127.0.0.1', 0, handler))
        local client = assert(fiber.socket.tcp_connect('127.0.0.1', server:name().port, 1))
        fn(client)
        client:close()
        server:close()
    end

    it('stands still for an exchange on loopback, and jumps when both ends wait', function()
        assert.equal(3630, virtual_seconds(function()
            with_server(function(connection)
                for line in connection:lines() do
                    fiber.sleep(tonumber(line))
                    connection:write('done\n')
                end
            end, function(client)
                for _, seconds in ipairs({0, 0, 3600, 0}) do
                    client:write(seconds .. '\n')
                    assert.equal('done\n', client:read('\n', seconds + 0.001))
                end
                assert.equal('TimedOut', select(2, client:read('\n', 30)).type)
            end)
        end, {patience = 1e6}))
    end)

    it('jumps for local peers of any kind, with several fibers on one socket', function()
        local path = os.tmpname()
        os.remove(path)
        local function exchange(host, port)
            local server = assert(fiber.socket.tcp_server(host, port, function(connection)
                fiber.sleep(100)
                -- Nagle's rule would hold the second back.
                connection:setsockopt('IPPROTO_TCP', 'TCP_NODELAY', false)
                for line in connection:lines() do
                    connection:write(line)
                    connection:write('\n')
                end
            end))
            local client = assert(fiber.socket.tcp_connect(host, server:name().port))
            local function ask() return client:write('a\n') and client:read('\n', 101) end
            for _ = 1, 20 do
                assert.same({'a\n', 'a\n'}, (fiber.gather({ask, ask})))
            end
            client:close()
            server:drain()
        end
        assert.equal(300, virtual_seconds(function()
            exchange('127.0.0.1', 0)
            exchange('unix/', path)
            local server, client = fiber.socket.udp(), fiber.socket.udp()
            assert(server:bind('127.0.0.1', 0))
            fiber.new(function()
                local data, from = server:recvfrom()
                fiber.sleep(100)
                server:sendto(from.host, from.port, data)
                server:close()
            end)
            assert(client:sendto('127.0.0.1', server:name().port, 'a'))
            assert.equal('a', (client:recvfrom(1, 101)))
            client:close()
        end, {patience = 1e6}))
    end)

    it('jumps at the same cost beside idle sockets', function()
        local function seconds_beside(count)
            return test.run(function()
                local server = fiber.socket.tcp_server('127.0.0.1', 0, function(c) c:read(1) end)
                local clients = {}
                for number = 1, count do
                    clients[number] =
                        assert(fiber.socket.tcp_connect('127.0.0.1', server:name().port))
                end
                local start = os.clock()
                for _ = 1, 1000 do fiber.sleep(1) end
                local spent = os.clock() - start
                for _, client in ipairs(clients) do client:close() end
                server:drain()
                return spent
            end)
        end
        assert.is_true(seconds_beside(200) < 4 * seconds_beside(2) + 0.05)
    end)

    describe('waits for a process that it did not start', function()
        local function with_peer(source, fn)
            local path = process.temporary_file("local fiber = require('fiber') "
                .. 'local function announce(port) print(port) io.stdout:flush() end ' .. source)
            local peer = assert(io.popen(process.interpreter .. ' ' .. path))
            finally(function()
                peer:close()
                os.remove(path)
            end)
            return test.run(function() return fn(peer:read('*n')) end, {patience = 20})
        end

        local SLOW_SERVER = [[
            local done = fiber.channel(1)
            announce(fiber.socket.tcp_server('127.0.0.1', 0, function(connection)
                connection:read('\n')
                fiber.sleep(0.03)
                connection:write('HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\npong')
                done:put(true)
            end):name().port)
            done:get(10)
            os.exit(0)]]

        it('over UDP', function()
            assert.equal('pong', with_peer([[
                local server = fiber.socket.udp()
                server:bind('127.0.0.1', 0)
                announce(server:name().port)
                local _, from = server:recvfrom(9, 10)
                fiber.sleep(0.03)
                server:sendto(from.host, from.port, 'pong')]], function(port)
                local client = fiber.socket.udp()
                assert(client:sendto('127.0.0.1', port, 'ping'))
                return client:recvfrom(9, 30), client:close()
            end))
        end)

        it('from the last write, though the reader has waited for long', function()
            assert.equal('HTTP', with_peer(SLOW_SERVER, function(port)
                local client = assert(fiber.socket.tcp_connect('127.0.0.1', port))
                local reply = helpers.waiting(client.read, client, 4)
                -- Or outlasting the patience would take real time.
                require('fiber.core').simulation.advance(100)
                client:write('ping\n')
                return select(2, reply:await(30)), client:close()
            end))
        end)

        it('over HTTP #curl', function()
            assert.equal('pong', with_peer(SLOW_SERVER, function(port)
                local client = fiber.http.new({proxy = ''})
                local _, response =
                    fiber.with_timeout(30, client.get, client, 'http://127.0.0.1:' .. port)
                return response.body, client:close()
            end))
        end)
    end)

    it('waits for the answer of a child', function()
        test.run(function()
            local _, result = fiber.with_timeout(50, fiber.io.run,
                {'sh', '-c', 'sleep 0.06; echo a'})
            assert.equal('a\n', result.stdout)
        end, {patience = 50})
    end)

    it('jumps once a child has been silent for too long', function()
        assert.near(3600, virtual_seconds(function()
            local child = assert(fiber.io.spawn({'sleep', '1000'}))
            assert.equal('TimedOut', select(2, child.stdout:read(1, 3600)).type)
            child:close()
        end, {patience = 0.01}), 50)
    end)

    it('jumps beside a task that is only parked', function()
        local pool, input = fiber.executor.threads({size = 1}), fiber.shared_channel()
        finally(function() pool:close() end)
        assert.is_true(fiber.with_timeout(8, test.run, function()
            local stage = pool:submit(function(channel) return channel:get() end, input)
            fiber.sleep(3600)
            input:put('late')
            assert.same({true, 'late'}, {stage:await(0.001)})
        end))
    end)

    it('stands still for a thread task and a blocking call', function()
        local pool = fiber.executor.threads({size = 1})
        finally(function() pool:close() end)
        assert.equal(0, virtual_seconds(function()
            start_daemon(fiber.sleep, 0.001)
            assert.is_true(pool:submit(function() os.execute('sleep 0.03') end):await(0.002))
            for _ = 1, 20 do
                assert.is_table(fiber.fio.listdir('spec'))
            end
        end, {patience = 0}))
    end)
end)

describe('test.settle', function()
    it('returns when all others wait, with no time passed', function()
        assert.equal(0, virtual_seconds(function()
            local steps = 0
            local worker = fiber.new(function()
                for _ = 1, 1000 do
                    fiber.yield()
                    steps = steps + 1
                end
                fiber.sleep(1e-9)
                steps = -1
            end)
            test.settle()
            assert.equal(1000, steps)
            worker:cancel()
        end))
    end)
end)

describe('a seed', function()
    local PROGRAM = [[
        local function program()
            local log, tasks, a, b = {}, {}, fiber.channel(99), fiber.channel(99)
            for name in ('one two three four five six'):gmatch('%a+') do
                tasks[name] = function()
                    a:put(1) b:put(2)
                    fiber.yield()
                    log[#log + 1] = name .. fiber.select({{get = a}, {get = b}}) .. fiber.time()
                    fiber.sleep(0.1)
                end
            end
            fiber.gather(tasks)
            return table.concat(log, ' ')
        end
        for seed = 1, 20 do print(fiber.test.run(program, {seed = seed})) end]]

    it("lets an older fiber's timer fire between the runs of a search", function()
        assert.equal('woken\n', process.output([[
            local sleeper = fiber.create(function() fiber.sleep(0.001) print('woken') end)
            repeat
                fiber.test.run(function() end, {seed = 1})
            until sleeper:status() == 'dead']]))
    end)

    it('gives the same run in a new process, whatever ran before, and others differ', function()
        local output = process.output(PROGRAM)
        assert.equal(output, process.output([[
            local noise = fiber.new(function() while true do fiber.sleep(0.05) end end)
            noise:set_daemon(true)
            for _ = 1, 1000 do fiber.yield() end
            -- The noise is asleep, and then overdue when the first run begins.
            while fiber.next_timeout() == 0 do fiber.yield() end
            os.execute('sleep 0.05') ]] .. PROGRAM))
        local seen = {}
        for line in output:gmatch('[^\n]+') do
            assert.is_nil(seen[line])
            seen[line] = true
        end
    end)
end)

describe('test.explore', function()
    it('reaches every order of two yielders', function()
        local orders, count = {}, 0
        test.explore(function()
            local log = {}
            fiber.scope(function(scope)
                for id = 1, 2 do
                    scope:spawn(function()
                        for _ = 1, 2 do
                            log[#log + 1] = id
                            fiber.yield()
                        end
                    end)
                end
            end)
            count = count + (orders[table.concat(log)] and 0 or 1)
            orders[table.concat(log)] = true
        end, {runs = 100})
        assert.equal(6, count)
    end)

    it("keeps the order of a channel's waiters, of unequal timers, and of fiber.create", function()
        test.explore(function()
            local ch, got, woken = fiber.channel(), {}, {}
            for id = 1, 4 do
                local has_started, has_gone_on = false, false
                fiber.create(function()
                    has_started = true
                    fiber.yield()
                    has_gone_on = true
                    got[id] = ch:get()
                    fiber.sleep(5 - id)
                    woken[#woken + 1] = id
                end)
                assert(has_started and not has_gone_on)
                test.settle()
            end
            for id = 1, 4 do
                ch:put(id)
            end
            fiber.sleep(5)
            assert.same({{1, 2, 3, 4}, {4, 3, 2, 1}}, {got, woken})
        end, {seconds = 0.05})
    end)

    it('lets no fiber that spins starve the one that it waits for', function()
        local runs = 0
        test.explore(function()
            local other = fiber.async(fiber.yield)
            repeat fiber.yield() until other:is_done()
            runs = runs + 1
        end, {runs = 30})
        assert.equal(30, runs)
    end)

    it('lets less than 0.1 s pass while fibers are ready, and none in test.settle', function()
        local most = 0
        test.explore(function()
            local start = fiber.now()
            start_daemon(function() while true do fiber.sleep(0.01) end end)
            for _ = 1, 5 do fiber.yield() end
            local passed = fiber.now() - start
            most = math.max(most, passed)
            fiber.new(fiber.yield)
            test.settle()
            assert(fiber.now() - start == passed)
        end, {seconds = 0.05})
        assert.near(0.09, most, 1e-6)
    end)

    it('does a fixed amount of work, which `seconds` scales', function()
        local function count_runs(seconds)
            local runs = 0
            test.explore(function()
                runs = runs + 1
                fiber.gather({fiber.yield, fiber.yield})
            end, {seconds = seconds})
            return runs
        end
        local runs = count_runs(0.01)
        assert.equal(runs, count_runs(0.01))
        assert.near(4, count_runs(0.04) / runs, 0.2)
    end)

    it('gives the schedule of a failure by fiber, file and line', function()
        local held_at, id
        local err = error_of(test.explore, function()
            fiber.name('slow\none')
            id = fiber.id()
            assert(fiber.with_timeout(0.05, function()
                held_at = here() fiber.yield()
            end))
        end)
        local line = "%d ms: fiber %d 'slow\\none' %s spec/" .. held_at
        assert.equal(line:format(0, id, 'is held back at') .. '\n'
            .. line:format(50, id, 'goes on from'), err.schedule)
        assert_contains(err, 'is held back at')
        assert.equal('the usual order', error_of(test.explore, error).schedule)
    end)

    it("leaves busted's failures and pendings what they are", function()
        local path = process.temporary_file([[
            local test = require('fiber.test')
            for _, tool in ipairs({test.run, test.explore, test.cancel_each_wait}) do
                it('fails', function() tool(function() assert.equal(1, 2) end) end)
                it('is pending', function() tool(function() pending('later') end) end)
            end]])
        os.rename(path, path .. '.lua')
        local result = process.shell(('%s "$(command -v busted)" --output=plainTerminal %s.lua')
            :format(process.interpreter, path))
        os.remove(path .. '.lua')
        assert_contains(result.stdout, '0 successes / 3 failures / 0 errors / 3 pending')
        assert_contains(result.stdout, 'test.run(fn, {seed = 0}) replays it')
    end)
end)

describe('test.cancel_each_wait', function()
    it("cancels at each wait in turn, a scope's children's too, and last at none", function()
        local reached, log = 0, {}
        assert.equal(5, test.cancel_each_wait(function()
            reached = 0
            fiber.sleep(1)
            reached = 1
            fiber.scope(function(scope)
                scope:spawn(function()
                    fiber.channel():get(1)
                    reached = 2
                    fiber.yield()
                    reached = 3
                end)
            end)
        end, function() log[#log + 1] = reached end))
        assert.same({0, 1, 1, 2, 3}, log)
    end)

    it("names the wait's file and line", function()
        local is_held, place = false, nil
        local err = error_of(test.cancel_each_wait, function()
            fiber.sleep(1)
            is_held = true
            place = here() fiber.cond():wait(1)
            is_held = false
        end, function() assert(not is_held, 'still held') end)
        assert_contains(err, 'wait 2, in cond:wait at spec/' .. place)
        assert_contains(err, 'still held')
        assert.equal(2, err.wait)
    end)

    it('finds a leak that needs an order too, and passes its twin', function()
        local queued
        local function program(is_fixed)
            local lock = fiber.semaphore(1)
            local function request(checks)
                for _ = 1, checks do fiber.yield() end
                if not lock:acquire(0) then
                    queued = queued + 1
                    local ok, err = pcall(lock.acquire, lock)
                    queued = queued - ((ok or is_fixed) and 1 or 0)
                    if not ok then error(err) end
                end
                fiber.lowlevel.finally(lock.release, lock, fiber.yield)
            end
            queued = 0
            fiber.scope(function(scope) scope:spawn(request, 0) scope:spawn(request, 3) end)
        end
        local function check() assert(queued == 0, 'the count leaks') end
        local err = assert_raises('the count leaks', test.cancel_each_wait, program, check)
        assert_contains(err.schedule, 'is held back')
        test.cancel_each_wait(function() program(true) end, check, {seconds = 0.05})
    end)

    it('fails for a fiber that the cancellation leaves behind', function()
        assert_raises('left fibers behind', test.cancel_each_wait, function()
            local ch = fiber.channel()
            fiber.new(ch.put, ch, true)
            fiber.sleep(1)
            ch:get()
        end)
    end)
end)
