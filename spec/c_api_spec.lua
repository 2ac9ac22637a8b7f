-- include/fiber.h, through an extension that links to nothing.
local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local native = require('spec.support.native')
local process = require('spec.support.process')
local tidy = require('spec.support.tidy')

local READABLE, WRITABLE = 1, 2

describe('the C API #native', function()
    local c, reader, writer

    local function library()
        return native.compile('spec/support/extension.c', 'extension.so',
            '-Iinclude -Wall -Wextra -pedantic -Werror -shared -fPIC -pthread')
    end

    local function loader(path)
        return ('local c = assert(package.loadlib(%q, "luaopen_extension"))() '):format(path)
    end

    -- A future of a call that has begun to wait.
    local function waiting(...)
        local future = fiber.async(...)
        fiber.yield()
        assert.is_false(future:is_done())
        return future
    end

    local function results_of(future)
        return {select(2, assert(future:await()))}
    end

    local function await_release(before)
        while c.released() == before do
            fiber.sleep(0.001)
        end
        assert.equal(before + 1, c.released())
    end

    setup(function() c = assert(package.loadlib(library(), 'luaopen_extension'))() end)
    before_each(function() reader, writer = c.pipe() end)
    after_each(function()
        c.close(reader)
        c.close(writer)
    end)

    it('sleeps while the others run, in a coroutine and without a state too', tidy(function()
        for _, sleep in ipairs({c.sleep, c.sleep_without_state}) do
            for _, call in ipairs({sleep, coroutine.wrap(function(...) return sleep(...) end)}) do
                local other = fiber.async(function() end)
                assert.same({'ok'}, {call(0)})
                assert.is_true(other:is_done())
            end
            local sleeper = waiting(sleep)
            sleeper:cancel()
            assert.equal('cancelled', results_of(sleeper)[1])
        end
    end))

    it('returns a cancellation from every wait, with its error', tidy(function()
        local _, completion = c.completion_new(reader)
        for _, call in ipairs({
            {c.sleep}, {c.wait_fd, reader, READABLE}, {c.get, fiber.channel()},
            {c.put, fiber.channel(), 1}, {c.cond_wait, fiber.cond()},
            {c.completion_wait, completion},
        }) do
            local future = waiting(function()
                assert.is_false(c.is_cancelled())
                local status, err = call[1](call[2], call[3])
                return status, err.type, c.is_cancelled(), fiber.shield(c.is_cancelled)
            end)
            future:cancel()
            assert.same({'cancelled', 'FiberIsCancelled', true, false}, results_of(future))
        end
        c.write(writer, 'x')
        assert.is_true(completion:wait())
        completion:close()
    end))

    it('sees a deadline pass while it computes', function()
        fiber.with_timeout(0.001, function()
            local limit = fiber.now() + 30
            repeat assert(fiber.now() < limit) until c.is_cancelled()
        end)
    end)

    it('takes a negative sleep for 0', function()
        assert.same({true, 'ok'}, {fiber.with_timeout(30, c.sleep, -0.001)})
    end)

    it('shields, and tells the time that is left', function()
        fiber.test.run(function()
            assert.equal(-1, c.time_left())
            assert.same({true, 5, 'ok', 1, 2}, {fiber.with_timeout(5, function()
                return c.time_left(), c.shield(function(...) fiber.sleep(9) return ... end, 1, 2)
            end)})
            assert.same({'failed', 'x'}, {c.shield(error, 'x', 0)})
        end)
    end)

    it('ends the waits for a descriptor that is closing', tidy(function()
        local waiter = waiting(c.wait_fd, reader, READABLE)
        c.fd_closing(-1)
        c.fd_closing(reader)
        fiber.yield()
        assert.is_true(waiter:is_done())
        assert.equal('closed', results_of(waiter)[1])
    end))

    it('posts strings from any thread, in order', tidy(function()
        local channel, count = fiber.shared_channel(50), 0
        local first = waiting(channel.get, channel)
        assert.same({false, true},
            {c.post_from_thread(fiber.channel()), c.post_from_thread(channel)})
        assert.same({'\0\0'}, results_of(first))
        for position, message in channel:each() do
            count = count + (message == string.char(position, 0) and 1 or 0)
        end
        assert.equal(99, count)
        local small = fiber.shared_channel(1)
        assert.same({'ok', 'timed out', 'closed', ''},
            {c.post_once(small), c.post_once(small), c.post_once(channel), small:get()})
    end))

    it('waits for a descriptor', tidy(function()
        assert.same({'timed out', 0}, {c.wait_fd(reader, READABLE, 0.001)})
        assert.same({'ok', WRITABLE}, {c.wait_fd(writer, READABLE + WRITABLE, 0)})
        assert.same({'closed', 0}, {c.wait_fd(-5, READABLE)})
        local future = waiting(c.wait_fd, reader, READABLE)
        c.write(writer, 'x')
        assert.same({'ok', READABLE}, results_of(future))
    end))

    it('starts a fiber', tidy(function()
        local status, f = c.spawn(function(...) return select('#', ...), ... end, 'a', nil)
        f:set_joinable(true)
        assert.same({'ok', true, 2, 'a'}, {status, f:join()})
    end))

    it('tells a message, nil too, from a timeout and a closed channel', tidy(function()
        local _, ch = c.channel_new(1)
        assert.same({'timed out'}, {c.get(ch, 0)})
        assert.same({n = 1, 'ok'}, helpers.pack(c.put(ch, nil)))
        assert.same({n = 1, 'timed out'}, helpers.pack(c.put(ch, 'more', 0.001)))
        assert.same({n = 2, 'ok'}, helpers.pack(c.get(ch)))
        local getter = waiting(c.get, ch)
        ch:put('handed')
        assert.same({'ok', 'handed'}, results_of(getter))
        ch:close()
        assert.same({'closed', 'closed'}, {c.put(ch, 1), c.get(ch)})
    end))

    it('shares conds with Lua', tidy(function()
        local _, cond = c.cond_new()
        assert.same({'timed out'}, {c.cond_wait(cond, 0)})
        local first, second, third =
            waiting(c.cond_wait, cond), waiting(cond.wait, cond), waiting(c.cond_wait, cond)
        c.wake(cond)
        assert.same({'ok'}, results_of(first))
        assert.is_false(second:is_done())
        c.wake(cond, true)
        assert.same({{true}, {'ok'}}, {results_of(second), results_of(third)})
        assert.is_false(c.wake(fiber.channel()))
    end))

    it('returns misuse, and a wait in a finalizer, as errors', function()
        for _, call in ipairs({
            {c.sleep, 0 / 0}, {c.wait_fd, reader, 0}, {c.spawn, 1}, {c.spawn}, {c.get, {}},
            {c.put, fiber.cond(), 1}, {c.cond_wait, {}}, {c.completion_wait, fiber.cond()},
            {c.blocking_read, reader, 0 / 0},
        }) do
            local results = helpers.pack(call[1]((table.unpack or unpack)(call, 2)))
            assert.same({2, 'failed', 'IllegalParams'}, {results.n, results[1], results[2].type})
        end
        local status, err
        require('fiber.base.vm').on_collect(function() status, err = c.sleep(0) end)
        collectgarbage()
        collectgarbage()
        assert.equal('failed', status)
        helpers.assert_contains(err, '__gc')
        helpers.assert_contains(c.open_version(1000), 'newer than the module')
    end)

    it('makes blocking calls side by side', tidy(function()
        local other_reader, other_writer = c.pipe()
        local first = waiting(c.blocking_read, reader)
        local second = waiting(c.blocking_read, other_reader)
        c.write(other_writer, 'b')
        assert.same({'ok', 'b'}, results_of(second))
        c.write(writer, 'a')
        assert.same({'ok', 'a'}, results_of(first))
        c.close(other_reader)
        c.close(other_writer)
    end))

    it('discards the data of a blocking call that is given up on, once', tidy(function()
        for expected, give_up in pairs({
            ['timed out'] = function() return c.blocking_read(reader, 0.001) end,
            cancelled = function()
                return select(2, fiber.with_timeout(0.001, c.blocking_read, reader))
            end,
        }) do
            local before = c.released()
            assert.equal(expected, (give_up()))
            c.write(writer, 'x')
            await_release(before)
            -- It may never have begun.
            local _ = c.wait_fd(reader, READABLE, 0) == 'ok' and c.blocking_read(reader)
        end
    end))

    it('outlasts a blocking call that uses its stack', tidy(function()
        local future = waiting(c.blocking_read_to_stack, reader, 0)
        future:cancel()
        fiber.yield()
        assert.is_false(future:is_done())
        c.write(writer, 'x')
        assert.same({'ok', 'x'}, results_of(future))
    end))

    it('has completions that another thread finishes', tidy(function()
        local before = c.released()
        local _, completion = c.completion_new(reader)
        assert.same({'timed out', false}, {c.completion_wait(completion, 0.001),
            completion:wait(0)})
        local waiters = {waiting(c.completion_wait, completion),
            waiting(fiber.select, {{get = fiber.channel()}, {wait = completion}})}
        c.write(writer, 'x')
        assert.same({{'ok'}, {2, true}}, {results_of(waiters[1]), results_of(waiters[2])})
        assert.same({'ok', before}, {c.completion_wait(completion, 0), c.released()})
        completion:close()
        await_release(before)
    end))

    it('releases a completion that is closed first only when it is finished', tidy(function()
        local before = c.released()
        local _, completion = c.completion_new(reader)
        local waiter = waiting(c.completion_wait, completion)
        completion:close()
        assert.same({{'closed'}, before}, {results_of(waiter), c.released()})
        c.write(writer, 'x')
        await_release(before)
    end))

    it('lets work outlive its state', function()
        assert.equal('', process.output(native.require('host') .. loader(library()) .. ([=[
            local reader, writer = c.pipe()
            local state = host.open()
            host.run(state, ([[%s
                local fiber = require('fiber')
                fiber.create(c.completion_wait, (select(2, c.completion_new(%%d)))):set_daemon(true)
                fiber.create(c.blocking_read, %%d):set_daemon(true)
                cond = fiber.cond()
                alarm = c.alarm(cond, %%d, 100)
                return 1
            ]]):format(reader, reader, reader))
            host.close(state)
            c.write(writer, 'x')
            c.write(writer, 'y')
            while c.released() < 2 do fiber.sleep(0.001) end
        ]=]):format(loader(library()))))
    end)

    it('calls back for a descriptor and a timer, and then finds a deadlock', function()
        assert.equal('true\ntrue\nDeadlock\ntrue\n', process.output(loader(library()) .. [[
            local cond, reader, writer = fiber.cond(), c.pipe()
            local alarms = {c.alarm(cond, reader, 0)}
            print(cond:wait())
            alarms[2] = c.alarm(cond, reader)
            fiber.new(c.write, writer, 'x')
            print(cond:wait())
            print(select(2, pcall(cond.wait, cond)).type)
            print(c.alarm(cond, 999) == nil)
        ]]))
    end)

    it('works in C++, and requires the module itself #debian', function()
        local path =
            native.compile('-x c++ -std=c++11 spec/support/extension.c', 'extension_cxx.so',
            '-Iinclude -Wall -Wextra -pedantic -shared -fPIC -pthread -fno-exceptions')
        local result = process.shell(process.interpreter .. ' -', loader(path) .. [[
            print(c.sleep(0), package.loaded.fiber ~= nil)
        ]])
        assert.same({status = 0, stdout = 'ok\ttrue\n', stderr = ''}, result)
    end)
end)

