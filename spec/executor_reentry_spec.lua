-- Finalizers that use an executor while its own code runs, and state that must not leak.
local executors = require('spec.support.executors')
local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local process = require('spec.support.process')

local task, value_of = executors.task, executors.value_of

describe('finalizers that submit and cancel', function()
    for _, kind in ipairs({'inline', 'fibers', 'threads'}) do
        it('lose and repeat no task of ' .. kind, function()
            assert.equal('ok\n', process.output(
                ("require('spec.support.executor_reentry')(%q) print('ok')"):format(kind)))
        end)
    end

    it('are not part of the task that they interrupt', function()
        local pool, future = fiber.executor.fibers(), nil
        local interrupted = pool:submit(function()
            require('fiber.base.vm').on_collect(function()
                future = pool:submit(function() return fiber.sleep(0.001) or 'ran' end)
            end)
            collectgarbage()
            collectgarbage()
            helpers.block()
        end)
        fiber.yield()
        interrupted:cancel()
        assert.equal('ran', value_of(future))
    end)
end)

describe('a task', function()
    after_each(executors.clear)

    it('that reuses a fiber finds none of the storage of the one before', function()
        local results = executors.new('fibers', {size = 1}):map({'alice', 'bob'}, function(user)
            local storage = fiber.self().storage
            local earlier = storage.user
            storage.user = user
            return {fiber.id(), earlier}
        end)
        assert.same({results[1][1]}, results[2])
    end)

    for _, kind in ipairs({'inline', 'fibers'}) do
        it(("of %s sees its submitter's context, and no other"):format(kind), function()
            local pool = executors.new(kind, {size = 1})
            local function submit_as(user)
                return fiber.context.with({user = user}, pool.submit, pool,
                    fiber.context.get, 'user')
            end
            local first, second = submit_as('alice'), submit_as('bob')
            local third = pool:submit(fiber.context.get, 'user')
            assert.same({'alice', 'bob'}, {value_of(first), value_of(second), (value_of(third))})
        end)

        it(("of %s that raises 'interrupted!' only fails"):format(kind), function()
            local future = executors.new(kind):submit(function() error('interrupted!') end)
            helpers.assert_contains(executors.failure_of(future), 'interrupted!')
        end)
    end

    it('draws other random numbers than those of other threads', function()
        local pool, is_drawn = executors.new('threads', {size = 2, tasks_per_thread = 1}), {}
        for _, draw in ipairs(pool:map({1, 2, 3, 4}, function() return math.random() end)) do
            assert.is_nil(is_drawn[draw])
            is_drawn[draw] = true
        end
    end)
end)

describe('the task around the caller', function()
    it('is found under any scopes, but not from a fiber that is no child', function()
        local pool = fiber.executor.fibers()
        local function descend(depth)
            return depth == 0
                and {fiber.executor.current(), value_of(fiber.async(fiber.executor.current))}
                or fiber.gather({function() return fiber.shield(descend, depth - 1) end})[1]
        end
        local found = value_of(pool:submit(descend, 50))
        assert.is_true(found[1] == pool and found[2] == nil)
    end)
end)

describe('a stray wakeup', function()
    after_each(executors.clear)

    for _, kind in ipairs({'fibers', 'threads'}) do
        it('ends no wait for a pool of ' .. kind, function()
            local pool, gate = executors.new(kind, {size = 1, queue = 0}), executors.new_gate()
            local future = pool:submit(task('wait_at'), gate, 'first')
            gate:await_arrivals(1)
            local waiters = {
                fiber.async(future.await, future),
                fiber.async(pool.submit, pool, task('echo')),
                fiber.async(pool.map, pool, {1}, task('echo')),
            }
            for _ = 1, 3 do
                fiber.yield()
                for id in pairs(fiber.info({backtrace = false})) do
                    fiber.wakeup(fiber.find(id))
                end
            end
            for _, waiter in ipairs(waiters) do
                assert.is_false(waiter:is_done())
            end
            gate:open()
            assert.same({1}, value_of(waiters[3]))
        end)
    end
end)
