local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local tidy = require('spec.support.tidy')
local virtual = require('spec.support.virtual')

local assert_raises, block = helpers.assert_raises, helpers.block
local pack, spawn = helpers.pack, helpers.spawn

local function returning(...)
    local results = pack(...)
    return function() return (table.unpack or unpack)(results, 1, results.n) end
end

local function raising(err)
    return function() error(err, 0) end
end

local function after_yield(fn)
    return function()
        fiber.yield()
        return fn()
    end
end

local function cancel_while_waiting(fn, tasks)
    local f = spawn(fn, tasks)
    fiber.yield()
    f:cancel()
    return f:join()
end

describe('fiber.gather', function()
    it('gives results and errors by key, and one failure spares the others', tidy(function()
        local err, key = {}, {}
        local results, errors, tracebacks = fiber.gather({
            returning('first', 'dropped'), raising(err),
            slow = after_yield(returning('slow')), [key] = returning(1), [2.5] = returning(2),
            no = returning(false), nothing = returning(nil),
        })
        assert.same({'first', slow = 'slow', [key] = 1, [2.5] = 2, no = false}, results)
        assert.same({[2] = err}, errors)
        assert.equal(err, errors[2])
        helpers.assert_contains(tracebacks[2], 'fan_out_spec.lua')
    end))

    it('gives empty tables for no tasks', tidy(function()
        assert.same({{}, {}, {}}, {fiber.gather({})})
    end))

    it('does not let an error of nil read as success', tidy(function()
        helpers.assert_contains(select(2, fiber.gather({raising(nil)}))[1],
            helpers.RAISED_NIL or 'raised nil')
    end))

    it('runs the tasks at once, in list order, each on its own fiber', tidy(function()
        local ch = fiber.channel()
        local results = fiber.gather({
            fiber.id, fiber.id, function() return ch:get() end, function() ch:put('met') end,
        })
        assert.is_true(results[1] < results[2])
        assert.equal('met', results[3])
    end))

    it('cancels stragglers at the deadline, and waits for their clean-up', virtual(function()
        local is_clean = false
        local results, errors = fiber.gather({
            quick = returning(1),
            slow = function()
                local _, err = pcall(block)
                fiber.shield(fiber.sleep, 0.001)
                is_clean = true
                error(err)
            end,
            late = function() return not pcall(block) end,
            broken = function() pcall(block) error('in clean-up', 0) end,
        }, {timeout = 0.001})
        assert.same({quick = 1, late = true}, results)
        assert.same({'TimedOut', 'in clean-up', true}, {errors.slow.type, errors.broken, is_clean})
    end))

    it('with timeout 0 tries each task once', tidy(function()
        for _, limit in ipairs({math.huge, 1}) do
            local results, errors = fiber.gather({returning(1), returning(2), block},
                {timeout = 0, limit = limit})
            assert.equal(1, results[1])
            assert.equal(limit > 1 and 2 or nil, results[2])
            assert.equal('TimedOut', errors[3].type)
        end
    end))

    it('does not start the tasks that are still queued at the deadline', tidy(function()
        local results, errors = fiber.gather({function() pcall(block) end, raising('started')},
            {limit = 1, timeout = 0.001})
        assert.same({{}, nil, 'TimedOut'}, {results, errors[1], errors[2].type})
    end))

    it('makes only `limit` fibers for 100,000 tasks, and keeps them all busy', tidy(function()
        local tasks, running, most = {}, 0, 0
        for i = 1, 100000 do
            tasks[i] = function()
                running = running + 1
                most = math.max(most, running)
                fiber.yield()
                running = running - 1
                return i % 10000 == 0 and error(i, 0) or i
            end
        end
        local first_id = fiber.create(type, 1):id()
        local results, errors = fiber.gather(tasks, {limit = 8})
        assert.equal(8, fiber.create(type, 1):id() - first_id - 1)
        assert.equal(8, most)
        for i = 1, #tasks do
            assert((i % 10000 == 0 and errors or results)[i] == i)
        end
    end))

    it('spares the next task when one cancels its own fiber', tidy(function()
        local spared = after_yield(returning('spared'))
        for limit = 1, 3 do
            local results, errors = fiber.gather(
                {function() fiber.self():cancel() end, spared, spared}, {limit = limit})
            assert.same({'FiberIsCancelled', 'spared', 'spared'},
                {errors[1].type, results[2], results[3]})
        end
    end))

    it("raises the caller's cancellation, and sends the errors so far to on_error", function()
        local reports = helpers.reported_by(function()
            local ok, err = cancel_while_waiting(fiber.gather, {raising('lost'), block})
            assert.same({false, 'FiberIsCancelled'}, {ok, err.type})
        end)
        assert.same({1, 'lost'}, {#reports, reports[1].error})
    end)

    it('names a bad argument, and starts nothing', tidy(function()
        local task = raising('started')
        assert_raises('tasks must be a table', fiber.gather, task)
        assert_raises("task 'b' must be a function, got 7", fiber.gather, {task, b = 7})
        assert_raises('options must be a table', fiber.gather, {task}, 1)
        assert_raises("unknown option 'limt'", fiber.gather, {task}, {limt = 1})
        for _, limit in ipairs({0, -1, 1.5, 0 / 0, 'many', false}) do
            assert_raises('limit must be a whole number', fiber.gather, {task}, {limit = limit})
        end
        for _, timeout in ipairs({-1, 0 / 0, {}}) do
            assert_raises('timeout must be', fiber.gather, {task}, {timeout = timeout})
        end
    end))
end)

describe('fiber.race', function()
    it('gives the key and all results of the first to return', tidy(function()
        assert.same({n = 4, 'fast', nil, false},
            pack(fiber.race({slow = block, fast = after_yield(returning(nil, false, nil))})))
        assert.same({n = 2, 1, 'a'}, pack(fiber.race({returning('a'), returning('b')})))
    end))

    it('returns once the losers have unwound, and leaves the caller usable', virtual(function()
        local is_clean = false
        assert.equal(2, fiber.race({function()
            pcall(block)
            fiber.shield(fiber.sleep, 0.001)
            is_clean = true
        end, returning()}))
        assert.is_true(is_clean)
        fiber.yield()
    end))

    it("passes over failures, and sends the losers' errors to on_error", function()
        local reports = helpers.reported_by(function()
            assert.same({3, 'won'}, {fiber.race({
                raising('early'),
                function() pcall(block) error('late', 0) end,
                after_yield(returning('won')),
            })})
        end)
        assert.same({2, 'early', 'late'}, {#reports, reports[1].error, reports[2].error})
    end)

    it('gives nil and the errors if all fail', tidy(function()
        local err = {}
        local key, errors, tracebacks = fiber.race({a = raising(err), b = after_yield(raising(2))})
        assert.same({nil, {a = err, b = 2}}, {key, errors})
        assert.equal(err, errors.a)
        helpers.assert_contains(tracebacks.b, 'fan_out_spec.lua')
        assert.same({nil, {}, {}}, {fiber.race({})})
    end))

    it("raises the caller's cancellation, unless a task has won", tidy(function()
        local ok, err = cancel_while_waiting(fiber.race, {block, block})
        assert.same({false, 'FiberIsCancelled'}, {ok, err.type})
        assert.same({true, 2, 'won'}, {cancel_while_waiting(fiber.race, {block, function()
            pcall(block)
            return 'won'
        end})})
    end))

    it('names a bad argument', tidy(function()
        assert_raises('fiber.race: tasks must be a table', fiber.race)
        assert_raises('task 2 must be a function', fiber.race, {block, 'text'})
        assert_raises('fiber.race takes no options', fiber.race, {block}, {timeout = 1})
    end))
end)

describe('a task of fiber.gather', function()
    it('starts with empty storage, although its fiber has run another', function()
        local function swap()
            local storage = fiber.self().storage
            local before = storage.user
            storage.user = 'someone'
            return before or 'empty'
        end
        assert.same({'empty', 'empty'}, (fiber.gather({swap, swap}, {limit = 1})))
    end)
end)

describe('a task that returns nil and an error', function()
    local function refuse() return nil, 'refused' end

    it('has failed for gather, unlike one that returns a lone false or nil', virtual(function()
        local results,
            errors = fiber.gather({refuse, function() return false end, fiber.testcancel})
        assert.same({{[2] = false}, {'refused'}}, {results, errors})
    end))

    it('does not win a race', function()
        local reports = helpers.reported_by(function()
            assert.equal(2, (fiber.race({refuse, fiber.yield})))
            helpers.assert_raises('refused', function() return _G.assert(fiber.race({refuse})) end)
        end)
        assert.same({1, 'refused'}, {#reports, reports[1].error})
    end)

    it('fails map', virtual(function()
        local pool = fiber.executor.inline()
        assert.equal('refused', helpers.error_of(pool.map, pool, {1}, refuse))
    end))
end)

describe('a message that a task has taken', function()
    local function getters(a, b)
        return {function() return a:get() end, function() return b:get() end}
    end

    it('stays in its channel if the race is won before that task starts', function()
        local a, b = fiber.channel(1), fiber.channel(1)
        a:put('a')
        b:put('b')
        assert.same({1, 'a', 1}, {1, select(2, fiber.race(getters(a, b))), b:count()})
    end)

    it("is reported if it is a loser's", function()
        local a, b = fiber.channel(), fiber.channel()
        local reports = helpers.reported_by(function()
            fiber.new(function() fiber.yield() a:put('a') b:put('b') end)
            assert.same({1, 'a'}, {fiber.race(getters(a, b))})
        end)
        assert.same({1, 'b'}, {#reports, reports[1].error.results[1]})
    end)

    it('is reported if its gather is cancelled', function()
        local a = fiber.channel(1)
        a:put('a')
        local reports = helpers.reported_by(function()
            assert.is_false((fiber.with_timeout(0, fiber.gather, getters(a, fiber.channel()))))
        end)
        assert.same({1, 'a'}, {#reports, reports[1].error.results[1]})
    end)
end)
