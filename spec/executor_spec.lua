-- What all executors have in common, and those that stay in the caller's Lua state.
local executors = require('spec.support.executors')
local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local tasks = require('spec.support.tasks')

local executor = require('fiber.executor')
local task, value_of, failure_of = executors.task, executors.value_of, executors.failure_of
local assert_raises, pack = helpers.assert_raises, helpers.pack

local function range(count)
    local list = {}
    for i = 1, count do
        list[i] = i
    end
    return list
end

for _, kind in ipairs({'inline', 'fibers', 'threads'}) do
    describe('executor.' .. kind, function()
        local pool
        before_each(function() pool = executors.new(kind, {size = 2}) end)
        after_each(executors.clear)

        it('passes arguments and results, nils included', function()
            assert.same(pack(true, nil, 2, nil),
                pack(pool:submit(function(...) return ... end, nil, 2, nil):await()))
            assert.same(pack(true), pack(pool:submit(function() end):await()))
        end)

        it('takes the name of a function', function()
            assert.equal('abab', value_of(pool:submit('string.rep', 'ab', 2)))
            helpers.assert_contains(failure_of(pool:submit('string.nope')),
                "module 'string' has no function 'nope'")
            helpers.assert_contains(failure_of(pool:submit('absent.f')), "'absent' not found")
        end)

        it("gives a task's error as it was raised, with its traceback", function()
            local future = pool:submit(function()
                local function culprit() error({code = 7}) end
                culprit()
            end)
            assert.same({code = 7}, failure_of(future))
            helpers.assert_contains(future:traceback(), 'culprit')
            assert.same(pack(false, helpers.RAISED_NIL),
                pack(pool:submit(function() error() end):await()))
            assert.equal(1, value_of(pool:submit(task('echo'), 1)))
        end)

        it('reports a failure that nobody saw, once', function()
            local reports = helpers.reported_by(function()
                pool:submit(function() error('unseen', 0) end)
                pool:submit(function() error('seen', 0) end):await()
            end)
            assert.equal(1, #reports)
            assert.equal('unseen', reports[1].error)
            helpers.assert_contains(reports[1].traceback, 'executor_spec.lua')
        end)

        it('maps in order, further than it runs ahead', function()
            assert.same(range(2500), pool:map(range(2500), task('echo')))
            assert.same({}, pool:map({}, task('echo')))
            assert.same({false, nil, true}, pool:map({1, 2, 3}, function(x)
                return ({false, nil, true})[x]
            end))
        end)

        it('raises the first failure of a map, and reports no other', function()
            assert.same({}, helpers.reported_by(function()
                assert.equal('bad', helpers.error_of(pool.map, pool, range(5000), function()
                    error('bad', 0)
                end))
            end))
            assert.is_true(pool:stats().submitted < 2000)
        end)

        it('lets tasks fork through current()', function()
            assert.is_nil(executor.current())
            assert.equal(55, value_of(pool:submit(task('fibonacci'), 10)))
            assert.equal(177, pool:stats().completed)
            assert.is_nil(executor.current())
        end)

        it("reports a task that fails with another's cancellation", function()
            local reports = helpers.reported_by(function()
                pool:submit(function()
                    local other = require('fiber').async(require('fiber').sleep, 1000)
                    other:cancel()
                    error((select(2, other:await())))
                end)
            end)
            assert.same({1, 'FiberIsCancelled'}, {#reports, reports[1].error.type})
        end)

        it('counts', function()
            pool:map(range(3), task('echo'))
            pool:submit(function() error('x') end):await()
            pool:close()
            local stats = pool:stats()
            stats.size = nil
            assert.same({workers = 0, queued = 0, running = 0, submitted = 4, completed = 3,
                failed = 1, cancelled = 0, stolen = 0}, stats)
        end)

        it('refuses tasks once closed, and can be closed again', function()
            getmetatable(pool).__close(pool)
            pool:close()
            assert_raises('submit: the executor is closed', pool.submit, pool, task('echo'))
            assert_raises('map: the executor is closed', pool.map, pool, {1}, task('echo'))
        end)

        it('cannot be closed by its own task', function()
            helpers.assert_contains(failure_of(pool:submit(function()
                require('fiber.executor').current():close()
            end)), 'a task cannot close the executor that runs it')
        end)

        it('names what is wrong with a call', function()
            for _, method in ipairs({'submit', 'map', 'stats', 'close'}) do
                assert_raises("call a method with ':'", pool[method], tasks.echo)
            end
            assert_raises("fn must be a function or a name such as 'module.function', got nil",
                pool.submit, pool)
            assert_raises("got 'print'", pool.submit, pool, 'print')
            assert_raises('list must be a table, got function', pool.map, pool, tasks.echo, {})
            assert_raises('fn must be a function', pool.map, pool, {}, 0 / 0)
        end)
    end)
end

for _, kind in ipairs({'fibers', 'threads'}) do
    describe('a pool of ' .. kind, function()
        local gate
        before_each(function() gate = executors.new_gate() end)
        after_each(executors.clear)

        it('runs `size` tasks at once and no more', function()
            local pool, futures = executors.new(kind, {size = 3}), {}
            for i = 1, 7 do
                futures[i] = pool:submit(task('wait_at'), gate, i)
            end
            gate:await_arrivals(3)
            local stats = pool:stats()
            assert.same({3, 3, 3, 4}, {stats.size, stats.workers, stats.running, stats.queued})
            gate:open()
            for i = 1, 7 do
                assert.equal(i, value_of(futures[i]))
            end
        end)

        it('starts tasks in the order of submitting', function()
            local pool = executors.new(kind, {size = 1})
            assert.same(range(50), pool:map(range(50), function()
                local loaded = package.loaded['spec.support.tasks']
                    or require('spec.support.tasks')
                loaded.turn = (loaded.turn or 0) % 50 + 1
                return loaded.turn
            end))
        end)

        it('has futures that work in select and with_timeout', function()
            local future = executors.new(kind):submit(task('wait_at'), gate, 'done')
            assert.equal('TimedOut', select(2, future:await(0.001)).type)
            assert.equal('TimedOut', select(2, fiber.with_timeout(0.001, value_of, future)).type)
            assert.is_nil(fiber.select({{await = future}}, 0))
            gate:open()
            assert.same({2, true, 'done'},
                {fiber.select({{get = fiber.channel()}, {await = future}})})
        end)

        for _, bound in ipairs({0, 2}) do
            it(('makes submit wait while %d are queued'):format(bound), function()
                local pool, accepted = executors.new(kind, {size = 1, queue = bound}), 0
                local submitter = helpers.spawn(function()
                    for _ = 1, 5 do
                        pool:submit(task('wait_at'), gate)
                        accepted = accepted + 1
                    end
                end)
                gate:await_arrivals(1)
                assert.equal(1 + bound, accepted)
                assert.is_false((fiber.with_timeout(0, pool.submit, pool, task('echo'))))
                gate:open()
                assert.is_true(submitter:join())
                pool:close()
                assert.equal(5, pool:stats().completed)
            end)
        end

        it('wakes a waiting submit when it is closed', function()
            local pool = executors.new(kind, {size = 1, queue = 0})
            local first = pool:submit(task('wait_at'), gate, 'first')
            local submitter = helpers.spawn(pool.submit, pool, task('echo'))
            local closer = helpers.spawn(pool.close, pool)
            helpers.assert_contains(select(2, submitter:join()), 'the executor is closed')
            assert.is_false(first:is_done())
            gate:open()
            assert.is_true(closer:join())
            assert.same({true, 'first'}, {first:await(0)})
        end)

        it('finishes what it accepted, even if the wait in close is cancelled', function()
            local pool = executors.new(kind, {size = 1})
            pool:submit(task('wait_at'), gate)
            local last = pool:submit(task('fibonacci'), 5)
            assert.is_false((fiber.with_timeout(0.001, pool.close, pool)))
            gate:open()
            pool:close()
            assert.same({true, 5}, {last:await(0)})
        end)

        it('drops a queued task that is cancelled, and gives its room away', function()
            local pool = executors.new(kind, {size = 1, queue = 1})
            pool:submit(task('wait_at'), gate)
            local dropped = pool:submit(task('arrive'), gate)
            dropped:cancel()
            dropped:cancel()
            assert.equal('FiberIsCancelled', select(2, dropped:await(0)).type)
            pool:submit(task('echo'))
            gate:open()
            pool:close()
            assert.same({1, 1}, {gate:arrivals(), pool:stats().cancelled})
        end)

        it('cancels a running task, and stays usable', function()
            local pool = executors.new(kind, {size = 1})
            local future = pool:submit(task('until_cancelled'), gate, 'sleep', 1000)
            gate:await_arrivals(1)
            future:cancel()
            assert.equal('FiberIsCancelled', select(2, future:await(0)).type)
            assert.is_true((pool:submit('fiber.sleep', 0):await()))
            assert.same({2, 1}, {gate:arrivals(), pool:stats().cancelled})
        end)

        it('reports an error in the clean-up of a cancelled task', function()
            local pool = executors.new(kind)
            local reports = helpers.reported_by(function()
                local future = pool:submit(function(at)
                    pcall(require('spec.support.tasks').until_cancelled, at, 'sleep', 1000)
                    error('in clean-up', 0)
                end, gate)
                gate:await_arrivals(1)
                future:cancel()
            end)
            assert.same({1, 'in clean-up'}, {#reports, reports[1].error})
        end)

        it('is not spoilt by a task that cancels its own fiber', function()
            local pool = executors.new(kind, {size = 1})
            local first = pool:submit(function() require('fiber').self():cancel() end)
            local second = pool:submit('fiber.sleep', 0)
            assert.equal('FiberIsCancelled', failure_of(first).type)
            assert.is_true((second:await()))
        end)

        it('cancels the rest of a map at its first failure', function()
            local pool = executors.new(kind, {size = 2})
            local items = {gate, {path = gate.path, fails = true}, gate, gate, gate, gate}
            assert.equal('second', helpers.error_of(pool.map, pool, items, function(item)
                local own = require('spec.support.tasks')
                if item.fails then
                    error('second', 0)
                end
                own.until_cancelled(item, 'sleep', 1000)
            end))
            pool:close()
            assert.equal(1, pool:stats().failed)
            -- The first item may have begun, and so arrived twice.
            assert.is_true(gate:arrivals() <= 2)
        end)

        it('cancels a map whose caller is cancelled, with room or without', function()
            for _, bound in ipairs({0, 100}) do
                local pool = executors.new(kind, {size = 2, queue = bound})
                local mapping = fiber.async(pool.map, pool, {1000, 1000, 1000, 1000}, 'fiber.sleep')
                tasks.wait_until(function() return pool:stats().running == 2 end)
                mapping:cancel()
                assert.equal('FiberIsCancelled', failure_of(mapping).type)
                pool:close()
                assert.same({2, 0}, {pool:stats().cancelled, pool:stats().completed})
            end
        end)

        it('forks with one place and no queue', function()
            local pool = executors.new(kind, {size = 1, queue = 0})
            assert.same({21, 34}, pool:map({8, 9}, task('fibonacci')))
        end)

        it('forks however the task waits', function()
            assert.same({1, 2, 3}, value_of(executors.new(kind, {size = 1}):submit(function()
                local own = require('fiber')
                local pool = own.executor.current()
                local polled = pool:submit('math.abs', -1)
                repeat
                    own.yield()
                until polled:is_done()
                return {
                    select(2, polled:await()),
                    select(3, own.select({{await = pool:submit('math.abs', -2)}})),
                    select(2, own.with_timeout(50, pool.map, pool, {-3}, 'math.abs'))[1],
                }
            end)))
        end)

        it("forks when a task's own fibers do the waiting", function()
            assert.same({1, 2}, value_of(executors.new(kind, {size = 1}):submit(function()
                local own = require('fiber')
                local function waiter(n)
                    local future = own.executor.current():submit('math.abs', n)
                    return function() return select(2, future:await()) end
                end
                return (own.gather({waiter(-1), waiter(-2)}))
            end)))
        end)

        it("forks from the children of a task's scope, and cancels those subtasks too", function()
            local pool = executors.new(kind, {size = 1})
            local parent = pool:submit(function(at)
                local own = require('fiber')
                local function fork()
                    own.executor.current()
                        :submit('spec.support.tasks.until_cancelled', at, 'sleep', 1000):await()
                end
                own.gather({fork, function() own.yield() fork() end})
            end, gate)
            gate:await_arrivals(1)
            tasks.wait_until(function() return pool:stats().submitted == 3 end)
            parent:cancel()
            pool:close()
            assert.equal(3, pool:stats().cancelled)
        end)

        it('runs the subtask that is awaited before an endless one', function()
            assert.equal(3, value_of(executors.new(kind, {size = 1}):submit(function()
                local pool = require('fiber.executor').current()
                local before, work = pool:submit('fiber.sleep', 1000), pool:submit('math.abs', -3)
                local after = pool:submit('fiber.sleep', 1000)
                local _, result = work:await()
                before:cancel()
                after:cancel()
                return result
            end)))
        end)

        it('keeps to `size` when tasks fork and wait for something else', function()
            local pool = executors.new(kind, {size = 2})
            pool:submit(task('crawl'), gate, 10)
            gate:await_arrivals(2)
            tasks.wait_until(function() return pool:stats().submitted >= 3 end)
            assert.same({2, 1}, {pool:stats().running, pool:stats().queued})
            gate:open()
            pool:close()
            assert.equal(10, gate:arrivals())
        end)

        it('cancels the subtasks of a cancelled task', function()
            local pool = executors.new(kind, {size = 2})
            local parent = pool:submit(function(at)
                require('fiber.executor').current()
                    :submit('spec.support.tasks.until_cancelled', at, 'sleep', 1000):await()
            end, gate)
            gate:await_arrivals(1)
            parent:cancel()
            pool:close()
            assert.same({2, 2}, {gate:arrivals(), pool:stats().cancelled})
        end)

        it('finishes a subtask that its task did not wait for', function()
            local pool = executors.new(kind, {size = 1})
            fiber.run(function()
                pool:submit(function(at)
                    require('fiber.executor').current():submit('spec.support.tasks.wait_at', at)
                end, gate):await()
                gate:await_arrivals(1)
                gate:open()
            end)
            assert.equal(2, pool:stats().completed)
        end)

        it('keeps no fiber while idle', function()
            local before, pool = helpers.count_fibers(), executors.new(kind)
            pool:map(range(10), task('echo'))
            tasks.wait_until(function() return helpers.count_fibers() == before end)
        end)

        it('fails a task for which there is no fiber', function()
            local pool = executors.new(kind)
            fiber.configure({max_fibers = 1})
            local holder = fiber.new(helpers.block)
            local future = pool:submit(task('echo'))
            fiber.configure({max_fibers = math.huge})
            holder:cancel()
            helpers.assert_contains(failure_of(future), 'max_fibers')
            assert.equal(1, value_of(pool:submit(task('echo'), 1)))
        end)

        it('accounts for every task in a seeded mix of forks, failures and cancels', function()
            local pool, futures = executors.new(kind, {size = 3, queue = 8}), {}
            math.randomseed(6)
            helpers.reported_by(function()
                for i = 1, 400 do
                    local name = ({task('fibonacci'), 'fiber.sleep', '_G.error'})[math.random(3)]
                    futures[i] = pool:submit(name, name == 'fiber.sleep' and 0.0001 or 4)
                    if math.random(3) == 1 then
                        futures[math.random(math.max(1, i - 10), i)]:cancel()
                    end
                end
            end)
            for _, future in ipairs(futures) do
                assert.is_true(future:is_done())
            end
            pool:close()
            local stats = pool:stats()
            assert.same({0, 0, 0}, {stats.workers, stats.queued, stats.running})
            assert.equal(stats.submitted, stats.completed + stats.failed + stats.cancelled)
        end)

        it('names a bad option', function()
            local new = executor[kind]
            assert_raises('options must be a table, got 4', new, 4)
            assert_raises("unknown option 'Size'", new, {Size = 1})
            for _, size in ipairs({0, -1, 1.5, 0 / 0, 'many', true, 2 ^ 40}) do
                assert_raises('size must be a whole number from 1 to', new, {size = size})
            end
            assert_raises('queue must be a whole number from 0 to', new, {queue = -1})
            assert.equal(2, executors.new(kind, {size = '2', queue = math.huge}):stats().size)
        end)
    end)
end

describe('executor.inline', function()
    it('runs a task in the caller, before submit returns', function()
        local future = executor.inline():submit(fiber.self)
        assert.same({true, fiber.self()}, {future:await(0)})
    end)

    it("raises the caller's cancellation", function()
        local pool = executor.inline()
        local ok, err = fiber.with_timeout(0.001, pool.submit, pool, helpers.block)
        assert.same({false, 'TimedOut'}, {ok, err.type})
    end)

    it('lets a resumable be closed through it', function()
        local has_run_on = false
        local reports = helpers.reported_by(function()
            local r = fiber.resumable.new(function()
                executor.inline():submit(fiber.resumable.suspend)
                has_run_on = true
            end)
            r:start()
            r:close()
        end)
        assert.same({false, {}}, {has_run_on, reports})
    end)

    it('is not current beside resumables that are suspended in its tasks', function()
        local pool, list = executor.inline(), {}
        for i = 1, 2 do
            list[i] = fiber.resumable.new(pool.submit)
            list[i]:start(pool, fiber.resumable.suspend)
            assert.is_nil(executor.current())
        end
        list[1]:resume()
        list[2]:resume()
        assert.is_nil(executor.current())
        pool:close()
    end)

    it('is current only for the length of its task', function()
        local outer, inner = executor.fibers({size = 1}), executor.inline()
        local first, forked, second = value_of(outer:submit(function()
            local found, result = value_of(inner:submit(function()
                return executor.current(), value_of(outer:submit(tasks.echo, 'forked'))
            end))
            return found, result, executor.current()
        end))
        assert.equal(inner, first)
        assert.equal('forked', forked)
        assert.equal(outer, second)
    end)
end)

describe('executor.fibers', function()
    it('shares upvalues and values, on at most `size` fibers', function()
        local ids, count, item = {}, 0, {}
        local results = executor.fibers({size = 2}):map({item, item, item, item}, function(value)
            count = count + (ids[fiber.id()] and 0 or 1)
            ids[fiber.id()] = true
            fiber.yield()
            return value
        end)
        assert.equal(2, count)
        assert.equal(item, results[4])
    end)

    it('lets no task that submits itself again keep the others waiting', function()
        local pool, is_done = executor.fibers({size = 1}), false
        local function tick()
            return is_done or pool:submit(tick)
        end
        pool:submit(tick)
        pool:submit(function() is_done = true end)
        pool:close()
        assert.equal(3, pool:stats().completed)
    end)

    it("gives no task's place to a subtask that the main fiber awaits", function()
        local pool, forked = executor.fibers({size = 1}), fiber.channel()
        local parent = pool:submit(function()
            forked:put(pool:submit(tasks.echo))
            helpers.block()
        end)
        local child = forked:get()
        assert.is_false((child:await(0.005)))
        parent:cancel()
        pool:close()
    end)

    it('has no limit by default', function()
        local all_began, count = fiber.cond(), 0
        executor.fibers():map(range(100), function()
            count = count + 1
            return count == 100 and all_began:broadcast() or count < 100 and all_began:wait()
        end)
        assert.equal(100, count)
    end)
end)

describe('fiber.executor', function()
    it('has only the documented names', function()
        local names = {}
        for name in pairs(executor) do
            names[#names + 1] = name
        end
        table.sort(names)
        assert.same({'current', 'fibers', 'global', 'inline', 'threads'}, names)
    end)
end)

it('a task of a fibers pool starts with empty storage', function()
    local pool = fiber.executor.fibers({size = 1})
    pool:submit(function() fiber.self().storage.user = 'alice' end)
    assert.same({true}, {pool:submit(function() return fiber.self().storage.user end):await()})
end)