describe('the SQLite example #native #glibc', function()
    local function prefix()
        local path = native.compile('examples/sqlite/sqlite.c', 'sqlite.so',
            '-Iinclude -Wall -Wextra -Werror -shared -fPIC -pthread -lsqlite3')
        return ('LUA_CPATH=%s/"?.so;$LUA_CPATH"'):format(process.quote(path:match('^(.*)/')))
    end

    it('runs a query beside other fibers, and interrupts it at a deadline', function()
        local result = process.run_file('examples/sqlite/report.lua', {prefix = prefix()})
        assert.same({status = 0, stderr = '', stdout = 'apples\t5\npears\t4\n'
            .. 'the endless query: timed out\nanother fiber ran meanwhile: true\nrows: 3\n'},
                result)
    end)

    it('load_log loses and repeats no line, through kills and a rotation', function()
        -- Each loader is killed as soon as it has stored more, while the writer is ahead of it.
        local result = process.shell(([[
            export %s; examples=$PWD/examples; cd "$(mktemp -d)"; trap 'rm -r "$PWD"' EXIT
            sql() { %s -e "local db = require('sqlite').open('db')
                db:query('pragma busy_timeout = 10000')
                for _, row in ipairs(db:query('$1') or {{n = 0}}) do print(row.n) end"; }
            load_until() {
                %s "$examples/sqlite/load_log.lua" log db & loader=$!
                until [ "$(sql 'select count(*) n from lines')" -ge $1 ]; do
                    kill -0 $loader || exit
                done
                kill -$2 $loader; wait $loader 2>/dev/null; echo $? >&2
            }
            seq 1 5000 >log; printf 50 >>log; load_until 1 KILL
            echo 01 >>log; seq 5002 10000 >>log; load_until 5001 KILL
            mv log log.1; seq 10001 15000 >log; load_until 10001 KILL
            seq 15001 15100 >>log; load_until 15100 TERM
            seq 15100 >expected; sql 'select line n from lines order by rowid' | cmp - expected
        ]]):format(prefix(), process.interpreter, process.interpreter))
        assert.same({status = 0, stdout = '', stderr = '137\n137\n137\n143\n'}, result)
    end)

    it('keeps values and texts intact, and names what is wrong', function()
        assert.equal('', process.output([[
            local sqlite = require('sqlite')
            local db, text = assert(sqlite.open(':memory:')), "'); drop table t; --\0\255"
            local row = assert(db:query('select ? a, ? b, ? c, ? d', text, 7, 0.5, nil))[1]
            assert(row.a == text and tostring(row.b) == '7' and row.c == 0.5 and row.d == nil)
            local function fails(part, rows, err)
                assert(not rows and tostring(err):find(part, 1, true), tostring(err))
            end
            fails('no such table', db:query('select * from t'))
            fails('one statement', db:query('select 1; select 2'))
            fails('number of parameters', db:query('select ?'))
            fails('bad argument', pcall(db.query, db, 'select ?', {}))
            fails('unable to open', sqlite.open('/absent/file'))
            local tasks = {}
            for n = 1, 20 do tasks[n] = function() return db:query('select ? n', n)[1].n end end
            for n, result in ipairs((fiber.gather(tasks))) do assert(result == n) end
            local endless = fiber.async(db.query, db,
                'with recursive n(i) as (select 1 union all select i from n) select max(i) from n')
            fiber.yield()
            db:close()
            fails('closed', pcall(db.query, db, 'select 1'))
            endless:cancel()
        ]], {prefix = prefix()}))
    end)
end)
