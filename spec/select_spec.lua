local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local tidy = require('spec.support.tidy')
local virtual = require('spec.support.virtual')

local assert_raises, pack, spawn = helpers.assert_raises, helpers.pack, helpers.spawn

-- Enough turns of a loop for LuaJIT to compile it.
local HOT = 2000

local function holding(...)
    local ch = fiber.channel(select('#', ...))
    for i = 1, select('#', ...) do
        ch:put((select(i, ...)))
    end
    return ch
end

local function closed()
    local ch = fiber.channel()
    ch:close()
    return ch
end

local function parked(cases, timeout)
    local f = spawn(fiber.select, cases, timeout)
    fiber.yield()
    return f
end

describe('fiber.select', function()
    it('gets from the channel that is ready, nil and false too', tidy(function()
        local cases = {{get = fiber.channel()}, {get = holding('a', nil, false)}}
        assert.same({n = 3, 2, true, 'a'}, pack(fiber.select(cases)))
        assert.same({n = 3, 2, true, nil}, pack(fiber.select(cases)))
        assert.same({n = 3, 2, true, false}, pack(fiber.select(cases)))
    end))

    it('puts to the channel that has room', tidy(function()
        local full, free = holding('old'), fiber.channel(2)
        local cases = {{put = full, value = 1}, {put = free, value = 2}}
        assert.same({n = 3, 2, true}, pack(fiber.select(cases)))
        assert.equal(1, fiber.select({{put = free}}))
        assert.same({1, 2}, {full:count(), free:get()})
        assert.same({n = 2, true}, pack(free:recv(0)))
    end))

    it('does not switch if a case is ready, or with timeout 0', tidy(function()
        -- The turn may have grown long in the specs before.
        fiber.yield()
        local before = fiber.self():csw()
        fiber.select({{get = holding(1)}})
        local idle = {{get = fiber.channel()}, {wait = fiber.cond()}}
        assert.same({n = 1}, pack(fiber.select(idle, 0)))
        assert.equal(before, fiber.self():csw())
    end))

    it('waits for each kind of case, and withdraws from the others', tidy(function()
        local wakers = {
            {function(o) o.source:put('in') end, 'in'},
            {function(o) assert.equal('out', o.sink:get()) end},
            {function(o) o.cond:signal() end},
            {function(o) o.gate:put('done') o.future:await() end, 'done'},
        }
        for index, waker in ipairs(wakers) do
            local o = {source = fiber.channel(), sink = fiber.channel(), cond = fiber.cond(),
                gate = fiber.channel()}
            o.future = fiber.async(o.gate.get, o.gate)
            local f = parked({{get = o.source}, {put = o.sink, value = 'out'}, {wait = o.cond},
                {await = o.future}})
            waker[1](o)
            assert.is_false(o.source:has_readers() or o.sink:has_writers())
            assert.same({n = 4, true, index, true, waker[2]}, pack(f:join()))
            o.gate:close()
            o.future:await()
        end
    end))

    it('leaves a signal to the next waiter once another case has happened', tidy(function()
        local ch, cond = fiber.channel(), fiber.cond()
        local first, second = parked({{get = ch}, {wait = cond}}), parked({{wait = cond}})
        ch:put('x')
        cond:signal()
        assert.same({true, 1, true, 'x'}, {first:join()})
        assert.same({true, 1, true}, {second:join()})
    end))

    it('gives nil after the timeout, never early, and leaves no waiter', tidy(function()
        local ch, start = fiber.channel(), fiber.now()
        assert.same({n = 1}, pack(fiber.select({{get = ch}, {put = ch}}, 0.01)))
        assert.is_true(fiber.now() - start >= 0.01)
        assert.is_false(ch:has_readers() or ch:has_writers())
        assert.is_nil(fiber.select({}, 0.001))
        assert.is_nil(fiber.select({priority = true}, 0))
    end))

    it('gives ok = false for a closed channel, once it is drained', tidy(function()
        local ch = holding('last')
        ch:close()
        local cases = {{get = fiber.channel()}, {get = ch}}
        assert.same({2, true, 'last'}, {fiber.select(cases)})
        assert.same({n = 3, 2, false}, pack(fiber.select(cases)))
        assert.same({n = 3, 1, false}, pack(fiber.select({{put = ch, value = 1}})))
    end))

    for _, operation in ipairs({'get', 'put'}) do
        it('is woken by the close of a channel that it would ' .. operation, tidy(function()
            local ch = fiber.channel()
            local f = parked({{wait = fiber.cond()}, {[operation] = ch}})
            ch:close()
            assert.same({n = 4, true, 2, false}, pack(f:join()))
        end))
    end

    it('gives the very error of a failed future, which then counts as seen', tidy(function()
        local err = {}
        local future = fiber.async(error, err)
        for _ = 1, 2 do
            local index, ok, value = fiber.select({{await = future}})
            assert.same({1, false}, {index, ok})
            assert.equal(err, value)
        end
    end))

    for _, count in ipairs({2, 3, 12}) do
        it(('chooses fairly among %d ready cases'):format(count), tidy(function()
            local cases, wins = {}, {}
            for i = 1, count do
                cases[i], wins[i] = {get = holding(i)}, 0
            end
            for _ = 1, HOT * count do
                local index, _, value = fiber.select(cases)
                assert(value == index and cases[index].get:put(value, 0))
                wins[index] = wins[index] + 1
            end
            for i = 1, count do
                assert.near(HOT, wins[i], HOT * 0.15)
            end
        end))

        it(('takes the first of %d ready cases with priority'):format(count), tidy(function()
            local cases = {priority = true}
            for i = 1, count do
                cases[i] = {get = holding(i)}
            end
            for _ = 1, HOT do
                assert(fiber.select(cases) == 1 and cases[1].get:put(1, 0))
            end
            for i = 1, count do
                assert.equal(i, (fiber.select(cases)))
            end
        end))
    end

    it('gives a closed channel its fair share too', tidy(function()
        local busy, closures = holding(true), 0
        local cases = {{get = busy}, {get = closed()}}
        for _ = 1, 2 * HOT do
            closures = closures + fiber.select(cases) - 1
            busy:put(true, 0)
        end
        assert.near(HOT, closures, HOT * 0.15)
    end))

    it("leaves math.random's sequence alone", tidy(function()
        math.randomseed(1)
        local expected = math.random()
        math.randomseed(1)
        fiber.select({{get = closed()}, {get = closed()}})
        assert.equal(expected, math.random())
    end))

    it('does one case when the same channel is in several', tidy(function()
        local ch = holding(1, 2)
        assert.equal(1, (select(3, fiber.select({{get = ch}, {get = ch}}))))
        assert.equal(1, ch:count())

        ch = fiber.channel()
        local reader = parked({{get = ch}, {get = ch}})
        assert.same({true, false}, {ch:put('a', 0), ch:put('b', 0)})
        assert.equal('a', (select(4, reader:join())))

        local writer = parked({{put = ch, value = 1}, {put = ch, value = 2}})
        local value = ch:get(0)
        assert.is_nil(ch:get(0))
        assert.same({true, value, true}, {writer:join()})
    end))

    it('does not meet itself', tidy(function()
        local ch = fiber.channel()
        assert.is_nil(fiber.select({{put = ch, value = 1}, {get = ch}}, 0.001))
    end))

    it('pairs off selects that could each put or get', tidy(function()
        local ch, sent, received = fiber.channel(), {}, {}
        fiber.scope(function(scope)
            for id = 1, 100 do
                scope:spawn(function()
                    local index, _, value = fiber.select({{put = ch, value = id}, {get = ch}})
                    table.insert(index == 1 and sent or received, value or id)
                end)
            end
        end)
        table.sort(sent)
        table.sort(received)
        assert.equal(50, #sent)
        assert.same(sent, received)
    end))

    it('queues in order of arrival with plain readers', tidy(function()
        local ch = fiber.channel()
        local a, b, c = spawn(ch.get, ch), spawn(fiber.select, {{get = ch}}), spawn(ch.get, ch)
        fiber.yield()
        for i = 1, 3 do
            ch:put(i)
        end
        assert.same({1, 2, 3}, {select(2, a:join()), select(4, b:join()), (select(2, c:join()))})
    end))

    it('moves its offer into the buffer when room is made', tidy(function()
        local ch = holding('old')
        local f = parked({{put = ch, value = 'new'}})
        assert.same({'old', 'new'}, {ch:get(0), ch:get(0)})
        assert.same({true, 1, true}, {f:join()})
    end))

    it('is a cancellation point that leaves no waiter', tidy(function()
        local ch = fiber.channel()
        local f = parked({{get = ch}, {put = ch}})
        f:cancel()
        assert.is_false(ch:has_readers() or ch:has_writers())
        assert.equal('FiberIsCancelled', select(2, f:join()).type)
    end))

    it('reports a transfer that came before the cancel', tidy(function()
        local ch = fiber.channel()
        local f = parked({{get = ch}})
        ch:put('kept')
        f:cancel()
        assert.same({true, 1, true, 'kept'}, {f:join()})
    end))

    it('does a ready case in a cancelled fiber, and raises where it would fail', tidy(function()
        assert(fiber.with_timeout(0, function()
            local idle = {get = fiber.channel()}
            assert.same({2, true, 'x'}, {fiber.select({idle, {get = holding('x')}})})
            assert_raises('cancelled', fiber.select, {idle})
            assert_raises('cancelled', fiber.select, {idle}, 0)
            assert_raises('cancelled', fiber.select, {idle, {get = closed()}})
        end))
    end))

    it('ignores wakeup', tidy(function()
        local cond = fiber.cond()
        local f = parked({{wait = cond}})
        f:wakeup()
        assert.is_false(f:join(0))
        cond:signal()
        assert.is_true(f:join())
    end))

    it('reads its cases once, so they may change or be collected meanwhile', tidy(function()
        local ch = fiber.channel()
        local cases = {{get = fiber.channel()}, {put = ch, value = {'offer'}}}
        local f = parked(cases)
        cases[1].get, cases[2].value, cases[1], cases[2] = nil, nil, nil, nil
        collectgarbage()
        assert.same({'offer'}, ch:get())
        assert.same({true, 2, true}, {f:join()})
    end))

    for _, kind in ipairs({'channel', 'shared_channel'}) do
        it('reads them before a long turn makes it yield, with a ' .. kind, virtual(function()
            local idle, sink, sums = fiber[kind](), fiber[kind](1), {}
            local cases = {{get = idle}, {put = sink}}
            local function sender(value)
                return function()
                    sums[value] = 0
                    for _ = 1, HOT do
                        cases[2].value = value
                        fiber.select(cases)
                        sums[value] = sums[value] + sink:get(0)
                    end
                end
            end
            fiber.gather({sender(1), sender(2)})
            assert.same({HOT, 2 * HOT}, sums)
        end))
    end

    it('sees every change of a table that is reused', tidy(function()
        local a, b, case = fiber.channel(1), fiber.channel(1), {note = "the user's"}
        local cases = {case, {get = fiber.channel()}}
        for i = 1, HOT do
            local ch = i % 3 == 0 and a or b
            case.get, case.put, case.value = nil, ch, i
            assert(fiber.select(cases, 0) == 1)
            case.get, case.put = ch, nil
            assert(select(3, fiber.select(cases, 0)) == i)
        end
        case.get = nil
        assert_raises('case 1 needs one of', fiber.select, cases, 0)
    end))

    it('waits for each get of a list, however short or long', tidy(function()
        for count = 1, 6 do
            local cases = {}
            for i = 1, count do
                cases[i] = {get = fiber.channel(i % 2)}
            end
            for i = 1, count do
                local f = parked(cases)
                assert.is_true(cases[i].get:put(i * 10, 0))
                assert.same({true, i, true, i * 10}, {f:join()})
            end
            local f = parked(cases)
            cases[count].get:close()
            assert.same({true, count, false}, {f:join()})
        end
    end))

    it('takes 1024 cases, and no more', tidy(function()
        local cases = {}
        for i = 1, 1024 do
            cases[i] = {put = fiber.channel(), value = i}
        end
        local f = parked(cases)
        assert.equal(1024, cases[1024].put:get())
        assert.same({true, 1024, true}, {f:join()})
        cases[1025] = cases[1]
        assert_raises('at most 1024 cases', fiber.select, cases)
    end))

    it('names what is wrong with its arguments, and does nothing', tidy(function()
        local ch = holding('kept')
        local ready = {get = ch}
        for _, bad in ipairs({
            {'cases must be a table', nil},
            {'cases must be a table', ch},
            {'cases is empty', {}},
            {'cases must be a list', ready},
            {'cases must be a list', ready, 1},
            {'cases must be a list', {jobs = ready}, 1},
            {'the timeout is the second argument', {{get = fiber.channel()}, ready, timeout = 1}},
            {'case 2 must be a table', {ready, ch}},
            {'case 2 needs one of', {ready, {}}},
            {'case 2 needs one of', {ready, {recv = ch}}},
            {'case 2 has both', {ready, {get = ch, put = ch}}},
            {"case 2: 'get' must be a channel", {ready, {get = fiber.cond()}}},
            {"case 2: 'get' must be a channel", {ready, {get = io.stdout}}},
            {"case 2: 'get' must be a channel", {ready, {get = false}}},
            {"case 2: 'put' must be a channel", {ready, {put = 'ch'}}},
            {"case 2: 'wait' must be a cond", {ready, {wait = ch}}},
            {"case 2: 'await' must be a future", {ready, {await = {}}}},
            {"case 2: 'await' must be a future", {ready, {await = fiber.self()}}},
            {'timeout must not be negative', {ready, ready}, -1},
            {'got NaN', {ready, ready}, 0 / 0},
            {'timeout must be a number', {ready, ready}, ready},
        }) do
            for _ = 1, 2 do
                local err = assert_raises(bad[1], fiber.select, bad[2], bad[3])
                assert.equal('IllegalParams', err.type)
            end
        end
        assert.equal(1, ch:count())
    end))
end)

describe('fiber.select', function()
    it('refuses a timeout among the cases every time', function()
        local case = {get = fiber.channel()}
        fiber.select({case}, 0)
        helpers.assert_raises('second argument', fiber.select, {case, timeout = 1})
    end)
end)

describe('fiber.select reads its cases anew', function()
    it('and raises for a nil among them', function()
        for size = 2, 9 do
            for hole = 1, size - 1 do
                local cases = {}
                for position = 1, size do
                    cases[position] = position ~= hole and {get = fiber.channel(1)} or nil
                end
                helpers.assert_raises('case ' .. hole, fiber.select, cases, 0)
            end
        end
    end)

    it('and raises for a second operation in one that it has seen', function()
        local case = {get = fiber.channel(1)}
        fiber.select({case}, 0)
        case.put = fiber.channel(1)
        helpers.assert_raises('has both', fiber.select, {case}, 0)
    end)
end)
