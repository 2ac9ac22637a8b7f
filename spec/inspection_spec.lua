local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local virtual = require('spec.support.virtual')
local process = require('spec.support.process')

local assert_contains = helpers.assert_contains

local function wait_here(ch)
    ch:get()
    return debug.getinfo(1, 'l').currentline - 1
end

-- Parks a fiber in wait_here. Returns what `inspect` made of it, and the place of the wait.
local function while_parked(inspect, wrap)
    local ch = fiber.channel()
    local f = helpers.spawn(wrap and wrap(wait_here) or wait_here, ch)
    f:name('parked')
    fiber.yield()
    local seen = inspect(f)
    ch:close()
    return seen, 'inspection_spec.lua:' .. select(2, f:join())
end

local function lua_frames(f)
    local frames = {}
    for _, frame in ipairs(f:info().backtrace) do
        frames[#frames + 1] = frame.L
    end
    return table.concat(frames, '\n')
end

describe('info', function()
    it("begins the caller's backtrace with its own code", function()
        assert.matches('inspection_spec.lua', fiber.info()[fiber.id()].backtrace[1].L, 1, true)
    end)

    it('has the Lua backtrace of a waiting fiber', function()
        assert_contains(while_parked(lua_frames))
    end)

    it('has it when the fiber waits inside a coroutine', function()
        assert_contains(while_parked(lua_frames, coroutine.wrap))
    end)

    it("names the fiber's own function, if that is a global", function()
        assert.equal('true\n', process.output([[
            function serve_forever() fiber.sleep(100) end
            local f = fiber.create(serve_forever)
            local frames = ''
            for _, frame in ipairs(f:info().backtrace) do frames = frames .. (frame.L or '') end
            print(frames:find("'serve_forever'") ~= nil)
            f:cancel()]]))
    end)

    it('leaves it out on request', function()
        assert.is_nil(fiber.info({bt = false})[fiber.id()].backtrace)
        assert.is_nil(fiber.self():info({backtrace = false}).backtrace)
    end)
end)

describe('dump', function()
    it('says who waits for what, since when and where', function()
        local text, place = while_parked(fiber.dump)
        assert.matches("fiber %d+ 'parked': waiting in channel:get for %d+%.%d+ s", text)
        assert_contains(text, place)
        assert_contains(text, ': running')
    end)

    local function entry_of(text, name)
        return (assert((text .. '\nfiber'):match("'" .. name .. "'.-\nfiber"), text))
    end

    it("names the key, the peer and the starter, and none of the library's frames", function()
        fiber.test.run(function()
            local server = assert(fiber.socket.tcp_server('127.0.0.1', 0, function(connection)
                connection:read(1)
            end))
            local port = server:name().port
            local client = assert(fiber.socket.tcp_connect('127.0.0.1', port))
            local gathering = fiber.async(function()
                fiber.name('gatherer')
                fiber.gather({users = function()
                    fiber.name('reader')
                    fiber.with_timeout(100, function() client:read(1) end)
                end})
            end)
            fiber.sleep(7)
            local text = fiber.dump()
            assert.matches(("waiting in stream:read for 7.000 s, on fd %%d+ "
                .. '%%(peer 127.0.0.1:%d%%), '
                .. "as task 'users' of fiber.gather, started by fiber %%d+ 'gatherer'\n"
                .. '\tspec/inspection_spec.lua:%%d+\n\tspec/inspection_spec.lua:%%d+\nfiber')
                :format(port), entry_of(text, 'reader'))
            assert_contains(text, ('(at 127.0.0.1:%d)'):format(port))
            assert.is_nil(text:find('lua/fiber/', 1, true) or text:find('[C]', 1, true))
            gathering:cancel()
            client:close()
            server:close()
        end)
    end)

    it("names a task's key, however long", function()
        fiber.test.run(function()
            local key = ('key'):rep(40)
            local gathering = fiber.async(fiber.gather,
                {[key] = helpers.block, [true] = helpers.block})
            fiber.test.settle()
            assert_contains(fiber.dump(), "as task '" .. key .. "' of")
            assert_contains(fiber.dump(), 'as task true of')
            gathering:cancel()
        end)
    end)

    it("names a request's URL, without its secrets #curl", function()
        fiber.test.run(function()
            local server = assert(fiber.socket.tcp_server('127.0.0.1', 0, function(connection)
                connection:read({})
            end))
            local place, client = '127.0.0.1:' .. server:name().port, fiber.http.new({proxy = ''})
            local request = fiber.async(client.get, client, 'http://a:secret@' .. place .. '/b?c')
            fiber.test.settle()
            assert_contains(fiber.dump(), ', for GET http://' .. place .. '/b, ')
            request:cancel()
            client:close()
            server:close()
        end)
    end)

    it('lists fibers with one traceback once, on request', function()
        fiber.test.run(function()
            local ch = fiber.channel()
            for _ = 1, 100 do
                fiber.create(wait_here, ch):name('worker')
                fiber.sleep(1)
            end
            local text = fiber.dump({group = true})
            assert.matches("100 fibers 'worker' %(%d+, [%d, ]+%.%.%.%): waiting in channel:get "
                .. "for 1.000 to 100.000 s, started by fiber %d+ 'test'", text)
            assert.equal(1, select(2, text:gsub('channel:get', '')))
            assert.equal(100, select(2, fiber.dump():gsub('channel:get', '')))
            ch:close()
        end)
        helpers.assert_raises("unknown option 'grouped'", fiber.dump, {grouped = true})
    end)

    it("names a thread pool's running tasks", function()
        local pool, ch = fiber.executor.threads({size = 1}), fiber.shared_channel()
        local task = pool:submit(function(meeting) meeting:get() meeting:get() end, ch)
        ch:put('it runs')
        local text = fiber.dump()
        ch:close()
        task:await()
        pool:close()
        assert.matches('thread 1 of .-: running .-inspection_spec.lua:%d+ for %d', text)
    end)
end)

describe('a dump of waits', function()
    local function start(name, fn, ...)
        local f = fiber.new(fn, ...)
        f:name(name)
        f:set_daemon(true)
        fiber.test.settle()
        return ("fiber %d '%s'"):format(f:id(), name), f
    end

    it('says how full channels are, and what time is left', virtual(function()
        local full, empty = fiber.channel(1), fiber.shared_channel(4)
        full:put(true)
        local _, writer = start('writer', fiber.with_timeout, 30, full.put, full, true, 50)
        start('chooser', fiber.select, {{get = empty}, {get = fiber.channel()}})
        fiber.sleep(10)
        assert_contains(fiber.dump(), '(deadline in 20.000 s): waiting in channel:put')
        assert_contains(fiber.dump(), 'on a channel with 1 of 1, for at most 40.000 s more')
        assert_contains(fiber.dump(), 'on channels with 0 of 4 and no buffer')
        assert.same({'channel:put', 10}, {writer:info().waits_for, writer:info().waited})
    end))

    it('names holders, also one that has ended, and no cycle that another can break',
        virtual(function()
        local lock, pair = fiber.semaphore(1), fiber.semaphore(2)
        local _, leaker = start('leaker', lock.acquire, lock)
        start('victim', lock.acquire, lock)
        local sleeper = start('sleeper', pair.with, pair, fiber.sleep, 100)
        local greedy = start('greedy', pair.with, pair, pair.acquire, pair)
        assert_contains(fiber.dump(), ('held by fiber %d (ended)'):format(leaker:id()))
        assert_contains(fiber.dump(), ('held by %s and %s'):format(sleeper, greedy))
        assert.is_nil(fiber.dump():find('cycle'))
    end))

    it('names a cycle through a pool, a semaphore and a future', virtual(function()
        local pool, lock = fiber.pool({size = 1, open = os.time}), fiber.semaphore(1)
        local user = start('user', pool.with, pool, function() fiber.sleep(1) lock:acquire() end)
        local helper
        local locker = start('locker', lock.with, lock, function()
            fiber.async(function()
                helper = ("fiber %d 'lua'"):format(fiber.id())
                fiber.self():set_daemon(true)
                pool:with(print)
            end):await()
        end)
        fiber.sleep(2)
        assert_contains(fiber.dump({group = true}),
            ('deadlock cycle: %s waits for %s, which waits for %s, which waits for %s')
                :format(user, locker, helper, user))
    end))
end)

describe('top', function()
    it('charges CPU time to the fiber that spent it', function()
        fiber.top_enable()
        finally(fiber.top_disable)
        local cond = fiber.cond()
        local idle = fiber.create(cond.wait, cond)
        local busy = fiber.create(function()
            local start = os.clock()
            repeat until os.clock() - start > 0.02
            cond:wait()
        end)
        fiber.yield()
        local cpu = fiber.top().cpu
        assert.is_true(cpu[busy:id() .. '/lua'].time >= 0.019)
        assert.is_true(cpu[idle:id() .. '/lua'].time < cpu[busy:id() .. '/lua'].time)
        cond:broadcast()
        fiber.run()
    end)
end)

describe('a slice', function()
    it('warns once a turn, and raises past its limit', function()
        local result = process.run([[
            fiber.set_slice({warn = 0.001, err = 0.03})
            local ok, err
            repeat ok, err = pcall(fiber.check_slice) until not ok
            print(err.type)
            fiber.yield()
            fiber.set_slice(1000)
            fiber.check_slice()]])
        assert.same({0, 'FiberSliceIsExceeded\n'}, {result.status, result.stdout})
        assert.equal('fiber has not yielded for more than 0.001 seconds\n', result.stderr)
    end)
end)

it("a fiber's name stays on its line in a dump and in a report", function()
    local result = require('spec.support.process').run([[fiber.create(function()
        fiber.name('job\ndone')
        io.stderr:write(fiber.dump(), '\n')
        error('failed')
    end)]])
    assert.same({2, nil},
        {select(2, result.stderr:gsub('job\\ndone', '')), result.stderr:find('\ndone')})
end)

describe('stats', function()
    it('counts the fibers, those that are ready, and the switches', function()
        assert.equal('1 0 0\n5 3 2\n6 5 3\n1 0 11\n', process.output([[
            local function show()
                local stats = fiber.stats()
                print(stats.fibers .. ' ' .. stats.ready .. ' ' .. stats.switches)
            end
            show()
            local sleeper = fiber.create(fiber.sleep, 60)
            fiber.new(fiber.wakeup, fiber.new(fiber.yield))
            fiber.new(fiber.id)
            show()
            sleeper:wakeup()
            fiber.create(show)
            fiber.yield()
            fiber.yield()
            show()
        ]]))
    end)

    it('tells how late a timer has been, and forgets that after a second', function()
        assert.equal('0.25 0.25 0.00 ', process.output([[
            fiber.configure({clock = 'manual'})
            fiber.create(fiber.sleep, 0.5)
            for _, seconds in ipairs({0.75, 0.875, 0.25}) do
                fiber.advance(seconds)
                fiber.yield()
                io.write(('%.2f '):format(fiber.stats().lag))
            end
        ]]))
    end)
end)
