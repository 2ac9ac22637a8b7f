-- How processes and Lua states end while they have executors, and when the system says no.
local helpers = require('spec.support.helpers')
local native = require('spec.support.native')
local process = require('spec.support.process')
local tasks = require('spec.support.tasks')

describe('with executors,', function()
    local gate
    before_each(function() gate = tasks.new_gate() end)
    after_each(function() gate:remove() end)

    -- The script has `gate`, `tasks`, `await_arrivals(count)` and a `pool` of one thread.
    local function prepare(source)
        return ([[
            local tasks, gate = require('spec.support.tasks'), {path = %q}
            local pool = fiber.executor.threads({size = 1})
            local function await_arrivals(count)
                tasks.wait_until(function()
                    local file = io.open(gate.path .. '.log')
                    return file:seek('end') >= count, file:close()
                end)
            end
        ]]):format(gate.path) .. source
    end

    local function assert_ends(source, status, stderr_part)
        local result = process.run(prepare(source))
        assert.equal(status, result.status, result.stderr)
        helpers.assert_contains(result.stderr, stderr_part or '')
        assert.is_true(stderr_part ~= nil or result.stderr == '', result.stderr)
        return result.stdout
    end

    describe('the end of the script', function()
        it('is not held up by an idle pool', function()
            assert.equal('1\n', assert_ends([[
                fiber.executor.threads()
                fiber.executor.fibers():submit(tasks.echo)
                print((select(2, pool:submit('math.abs', -1):await())))
            ]], 0))
        end)

        it('waits for running and queued tasks, and their subtasks', function()
            assert.equal('one\ntwo\nforked\n', assert_ends([[
                pool:submit('spec.support.tasks.block_at', gate)
                pool:submit('_G.print', 'one')
                pool:submit(function()
                    require('fiber.executor').current():submit(function()
                        require('fiber').yield()
                        print('forked')
                    end)
                    print('two')
                end)
                fiber.new(os.remove, gate.path)
            ]], 0))
        end)

        it('waits for a cancelled task that is still blocked', function()
            assert.equal('returned\n', assert_ends([[
                local future = pool:submit(function(at)
                    require('spec.support.tasks').block_at(at)
                    print('returned')
                end, gate)
                await_arrivals(1)
                future:cancel()
                fiber.new(os.remove, gate.path)
            ]], 0))
        end)

        it('runs a task that is queued behind one that nothing can wake', function()
            assert.equal('queued\n', assert_ends([[
                pool:submit(function(never) never:get() end, fiber.shared_channel())
                pool:submit('_G.print', 'queued')
            ]], 0))
        end)

        it('reports a failure that nobody saw', function()
            assert_ends("pool:submit(function() error('lost') end)", 1, 'lost\nstack traceback')
        end)

        for _, kind in ipairs({'fibers', 'threads'}) do
            it("cancels a daemon's tasks on " .. kind, function()
                assert_ends(([[
                    pool = fiber.executor.%s()
                    fiber.new(function()
                        pool:submit('spec.support.tasks.until_cancelled', gate, 'sleep', 1000)
                    end):set_daemon(true)
                    await_arrivals(1)
                ]]):format(kind), 0)
                assert.equal(2, gate:arrivals())
            end)

            it("drops a daemon's queued tasks on " .. kind, function()
                assert.equal('', assert_ends(([[
                    pool = fiber.executor.%s({size = 1})
                    fiber.new(function()
                        pool:submit('spec.support.tasks.until_cancelled', gate, 'sleep', 1000)
                        pool:submit('_G.print', 'queued')
                    end):set_daemon(true)
                    await_arrivals(1)
                ]]):format(kind), 0))
            end)

            it("waits for a task that is queued behind a daemon's on " .. kind, function()
                assert.equal('finished\ndismissed\n', assert_ends(([[
                    pool = fiber.executor.%s({size = 1})
                    fiber.new(function()
                        pool:submit('spec.support.tasks.wait_at', gate)
                        pcall(fiber.sleep, 1000)
                        print('dismissed')
                    end):set_daemon(true)
                    await_arrivals(1)
                    pool:submit('_G.print', 'finished')
                    os.remove(gate.path)
                ]]):format(kind), 0))
            end)
        end

        it("takes a fiber's place from a daemon's endless task, for another task", function()
            assert.equal('finished\ndismissed\n', assert_ends([[
                pool = fiber.executor.fibers({size = 1})
                fiber.new(function()
                    pool:submit('fiber.sleep', 1000)
                    pool:submit(print, 'queued')
                    pcall(fiber.sleep, 1000)
                    print('dismissed')
                end):set_daemon(true)
                fiber.yield()
                pool:submit(print, 'finished')
            ]], 0))
        end)

        it("waits for a task that follows a daemon's", function()
            assert.equal('finished\ndismissed\n', assert_ends([[
                local daemon = fiber.new(function()
                    pool:submit(function(at)
                        require('fiber.executor').current():submit('spec.support.tasks.wait_at', at)
                    end, gate):await()
                end)
                daemon:set_daemon(true)
                daemon:set_joinable(true)
                daemon:join()
                local cleaner = fiber.create(function()
                    pcall(fiber.sleep, 1000)
                    print('dismissed')
                end)
                cleaner:set_daemon(true)
                pool:submit('_G.print', 'finished')
                os.remove(gate.path)
            ]], 0))
        end)

        it("runs the workers' finalizers", function()
            assert.equal('finalized\n', assert_ends([[
                pool:submit(function()
                    local vm = require('fiber.base.vm')
                    KEPT = vm.on_collect(function() print('finalized') end)
                end)
            ]], 0))
        end)
    end)

    it("a worker reports its subtasks' unseen failures, however many, and ends", function()
        assert.equal(('.'):rep(100), assert_ends([[
            pool:submit(function()
                require('fiber').configure({on_error = function() io.write('.') end})
                KEPT = {}
                for i = 1, 100 do
                    KEPT[i] = require('fiber.executor').current():submit('_G.error', 'unseen')
                end
            end)
            pool:close()
        ]], 0))
    end)

    it('a deadlock is still found beside an idle pool', function()
        assert_ends("pool:submit('os.time'):await() fiber.channel():get()", 1, 'deadlock')
    end)

    for name, ending in pairs({
        ['an error'] = {"error('bye')", 1, 'bye'},
        ['os.exit that closes the state'] = {'os.exit(3, true)', 3},
    }) do
        describe(name, function()
            for _, how in ipairs({"'sleep', 1000", "'testcancel'"}) do
                it('drops queued tasks, and cancels one that calls ' .. how, function()
                    assert.equal('', assert_ends(([[
                        pool:submit('spec.support.tasks.until_cancelled', gate, %s)
                        pool:submit('_G.print', 'queued')
                        await_arrivals(1)
                    ]]):format(how) .. ending[1], ending[2], ending[3]))
                    assert.equal(2, gate:arrivals())
                end)
            end

            it('does not wait for ever for a blocked task', function()
                assert_ends([[
                    pool:submit('spec.support.tasks.block_at', gate)
                    await_arrivals(1)
                ]] .. ending[1], ending[2], ending[3])
            end)

            it('does not wait for ever for a blocked init', function()
                assert_ends([[
                    local future = fiber.executor.threads({init = load(([=[
                        require('spec.support.tasks').block_at({path = %q})
                    ]=]):format(gate.path))}):submit('os.time')
                    await_arrivals(1)
                    future:cancel()
                ]] .. ending[1], ending[2], ending[3])
            end)
        end)
    end

    it('an error cancels forked tasks and a waiting init, quietly', function()
        local result = process.run(prepare([[
            fiber.executor.threads({size = 2}):submit(function(at)
                require('fiber.executor').current():map({at, at, at}, function(own)
                    require('spec.support.tasks').until_cancelled(own, 'sleep', 1000)
                end)
            end, gate)
            fiber.executor.threads({init = load(([=[
                require('spec.support.tasks').until_cancelled({path = %q}, 'sleep', 1000)
            ]=]):format(gate.path))}):submit('os.time')
            await_arrivals(3)
            os.exit(3, true)
        ]]))
        assert.same({3, '', 6}, {result.status, result.stderr, gate:arrivals()})
    end)

    for name, start in pairs({task = 'pcall', ['fiber that a task has left'] = 'own.create'}) do
        it('an error waits for the long clean-up of a ' .. name, function()
            assert.equal('cleaned\n', assert_ends(([[
                local started = fiber.shared_channel(1)
                pool:submit(function(signal)
                    local own = require('fiber')
                    %s(own.scope, function(scope)
                        scope:defer(function() own.sleep(1.1) print('cleaned') end)
                        signal:put(true)
                        own.sleep(1000)
                    end)
                end, started)
                started:get()
                error('failed')
            ]]):format(start), 1, 'failed'))
        end)
    end

    it("an error ends a task's child", function()
        for _, run in ipairs({'', 'fiber.main'}) do
            local pid = assert_ends(([[
                ;%s(function()
                    assert(pool:submit(function()
                        print(require('fiber').io.spawn({'sleep', '60'}, {stderr = 'null'}).pid)
                    end):await())
                    error('failed')
                end)()
            ]]):format(run), 1, 'failed')
            assert.equal(1, process.shell('kill ' .. assert(tonumber(pid))).status)
        end
    end)

    it('os.exit ends the process at once, from either side', function()
        assert_ends([[
            pool:submit('spec.support.tasks.block_at', gate)
            await_arrivals(1)
            os.exit(4)
        ]], 4)
        assert_ends("pool:submit('os.exit', 5):await()", 5)
    end)

    it('Ctrl-C ends the wait for a task', function()
        assert_ends([[
            pool:submit(function(at)
                io.popen('kill -INT $PPID'):close()
                require('spec.support.tasks').until_cancelled(at, 'sleep', 1000)
            end, gate):await()
        ]], 130, 'interrupted!')
    end)

    it('Ctrl-C drops queued tasks, and does not wait for ever for a blocked one', function()
        assert.equal('', assert_ends([[
            local fibers = fiber.executor.fibers({size = 1})
            fibers:submit(fiber.sleep, 1000)
            fibers:submit(print, 'queued')
            local blocked = pool:submit(function(at)
                io.popen('kill -INT $PPID'):close()
                require('spec.support.tasks').block_at(at)
            end, gate)
            pool:submit('_G.print', 'queued')
            blocked:await()
        ]], 130, 'interrupted!'))
    end)

    it('fiber.shutdown waits for the clean-up of tasks, and leaves the pool usable', function()
        assert.equal('true\t0\t2\ntrue\t1\n', assert_ends([[
            pool:submit('spec.support.tasks.until_cancelled', gate, 'sleep', 1000)
            pool:submit('_G.print', 'queued')
            await_arrivals(1)
            print(fiber.shutdown(), pool:stats().running, pool:stats().cancelled)
            print(pool:submit('math.abs', -1):await())
        ]], 0))
    end)

    it('a finalizer cannot make a pool, but may use one', function()
        local stdout = assert_ends([[
            KEPT = require('fiber.base.vm').on_collect(function()
                print(pcall(fiber.executor.threads))
                pool:submit('fiber.sleep', 1000):cancel()
            end)
        ]], 0, '')
        assert.matches('^false.*__gc', stdout)
    end)

    it("a host's lua_close joins even a blocked thread #native", function()
        local result = process.run(native.require('host') .. prepare([[
            local state = host.open()
            local id = host.run(state, ([=[
                local own = require('fiber.executor').threads({size = 1})
                local _, id = own:submit('spec.support.tasks.thread_id'):await()
                own:submit(function(at)
                    require('spec.support.tasks').block_at(at)
                    print('returned')
                end, {path = %q})
                own:submit('_G.print', 'queued')
                return id
            ]=]):format(gate.path))
            await_arrivals(1)
            pool:submit(function(at)
                -- Longer than a stand-alone interpreter would wait.
                require('fiber').sleep(1.2)
                os.remove(at.path)
            end, gate)
            host.close(state)
            print('closed')
            tasks.await_thread_end(id)
        ]]))
        assert.same({0, 'returned\nclosed\n'}, {result.status, result.stdout})
        helpers.assert_contains(result.stderr, 'call fiber.run()')
    end)

    it('states on several threads are independent #native', function()
        assert_ends(native.require('host') .. [[
            host.run_on_threads([=[
                local pool = require('fiber.executor').global()
                assert(pool:map({6}, 'spec.support.tasks.fibonacci')[1] == 8)
                assert(pool:stats().submitted == 25)
            ]=])
        ]], 0)
    end)

    describe('when threads cannot be started #native', function()
        local function output_with(allowed, source)
            local prefix = ('THREADS_ALLOWED=%d %s'):format(allowed, native.preload('no_threads'))
            return process.output(source, {prefix = prefix})
        end

        it('tasks fail if there is none', function()
            assert.matches('^false\tSystemError\t.*cannot start a thread: ', output_with(0, [[
                local pool = fiber.executor.threads()
                local ok, err = pool:submit('os.time'):await()
                pool:close()
                print(ok, err.type, err)
            ]]))
        end)

        it('those that there are do the work', function()
            assert.equal('5 8 13\t1\n', output_with(1, [[
                local pool = fiber.executor.threads({size = 4})
                local results = pool:map({5, 6, 7}, 'spec.support.tasks.fibonacci')
                print(table.concat(results, ' '), pool:stats().workers)
            ]]))
        end)

        it('tasks fail if the last one has no successor', function()
            assert.equal('true\tfalse\n', output_with(1, [[
                local pool = fiber.executor.threads({size = 1, tasks_per_thread = 1})
                local first, second = pool:submit('os.time'), pool:submit('os.time')
                print((first:await()), (second:await()))
            ]]))
        end)
    end)

    it('with no descriptor left, a thread goes on, and a new one names the cause #glibc', function()
        assert.matches('^true\ntrue\t1\n.*Too many open files', process.output([[
            local pool, files = fiber.executor.threads({size = 1}), {}
            assert(pool:submit('os.time'):await())
            for file in function() return (io.open('/dev/null')) end do
                files[#files + 1] = file
            end
            print((pool:submit('fiber.sleep', 0.001):await()))
            print(pool:submit('math.abs', 1):await())
            print(fiber.executor.threads():submit('os.time'):await())
        ]], {prefix = 'ulimit -n 64;'}))
    end)
end)
