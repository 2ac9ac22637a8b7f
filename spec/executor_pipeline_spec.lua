-- executor:imap and scope:submit.
local executors = require('spec.support.executors')
local fiber = require('fiber')
local helpers = require('spec.support.helpers')

local task = executors.task
local assert_raises = helpers.assert_raises

-- An iterator over 1 to `last`, and a function that tells how many it has given.
local function count_to(last)
    local given = 0
    return function()
        given = given + (given < last and 1 or 0.5)
        return given % 1 == 0 and given <= last and given or nil
    end, function() return math.floor(given) end
end

local function each_of(list)
    return function() return table.remove(list, 1) end
end

local function collect(pool, ...)
    local results = {}
    for position, result in pool:imap(...) do
        assert.equal(#results + 1, position)
        results[position] = result
    end
    return results
end

for _, kind in ipairs({'inline', 'fibers', 'threads'}) do
    describe('imap on ' .. kind, function()
        local pool
        before_each(function() pool = executors.new(kind, {size = 2}) end)
        after_each(executors.clear)

        it('gives the results in order, with at most `window` in flight', function()
            local source, count_taken = count_to(100)
            local last = 0
            for i, result in pool:imap(source, function(x) return -x end, {window = 3}) do
                assert.same({last + 1, -i, true}, {i, result, count_taken() <= i + 2})
                last = i
            end
            assert.equal(100, last)
            assert.same({}, collect(pool, each_of({}), task('echo')))
        end)

        for _, new_channel in ipairs({'channel', 'shared_channel'}) do
            it(('answers each message of a %s before the next'):format(new_channel), function()
                local source, seen = fiber[new_channel](), fiber.channel()
                fiber.new(function()
                    for _, message in ipairs({{1}, {}, {false}}) do
                        source:put(message[1])
                        seen:get()
                    end
                    source:close()
                end)
                local results = {}
                for i, result in pool:imap(source, task('echo')) do
                    results[i] = {result}
                    seen:put(true)
                end
                assert.same({{1}, {}, {false}}, results)
            end)
        end

        it('raises the first failure, takes no more items, and reports nothing', function()
            local source, count_taken = count_to(1000)
            local last = 0
            assert.same({}, helpers.reported_by(function()
                assert.same({at = 5}, helpers.error_of(function()
                    local function fail_from_5(x) return x < 5 or error({at = 5}) end
                    for i in pool:imap(source, fail_from_5, {window = 1}) do
                        last = i
                    end
                end))
            end))
            assert.same({4, 5}, {last, count_taken()})
        end)

        it('names what is wrong with a call', function()
            assert_raises('source must be a channel or an iterator function, got table',
                pool.imap, pool, {}, task('echo'))
            assert_raises('source must be', pool.imap, pool, fiber.cond(), task('echo'))
            assert_raises('fn must be a function', pool.imap, pool, next)
            assert_raises('window must be a whole number from 1', pool.imap, pool, next,
                task('echo'), {window = 0})
            assert_raises("unknown option 'size'", pool.imap, pool, next, task('echo'), {size = 1})
            assert_raises("call a method with ':'", pool.imap, next)
        end)
    end)

    describe('scope:submit to ' .. kind, function()
        local pool
        before_each(function() pool = executors.new(kind, {size = 2}) end)
        after_each(executors.clear)

        it('gives a future, and the scope waits for the task', function()
            local future = fiber.scope(function(scope)
                return scope:submit(pool, task('echo'), 1, nil)
            end)
            assert.same(helpers.pack(true, 1, nil), helpers.pack(future:await(0)))
        end)

        it('fails the scope, with the traceback of the task, and reports nothing', function()
            assert.same({}, helpers.reported_by(function()
                local future
                assert.same({code = 7}, helpers.error_of(fiber.scope, function(scope)
                    future = scope:submit(pool, function()
                        local function culprit() error({code = 7}) end
                        culprit()
                    end)
                    helpers.block()
                end))
                helpers.assert_contains(future:traceback(), 'culprit')
            end))
        end)

        it('names what is wrong with a call, and runs nothing', function()
            local ended = fiber.scope(function(scope)
                assert_raises('executor must be an executor, got function',
                    scope.submit, scope, next)
                assert_raises('fn must be a function', scope.submit, scope, pool)
                return scope
            end)
            assert_raises('the scope has ended', ended.submit, ended, pool, task('echo'))
            assert.equal(0, pool:stats().submitted)
        end)
    end)
end

describe('imap on inline', function()
    it('gives each result before it begins the next item', function()
        local begun = 0
        for i in fiber.executor.inline():imap((count_to(1000)), function(n) begun = n end) do
            assert.equal(i, begun)
        end
    end)
end)

for _, kind in ipairs({'fibers', 'threads'}) do
    describe('on a pool of ' .. kind .. ',', function()
        local pool, gate
        before_each(function()
            pool, gate = executors.new(kind, {size = 2}), executors.new_gate()
        end)
        after_each(executors.clear)

        it('imap keeps the order when a later task ends first', function()
            local results = fiber.async(collect, pool, each_of({gate, 'b', 'c'}), function(item)
                return type(item) == 'table' and require('spec.support.tasks').wait_at(item, 'a')
                    or item
            end)
            require('spec.support.tasks').wait_until(function()
                return pool:stats().completed == 2
            end)
            gate:open()
            assert.same({'a', 'b', 'c'}, executors.value_of(results))
        end)

        it('imap gives the results before a failure first, also one of its source', function()
            local function pause(item) return require('fiber').sleep(math.abs(item)) or item end
            local items = {0.01}
            for _, source in ipairs({each_of({0.01, 'x'}),
                function() return table.remove(items) or error('bad argument') end}) do
                local next_result = pool:imap(source, pause)
                assert.same({1, 0.01}, {next_result()})
                assert_raises('bad argument', next_result)
            end
        end)

        it('imap has ended once the scope around it has, although its loop was left', function()
            fiber.scope(function()
                pool:imap(each_of({0, 1000, 1000}), 'fiber.sleep')()
            end)
            assert.same({0, 0}, {pool:stats().queued, pool:stats().running})
            assert.is_false((fiber.with_timeout(0.01, function()
                pool:imap(each_of({0, 1000, 1000}), 'fiber.sleep')()
                helpers.block()
            end)))
            pool:close()
        end)

        it('imap passes on the results of another, and holds none back for a source', function()
            local items = {'ab'}
            local first = pool:imap(function() return table.remove(items) or helpers.block() end,
                'string.upper')
            fiber.scope(function()
                assert.same({1, 'BA'}, {pool:imap(first, 'string.reverse')()})
            end)
        end)

        it('leaving the loop of imap cancels what is in flight', function()
            fiber.async(function()
                for _ in pool:imap(each_of({0, 1000, 1000}), 'fiber.sleep') do -- luacheck: ignore
                    break
                end
            end):await()
            if jit then
                jit.flush()
                collectgarbage()
            end
            pool:close()
            -- A worker takes item after item, so the first may be counted as cancelled too.
            assert.is_true(pool:stats().cancelled >= 1 and pool:stats().completed <= 1)
        end)

        it('a failure in imap ends the wait of its source', function()
            local items = {'x'}
            assert_raises('bad argument', collect, pool, function()
                return table.remove(items) or helpers.block()
            end, 'math.abs')
        end)

        it('imap refuses a second reader while the first waits, and goes on', function()
            local source = fiber.channel()
            local next_result = pool:imap(source, 'math.abs')
            local first = fiber.async(next_result)
            fiber.yield()
            assert_raises('already waiting', next_result)
            source:put(-5)
            assert.same({true, 1, 5}, {first:await()})
        end)

        it("an error in a cancelled task's clean-up fails its scope", function()
            local started = fiber.shared_channel()
            assert.same({}, helpers.reported_by(function()
                assert_raises('cannot tidy', fiber.scope, function(scope)
                    scope:submit(pool, function(signal)
                        signal:put(true)
                        pcall(require('fiber').sleep, 1000)
                        error('cannot tidy')
                    end, started)
                    started:get()
                    scope:cancel()
                end)
            end))
        end)

        it('imap and scope:submit fork with one place', function()
            local only = executors.new(kind, {size = 1, queue = 0})
            assert.equal(10, executors.value_of(only:submit(function()
                local own, items, sum = require('fiber'), {-1, -2, -3}, 0
                local current = own.executor.current()
                for _, n in current:imap(function() return table.remove(items) end, 'math.abs') do
                    sum = sum + n
                end
                local last = own.scope(function(s) return s:submit(current, 'math.abs', -4) end)
                return sum + select(2, last:await())
            end)))
        end)

        it("a cancelled scope cancels its tasks, and waits for their clean-up", function()
            fiber.scope(function(scope)
                for _ = 1, 3 do
                    scope:submit(pool, task('until_cancelled'), gate, 'sleep', 1000)
                end
                gate:await_arrivals(2)
                scope:cancel()
            end)
            local stats = pool:stats()
            assert.same({0, 0, 3}, {stats.queued, stats.running, stats.cancelled})
            assert.is_true(gate:arrivals() >= 4)
        end)
    end)
end
