-- What is particular to pools of OS threads.
local executors = require('spec.support.executors')
local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local process = require('spec.support.process')
local tasks = require('spec.support.tasks')

local executor = require('fiber.executor')
local task, value_of, failure_of = executors.task, executors.value_of, executors.failure_of
local assert_contains, assert_raises = helpers.assert_contains, helpers.assert_raises

local function new_pool(options)
    return executors.new('threads', options)
end

local function count_distinct(list)
    local is_seen, count = {}, 0
    for _, value in ipairs(list) do
        count, is_seen[value] = count + (is_seen[value] and 0 or 1), true
    end
    return count
end

describe('executor.threads', function()
    local gate
    before_each(function() gate = executors.new_gate() end)
    after_each(executors.clear)

    describe('workers', function()
        it('start when they are needed, and end with close', function()
            local pool = new_pool({size = 8})
            assert.equal(0, pool:stats().workers)
            local id = value_of(pool:submit(task('thread_id')))
            assert.not_equal(tasks.thread_id(), id)
            for _ = 1, 20 do
                assert.equal(id, value_of(pool:submit(task('thread_id'))))
            end
            assert.equal(1, pool:stats().workers)
            pool:close()
            tasks.await_thread_end(id)
        end)

        it('block without stopping fibers or one another', function()
            local pool = new_pool({size = 2})
            local blocked = pool:submit(task('block_at'), gate, 'through')
            gate:await_arrivals(1)
            assert.same({1, 2, 3, 4}, pool:map({1, 2, 3, 4}, task('echo')))
            gate:open()
            assert.equal('through', value_of(blocked))
        end)

        it("have their own globals, the caller's paths and a fiber runtime", function()
            local global, path, cpath, received = value_of(new_pool():submit(function()
                local own = require('fiber')
                local channel = own.channel()
                own.new(channel.put, channel, 'message')
                return rawget(_G, 'arg'), package.path, package.cpath, channel:get()
            end))
            assert.is_nil(global)
            assert.same({package.path, package.cpath, 'message'}, {path, cpath, received})
        end)

        it('give each task fresh cached clocks', function()
            local pool = new_pool({size = 1})
            pool:submit('fiber.clock'):await()
            local between = fiber.now()
            assert.is_true(value_of(pool:submit('fiber.clock')) >= between)
        end)

        it('set no hook to watch for the end of a script', function()
            assert.is_true(value_of(new_pool():submit(function()
                return debug.getinfo(debug.sethook, 'u').nups == 0 and debug.gethook() == nil
            end)))
        end)

        it('block no signal that their programs would inherit, and watch none', function()
            local function read_mask()
                local file = assert(io.open('/proc/thread-self/status'))
                local mask = file:read('*a'):match('SigBlk:%s*%x*(%x%x%x%x)')
                file:close()
                return tonumber(mask, 16)
            end
            local before, pool = read_mask(), new_pool()
            assert.equal(before, value_of(pool:submit(read_mask)))
            assert_contains(failure_of(pool:submit('fiber.signal', 'TERM')), 'the main thread')
        end)

        it('make way for new ones after tasks_per_thread', function()
            local items = {1, 2, 3, 4, 5, 6}
            local function count_in_state()
                rawset(_G, 'count', (rawget(_G, 'count') or 0) + 1)
                return rawget(_G, 'count')
            end
            assert.same({1, 2, 1, 2, 1, 2},
                new_pool({size = 1, tasks_per_thread = 2}):map(items, count_in_state))
            local ids = new_pool({size = 2, tasks_per_thread = 1}):map(items, task('thread_id'))
            assert.equal(6, count_distinct(ids))
            tasks.await_thread_end(ids[6])
        end)

        it('cancel the daemons that tasks leave behind, when they end', function()
            local pool = new_pool()
            pool:submit(function(at)
                local own = require('spec.support.tasks')
                require('fiber').create(own.until_cancelled, at, 'sleep', 1000):set_daemon(true)
            end, gate):await()
            assert.equal(1, gate:arrivals())
            pool:close()
            assert.equal(2, gate:arrivals())
        end)

        it('end when their pool is collected, but not before its tasks', function()
            local future = executor.threads():submit(function(at)
                local own = require('spec.support.tasks')
                return own.wait_at(at, own.thread_id())
            end, gate)
            collectgarbage()
            collectgarbage()
            gate:open()
            local id = value_of(future)
            tasks.wait_until(function()
                collectgarbage()
                return not tasks.list_threads()[id]
            end)
        end)

        it('do not pile up when pools are dropped', function()
            local ids, alive = {}, 0
            for i = 1, 12 do
                ids[i] = value_of(executor.threads({size = 1024}):submit(task('thread_id')))
            end
            for _, id in ipairs(ids) do
                alive = alive + (tasks.list_threads()[id] and 1 or 0)
            end
            assert.is_true(alive < 8, alive)
        end)

        it('may have pools of their own', function()
            local pool = new_pool()
            assert.same({1, 2}, value_of(pool:submit(function(at)
                local inner = require('fiber.executor').threads({size = 2})
                inner:submit('spec.support.tasks.wait_at', at)
                return inner:map({-1, -2}, 'math.abs')
            end, gate)))
            gate:await_arrivals(1)
            assert.is_false((fiber.with_timeout(0.01, pool.close, pool)))
            gate:open()
            pool:close()
        end)

        it('fail their task if they cannot load the library', function()
            local path = package.path
            package.path = '/nowhere/?.lua'
            local pool = new_pool()
            package.path = path
            assert_contains(failure_of(pool:submit(task('echo'))), "a worker failed: module 'fiber")
        end)
    end)

    it('tells reports which tasks run, and whether any does', function()
        local activity, pool = require('fiber.executor.activity'), new_pool({size = 2})
        tasks.wait_until(function() return not activity.is_busy() end)
        local line = debug.getinfo(1, 'l').currentline + 1
        local future = pool:submit(function(at)
            require('fiber.executor').current():submit('spec.support.tasks.wait_at', at):await()
        end, gate)
        assert.is_true(activity.is_busy())
        gate:await_arrivals(1)
        local names = {}
        for i, running in ipairs(activity.list_running()) do
            names[i] = running.name:match('[^/]*$')
            assert.is_true(running.seconds >= 0 and running.thread <= 2)
        end
        table.sort(names)
        assert.same({'executor_threads_spec.lua:' .. line, task('wait_at')}, names)
        gate:open()
        future:await()
        pool:close()
        assert.same({false, {}}, {activity.is_busy(), activity.list_running()})
    end)

    describe('size', function()
        it('is the cores by default, or a multiple of them', function()
            local cores = tonumber(process.shell('nproc').stdout)
            assert.equal(cores, new_pool():stats().size)
            assert.equal(2 * cores, new_pool({size = 'x2'}):stats().size)
            assert.equal(3 * cores, new_pool({size = ' X3\r\n'}):stats().size)
            assert.equal(math.ceil(cores / 2), new_pool({size = 'x0.5'}):stats().size)
        end)

        it('is at most 1024', function()
            assert.equal(1024, new_pool({size = 1024}):stats().size)
            for _, size in ipairs({1025, math.huge, 'x0', 'x', 'x1.2.3', 'x2000', '2x'}) do
                assert_raises('from 1 to 1024', executor.threads, {size = size})
            end
            assert_raises('tasks_per_thread must be', executor.threads, {tasks_per_thread = 0})
        end)
    end)

    describe('init', function()
        it('runs once in each thread, and may wait', function()
            local pool = new_pool({size = 1, init = function()
                require('fiber').sleep(0.001)
                assert(require('fiber.executor').current() == nil)
                rawset(_G, 'inits', (rawget(_G, 'inits') or 0) + 1)
            end})
            assert.same({1, 1}, pool:map({1, 2}, function() return rawget(_G, 'inits') end))
        end)

        it('fails each task with its error and traceback', function()
            local pool, futures = new_pool({size = 2, init = function()
                local function connect() error({refused = true}) end
                connect()
            end}), {}
            for i = 1, 5 do
                futures[i] = pool:submit(task('arrive'), gate)
            end
            for _, future in ipairs(futures) do
                assert.same({refused = true}, failure_of(future))
                assert_contains(future:traceback(), 'connect')
            end
            assert.same({0, 5}, {gate:arrivals(), pool:stats().failed})
        end)

        it('is tried again for the next task', function()
            local source = ('assert(not io.open(%q), "not yet")'):format(gate.path)
            local pool = new_pool({size = 1, init = load(source)})
            assert_contains(failure_of(pool:submit(task('echo'))), 'not yet')
            gate:open()
            assert.equal(1, value_of(pool:submit(task('echo'), 1)))
        end)

        it('is checked in the caller', function()
            assert_raises('init must be a function or a name', executor.threads, {init = true})
            assert_raises("init uses the upvalue 'gate'", executor.threads,
                {init = function() return gate end})
        end)
    end)

    describe('functions', function()
        it('are refused with an upvalue, which is named', function()
            local pool = new_pool()
            local err = assert_raises("fn uses the upvalue 'fiber'", pool.submit, pool, function()
                return os.time(), fiber
            end)
            assert.equal('IllegalParams', err.type)
            assert_raises("upvalue 'pool'", pool.map, pool, {}, function() return pool end)
            assert_raises('fn is a C function', pool.submit, pool, os.time)
            assert.equal(0, pool:stats().submitted)
        end)

        it('may be stripped, and more than a worker keeps', function()
            local pool = new_pool({size = 1})
            for i = 1, 300 do
                local fn = load(string.dump(load('return math.abs(-' .. i .. ')'), true))
                assert.equal(i, value_of(pool:submit(fn)))
            end
        end)
    end)

    describe('cancel', function()
        for _, how in ipairs({'testcancel', 'yield'}) do
            it('reaches a task that only calls fiber.' .. how, function()
                local future = new_pool():submit(task('until_cancelled'), gate, how)
                gate:await_arrivals(1)
                future:cancel()
                gate:await_arrivals(2)
            end)
        end

        it('releases the waiter of a blocked task, which keeps its thread', function()
            local pool = new_pool({size = 1})
            local future = pool:submit(task('block_at'), gate, 'too late')
            local waiter = helpers.spawn(failure_of, future)
            gate:await_arrivals(1)
            future:cancel()
            assert.equal('FiberIsCancelled', select(2, waiter:join()).type)
            assert.equal(1, pool:stats().running)
            gate:open()
            pool:close()
            assert.equal('FiberIsCancelled', failure_of(future).type)
        end)

        it('of other fibers does not lose answers', function()
            local future = new_pool():submit(task('wait_at'), gate, 'kept')
            for id in pairs(fiber.info({backtrace = false})) do
                if id ~= fiber.id() then
                    fiber.cancel(id)
                end
            end
            gate:open()
            assert.equal('kept', value_of(future))
        end)
    end)

    describe('subtasks', function()
        it('are stolen while their own worker is blocked', function()
            local pool = new_pool({size = 3})
            local parent = pool:submit(function(at)
                local own = require('fiber.executor').current()
                local first = own:submit('spec.support.tasks.block_at', at, 1)
                local second = own:submit('spec.support.tasks.block_at', at, 2)
                require('spec.support.tasks').block_at(at)
                return select(2, first:await()) + select(2, second:await())
            end, gate)
            gate:await_arrivals(3)
            assert.equal(2, pool:stats().stolen)
            gate:open()
            assert.equal(3, value_of(parent))
        end)

        it('let their waiting worker run other tasks', function()
            local pool, forked = new_pool({size = 2}), executors.new_gate()
            local parent = pool:submit(function(own_gate, child_gate)
                local child = require('fiber.executor').current()
                    :submit('spec.support.tasks.block_at', child_gate)
                require('spec.support.tasks').block_at(own_gate)
                return child:await()
            end, gate, forked)
            forked:await_arrivals(1)
            gate:open()
            assert.equal('meanwhile', value_of(pool:submit(task('echo'), 'meanwhile')))
            assert.is_false(parent:is_done())
        end)

        it('do not tie their waiting worker to a task that a new thread can take', function()
            local pool, forked = new_pool({size = 3}), executors.new_gate()
            local unrelated = executors.new_gate()
            local parent = pool:submit(function(own_gate, child_gate)
                local child = require('fiber.executor').current()
                    :submit('spec.support.tasks.block_at', child_gate)
                require('spec.support.tasks').block_at(own_gate)
                require('fiber').new(require('spec.support.tasks').arrive, own_gate)
                return child:await()
            end, gate, forked)
            forked:await_arrivals(1)
            gate:open()
            gate:await_arrivals(2)
            pool:submit(task('block_at'), unrelated)
            unrelated:await_arrivals(1)
            forked:open()
            assert.is_true((parent:await(50)))
        end)

        it('may be forked by the fibers that a task starts', function()
            assert.same({5, 8}, value_of(new_pool({size = 1}):submit(function()
                local own = require('fiber')
                local function fork(n)
                    return function()
                        return own.executor.current():map({n}, 'spec.support.tasks.fibonacci')[1]
                    end
                end
                return (own.gather({fork(5), fork(6)}))
            end)))
        end)

        it("of a fiber that an earlier task left are not cancelled with a later task", function()
            local pool, forked = new_pool({size = 1}), executors.new_gate()
            pool:submit(function(at)
                local own = require('fiber')
                _G.background = own.async(function()
                    require('spec.support.tasks').wait_at(at)
                    local future = own.executor.current():submit('fiber.sleep', 0.01)
                    require('spec.support.tasks').arrive(at)
                    return future:await()
                end)
            end, forked):await()
            local later = pool:submit(task('until_cancelled'), gate, 'sleep', 1000)
            gate:await_arrivals(1)
            forked:open()
            forked:await_arrivals(2)
            later:cancel()
            assert.same({true, true, true},
                {pool:submit(function() return _G.background:await() end):await()})
        end)

        it('work with a thread per task', function()
            for size = 1, 2 do
                local pool = new_pool({size = size, tasks_per_thread = 1})
                assert.same({5, 8}, pool:map({5, 6}, task('fibonacci')))
            end
        end)
    end)
end)

describe('executor.global', function()
    it('is one pool with a thread per core, until it is closed', function()
        local pool = executor.global()
        assert.equal(pool, executor.global())
        assert.equal(tonumber(process.shell('nproc').stdout), pool:stats().size)
        assert.is_true(value_of(pool:submit(function()
            local own = require('fiber.executor')
            return own.global() == own.current()
        end)))
        pool:close()
        assert.not_equal(pool, executor.global())
        assert.equal(1, value_of(executor.global():submit(task('echo'), 1)))
        executor.global():close()
    end)
end)
