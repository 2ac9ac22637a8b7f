local executors = require('spec.support.executors')
local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local test = require('fiber.test')
local virtual = require('spec.support.virtual')

local assert_raises = helpers.assert_raises

local function range(count)
    local list = {}
    for i = 1, count do
        list[i] = i
    end
    return list
end

-- Also returns a function that tells how many it has given.
local function count_to(last)
    local given = 0
    return function()
        given = given + 1
        return given <= last and given or nil
    end, function() return given end
end

local function drain(channel)
    local list = {}
    for i, item in channel:each() do
        list[i] = item
    end
    return list
end

local function mapped(input, fn, options)
    return fiber.scope(function(scope) return drain(scope:map(input, fn, options)) end)
end

local function same(item) return item end

for _, kind in ipairs({'none', 'inline', 'fibers', 'threads'}) do
    describe('a stage with executor ' .. kind, function()
        local pool
        before_each(function() pool = kind ~= 'none' and executors.new(kind, {size = 2}) or nil end)
        after_each(executors.clear)

        it('maps a list, an iterator or a channel, in order', function()
            local options = {executor = pool, workers = 3}
            assert.same(range(3000), mapped(range(3000), same, options))
            assert.same(range(3000), mapped(count_to(3000), same, options))
            assert.same(range(3000), fiber.scope(function(scope)
                return drain(scope:map(scope:source((count_to(3000))), same, options))
            end))
            assert.same({}, mapped({}, same, options))
        end)

        it('leaves out nil, keeps false, and passes `args`', function()
            assert.same({false, 'b3'}, mapped(range(3), function(item, first, second)
                return ({false, nil, second .. item})[item], first
            end, {executor = pool, args = {false, 'b'}}))
        end)

        it('has one copy of `args` for each thread', function()
            local counts = mapped(range(100), function(_, tally)
                tally.count = tally.count + 1
                collectgarbage('step')
                return tally.count
            end, {executor = pool, args = {{count = 0}}})
            table.sort(counts)
            assert.is_true(counts[100] >= 50)
        end)

        for name, fn in pairs({
            raises = function(item) return item < 500 or error('bad', 0) end,
            ['returns nil, err'] = function(item) return item < 500 or nil, 'bad' end,
        }) do
            it('fails its scope, and stays open, if fn ' .. name, function()
                local output
                assert.equal('bad', helpers.error_of(fiber.scope, function(scope)
                    output = scope:map(range(1000), fn, {executor = pool, workers = 2})
                    drain(output)
                end))
                assert.is_false(output:is_closed())
            end)
        end

        it('is cancelled, and waited for, once its reader has left', function()
            fiber.scope(function(scope)
                scope:map({0, 1000, 1000},
                    function(time) return require('fiber').sleep(time) or 1 end,
                    {executor = pool, workers = 2}):get()
            end)
            assert.equal(0, pool and pool:stats().running or 0)
        end)

        it('shares one place with the next stage', function()
            local only = kind ~= 'none' and executors.new(kind, {size = 1}) or nil
            assert.same(range(1000), fiber.scope(function(scope)
                local first = scope:map(range(1000), same, {executor = only})
                return drain(scope:map(first, same, {executor = only}))
            end))
        end)

        if kind == 'fibers' or kind == 'threads' then
            it('finishes a `map` that has begun when the executor is closed', function()
                local results = fiber.async(pool.map, pool, range(500), same)
                fiber.yield()
                pool:close()
                assert.equal(0, pool:stats().running + pool:stats().queued)
                assert.same({true, range(500)}, {results:await()})
                assert_raises('is closed', pool.map, pool, {1}, same)
            end)

            it('gets on with more workers than its bounded queue has room for', function()
                local options = {executor = executors.new(kind, {size = 2, queue = 0}), workers = 5}
                assert.same(range(300), fiber.scope(function(scope)
                    return drain(scope:map(scope:map(range(300), same, options), same, options))
                end))
            end)
        end

        if kind ~= 'inline' then
            it('holds no quick item back behind a slow one', function()
                local gate = fiber.shared_channel()
                fiber.scope(function(scope)
                    local results = scope:map(range(600), function(item, at)
                        return item == 300 and at:get() or item
                    end, {executor = pool, workers = 2, ordered = false, args = {gate}})
                    for _ = 1, 599 do
                        results:get()
                    end
                    gate:put('last')
                    assert.same({'last'}, drain(results))
                end)
            end)
        end
    end)
end

