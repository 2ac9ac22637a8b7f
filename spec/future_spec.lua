local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local process = require('spec.support.process')
local tidy = require('spec.support.tidy')

local assert_raises, block = helpers.assert_raises, helpers.block
local pack, spawn = helpers.pack, helpers.spawn

describe('a future', function()
    it('starts on a new fiber, queued as by fiber.new', tidy(function()
        local order = {}
        fiber.new(table.insert, order, 'before')
        local future = fiber.async(function()
            table.insert(order, 'async')
            return fiber.id()
        end)
        fiber.new(table.insert, order, 'after')
        assert.same({}, order)
        assert.is_false(future:is_done())
        assert.not_equal(fiber.id(), select(2, future:await()))
        assert.same({'before', 'async', 'after'}, order)
        assert.is_true(future:is_done())
    end))

    it('gives all results, any number of times, to any fiber', tidy(function()
        local future = fiber.async(function(...)
            fiber.yield()
            return ...
        end, nil, false, 3, nil)
        local expected = {n = 5, true, nil, false, 3}
        local others = {}
        for i = 1, 3 do
            others[i] = spawn(function() return pack(future:await()) end)
        end
        assert.same(expected, pack(future:await()))
        assert.same(expected, pack(future:await(0)))
        for _, f in ipairs(others) do
            assert.same({true, expected}, {f:join()})
        end
        assert.same({n = 1, true}, pack(fiber.async(fiber.yield):await()))
        assert.is_nil(future:traceback())
    end))

    it('gives the very error, and its traceback apart', tidy(function()
        local err = {}
        local function culprit() error(err) end
        local future = fiber.async(function() culprit() end)
        assert.is_nil(future:traceback())
        for _ = 1, 2 do
            local outcome = pack(future:await())
            assert.same({2, false}, {outcome.n, outcome[1]})
            assert.equal(err, outcome[2])
        end
        helpers.assert_contains(future:traceback(), 'culprit')
        assert.is_true(future:is_done())
        assert.same({n = 2, false, helpers.RAISED_NIL}, pack(fiber.async(error):await()))
    end))

    it('can be awaited again after a timeout', tidy(function()
        local ch = fiber.channel()
        local future = fiber.async(ch.get, ch)
        for _, timeout in ipairs({0, 0.001}) do
            local ok, err = future:await(timeout)
            assert.same({false, 'TimedOut'}, {ok, err.type})
        end
        ch:put('late')
        assert.same({true, 'late'}, {future:await()})
    end))

    it('goes on when an awaiter is cancelled', tidy(function()
        local ch = fiber.channel()
        local future = fiber.async(ch.get, ch)
        local awaiter = spawn(future.await, future)
        fiber.yield()
        awaiter:cancel()
        local ok, err = awaiter:join()
        assert.same({false, 'FiberIsCancelled'}, {ok, err.type})
        ch:put('alive')
        future:await()
        assert.same({true, true, 'alive'}, {fiber.with_timeout(0, future.await, future)})
    end))

    it('can be cancelled at any time, by anyone', tidy(function()
        local early, waiting, done = fiber.async(block), fiber.async(block), fiber.async(type, 1)
        local own
        own = fiber.async(function()
            own:cancel()
            block()
        end)
        early:cancel()
        fiber.yield()
        assert(fiber.with_timeout(0, waiting.cancel, waiting))
        for _, future in ipairs({early, waiting, own}) do
            local ok, err = future:await()
            assert.same({false, 'FiberIsCancelled'}, {ok, err.type})
            future:cancel()
        end
        done:cancel()
        assert.same({true, 'number'}, {done:await()})
    end))

    it('leaves a join when it is cancelled', tidy(function()
        local f = spawn(block)
        local future = fiber.async(f.join, f)
        fiber.yield()
        future:cancel()
        assert.equal('FiberIsCancelled', select(2, future:await()).type)
        f:cancel()
        f:join()
    end))

    it('is no failure when it is cancelled and forgotten', tidy(function()
        fiber.async(block):cancel()
        fiber.yield()
    end))

    it('names a bad argument', tidy(function()
        local future = fiber.async(type, 1)
        assert_raises('fiber.async: fn must be a function', fiber.async, 'text')
        assert_raises('must not be negative', future.await, future, -1)
        assert_raises('got NaN', future.await, future, 0 / 0)
        for _, method in ipairs({'await', 'cancel', 'is_done', 'traceback'}) do
            assert_raises("call a method with ':'", future[method])
        end
        future:await()
        local own
        own = fiber.async(function() return own:await() end)
        helpers.assert_contains(select(2, own:await()), 'cannot await itself')
    end))
end)

describe('a failure that nobody awaited', function()
    it('goes to on_error once, with its fiber and traceback, when it is collected', function()
        local err, count_before_end = {}, 0
        local function culprit() error(err) end
        local reports = helpers.reported_by(function()
            local record = fiber.configure().on_error
            fiber.configure({on_error = function(...)
                fiber.yield()
                count_before_end = count_before_end + 1
                record(...)
            end})
            spawn(function()
                fiber.async(function()
                    fiber.name('forgotten')
                    culprit()
                end)
            end):join()
            for _ = 1, 4 do
                collectgarbage()
                fiber.yield()
            end
            assert.equal(1, count_before_end)
        end)
        assert.same({1, 'forgotten'}, {#reports, reports[1].name})
        assert.equal(err, reports[1].error)
        helpers.assert_contains(reports[1].traceback, 'culprit')
    end)

    it('goes there at the end of fiber.run, oldest first', function()
        local kept = {}
        local reports = helpers.reported_by(function()
            for i = 1, 3 do
                kept[i] = fiber.async(error, tostring(i))
            end
            kept[2]:await()
            assert.is_true(kept[1]:is_done())
        end)
        assert.same({2, '1', '3'}, {#reports, reports[1].error, reports[2].error})
    end)

    it('goes there if it came after a cancel or a timed-out await', function()
        local reports = helpers.reported_by(function()
            local future = fiber.async(function()
                pcall(block)
                error('in clean-up', 0)
            end)
            future:await(0.001)
            future:cancel()
        end)
        assert.same({1, 'in clean-up'}, {#reports, reports[1].error})
    end)

    for name, ending in pairs({['at once'] = '', ['after a wait'] = 'fiber.yield()',
        ['by os.exit with a close'] = 'fiber.yield() os.exit(0, true)'}) do
        it('is printed when the script ends ' .. name, function()
            local result = process.run("KEPT = fiber.async(error, 'unseen') " .. ending)
            assert.equal(ending:find('exit') and 0 or 1, result.status)
            assert.equal(1, select(2, result.stderr:gsub('failed: unseen', '')), result.stderr)
        end)
    end
end)