describe('stages', function()
    it('keep to `workers`, and leave none idle behind a slow item', virtual(function()
        local start, running, most = fiber.now(), 0, 0
        local times = {10}
        for i = 2, 31 do
            times[i] = 1
        end
        assert.same(times, mapped(times, function(time)
            running, most = running + 1, math.max(most, running + 1)
            fiber.sleep(time)
            running = running - 1
            return time
        end, {workers = 4}))
        assert.equal(4, most)
        assert.near(10, fiber.now() - start, 0.001)
    end))

    it('work on a list as it was at the call', virtual(function()
        local list = range(3)
        assert.same(range(3), fiber.scope(function(scope)
            local results = scope:map(list, same)
            list[1], list[3] = 0, nil
            return drain(results)
        end))
    end))

    it('finish unequal jobs within 10% of the best schedule that keeps their order',
        virtual(function()
        local function time_by(run, times)
            local start = fiber.now()
            assert.same(times, run(times, function(time) return fiber.sleep(time) or time end))
            return fiber.now() - start
        end
        local function by_map(times, fn) return mapped(times, fn, {workers = 4}) end
        local function by_imap(times, fn)
            local results, source = {}, count_to(#times)
            for i, result in fiber.executor.fibers({size = 4}):imap(
                function() return times[source()] end, fn) do
                results[i] = result
            end
            return results
        end
        for seed = 1, 20 do
            math.randomseed(seed)
            -- At best each job begins as soon as any worker is free.
            local times, free_at = {}, {0, 0, 0, 0}
            for i = 1, 40 do
                times[i] = 10 ^ (math.random() * 5 - 4)
                free_at[1] = free_at[1] + times[i]
                table.sort(free_at)
            end
            assert.near(free_at[4], time_by(by_map, times), 0.1 * free_at[4], 'map, seed ' .. seed)
            assert.near(free_at[4], time_by(by_imap, times), 0.1 * free_at[4],
                'imap, seed ' .. seed)
        end
    end))

    it('are held back by a slow reader, and by a stuck item', virtual(function()
        for most, fn in pairs(
            {[500] = same, [1200] = function(n) return n > 1 or fiber.sleep(9) end}) do
            local source, count_taken = count_to(math.huge)
            fiber.scope(function(scope)
                scope:map(source, fn, {workers = 4}):get(0)
                fiber.sleep(5)
            end)
            assert.is_true(count_taken() < most, count_taken())
        end
    end))

    it('take no slow item before a worker is free', virtual(function()
        local jobs = fiber.channel(50)
        repeat until not jobs:put(1, 0)
        fiber.scope(function(scope)
            scope:each(jobs, fiber.sleep, {workers = 2})
            fiber.sleep(19.5)
            assert.equal(10, jobs:count())
            jobs:close()
        end)
    end))

    it('queue little before slow work, so that a stop is soon over', virtual(function()
        local stop, source, count_taken = fiber.channel(), count_to(math.huge)
        local done, stopped_at = 0, nil
        fiber.scope(function(scope)
            scope:each(scope:map(scope:source(source, {stop = stop}), same), function(n)
                fiber.sleep(1 + n % 4 * 1e-5)
                done = done + 1
            end, {workers = 4})
            fiber.sleep(20.5)
            stopped_at = fiber.now()
            stop:close()
        end)
        assert.equal(count_taken(), done)
        assert.is_true(fiber.now() - stopped_at < 7, fiber.now() - stopped_at)
    end))

    it('raise if nothing reads their channel, whether or not they have ended', virtual(function()
        for _, pause in ipairs({0, 1}) do
            assert_raises('scope:each', fiber.scope, function(scope)
                scope:map(scope:source((count_to(3))), same)
                return pause > 0 and fiber.sleep(pause)
            end)
            assert_raises('scope:each', fiber.scope, function(scope)
                scope:map(range(3), function() end)
                return pause > 0 and fiber.sleep(pause)
            end)
        end
        fiber.scope(function(scope)
            scope:map(range(3), same)
            scope:cancel()
        end)
    end))

    it('raise for a bad argument before any work starts', virtual(function()
        fiber.scope(function(scope)
            for text, call in pairs({
                ['input must be a channel, a list'] = {scope.map, 1, same},
                ['has a nil at position 2'] = {scope.each, {1, nil, 3}, error},
                ['with keys, and no list'] = {scope.each, {name = 1}, error},
                ['args is a table with keys'] = {scope.each, {1}, error, {args = {name = 1}}},
                ['ipairs and each'] = {scope.each, (ipairs({1})), error},
                ['are for loops'] = {scope.map, (fiber.channel(1):each()), error},
                ['the channel itself'] = {scope.source, pairs({1})},
                ['fn must be a function'] = {scope.each, {1}, 'math.abs'},
                ['workers must be'] = {scope.each, {1}, error, {workers = 0}},
                ["unknown option 'size'"] = {scope.each, {1}, error, {size = 2}},
                ['executor must be'] = {scope.map, {1}, error, {executor = {}}},
                ['iterator must be'] = {scope.source, {}},
                ['stop must be a channel'] = {scope.source, error, {stop = true}},
            }) do
                assert_raises(text, call[1], scope, call[2], call[3], call[4])
            end
        end)
    end))
end)

-- Each passes `items` through `work`, and gives the results to `note`.
local SHAPES = {
    ['map and each'] = function(scope, items, work, note)
        scope:each(scope:map(items, work, {workers = 2}), note)
    end,
    ['an unordered map and batches'] = function(scope, items, work, note)
        for _, batch in scope:map(items, work, {workers = 2, ordered = false}):batches(2, 0.5) do
            for _, item in ipairs(batch) do note(item) end
        end
    end,
    ['stages on an executor'] = function(scope, items, work, note)
        local options = {executor = fiber.executor.fibers({size = 2, queue = 1})}
        scope:each(scope:map(scope:map(items, work, options), same, options), note)
    end,
    imap = function(_, items, work, note)
        for _, item in fiber.executor.fibers({size = 2}):imap(items, work) do note(item) end
    end,
}

for name, shape in pairs(SHAPES) do
    describe('a pipeline of ' .. name, function()
        -- Raises if an item is doubled, if one is lost and the scope does not say so, or if work
        -- outlives the scope.
        local function run_ledger(stop)
            local source, count_taken = count_to(4)
            local was_begun, running, seen = {}, 0, {}
            local function work(n)
                assert.is_nil(was_begun[n])
                was_begun[n], running = true, running + 1
                local ok, err = pcall(fiber.sleep, n % 2)
                running = running - 1
                return ok and n, err
            end
            local ok, err = pcall(fiber.scope, function(scope)
                local items =
                    scope:source(function() return fiber.yield() or source() end, {stop = stop})
                shape(scope, items, work, function(n) seen[#seen + 1] = n end)
            end)
            assert(ok or fiber.lowlevel.is_cancellation(err), err)
            assert.equal(0, running)
            if name:find('unordered') then
                table.sort(seen)
                for i = 2, #seen do assert.is_true(seen[i - 1] < seen[i]) end
            end
            if ok or not name:find('unordered') then
                assert.same(range(ok and math.min(count_taken(), 4) or #seen), seen)
            end
            return ok
        end

        it('loses and doubles nothing in any order, wherever `stop` comes', function()
            test.explore(function()
                local stop = fiber.channel()
                fiber.new(function()
                    for _ = 1, 3 do fiber.yield() end
                    stop:close()
                end)
                assert.is_true(run_ledger(stop))
            end, {runs = 200})
        end)

        it('is whole or says so, and leaves nothing running, wherever it is cancelled', function()
            test.cancel_each_wait(function() run_ledger() end, nil, {runs = 200})
        end)
    end)
end

describe('scope:source', function()
    it('delivers what it took when `stop` is closed, even from a waiting iterator',
        virtual(function()
        for _, last in ipairs({3, math.huge}) do
            local stop, source, count_taken = fiber.channel(), count_to(last)
            fiber.scope(function(scope)
                local items = scope:source(function() return source() or helpers.block() end,
                    {stop = stop})
                fiber.sleep(1)
                stop:close()
                assert.same(range(math.min(count_taken(), last)), drain(items))
            end)
        end
    end))

    it('stops at a message on `stop`, as a signal gives', virtual(function()
        local stop = fiber.channel(1)
        fiber.scope(function(scope)
            local items = scope:source(helpers.block, {stop = stop})
            stop:put('SIGTERM')
            assert.same({}, drain(items))
        end)
    end))

    it('fails its scope if the iterator does', virtual(function()
        assert.equal('broken', helpers.error_of(fiber.scope, function(scope)
            drain(scope:source(function() return nil, 'broken' end))
        end))
    end))
end)

describe('scope:background', function()
    it('is cancelled after the other children, and waited for', virtual(function()
        local log = {}
        fiber.scope(function(scope)
            scope:background(function()
                pcall(helpers.block)
                log[#log + 1] = fiber.shield(fiber.sleep, 1) or 'background'
            end)
            scope:spawn(function() log[#log + 1] = fiber.sleep(5) or 'child' end)
        end)
        assert.same({'child', 'background'}, log)
    end))

    it('fails its scope', virtual(function()
        assert_raises('broken', fiber.scope, function(scope)
            scope:background(error, 'broken')
            helpers.block()
        end)
    end))
end)

it('channel:batches loops over batches, and can feed a stage', virtual(function()
    fiber.scope(function(scope)
        local items = scope:source((count_to(5)))
        assert.same({{1, 2, n = 2}, {3, 4, n = 2}, {5, n = 1}},
            drain(scope:map(items:batches(2, 1), same)))
    end)
end))
