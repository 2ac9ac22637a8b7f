local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local process = require('spec.support.process')
local resumable = require('fiber.resumable')
local tidy = require('spec.support.tidy')
local virtual = require('spec.support.virtual')

local assert_raises, block, error_of = helpers.assert_raises, helpers.block, helpers.error_of
local pack, spawn = helpers.pack, helpers.spawn

local SOON, NEVER = 0.001, 1000

local function assert_timed_out(ok, err, ...)
    assert.same({false, 'TimedOut', 'timed out', 0}, {ok, err.type, err.message, select('#', ...)})
end

local function spin(seconds)
    local start = fiber.now()
    repeat until fiber.now() - start > seconds
end

-- Each waits for ever, and leaves nothing behind when it is cancelled.
local WAITS = {
    sleep = function() fiber.sleep(NEVER) end,
    yield = function() while true do fiber.yield() end end,
    testcancel = function() while true do fiber.testcancel() end end,
    get = function() fiber.channel():get(NEVER) end,
    recv = function() fiber.channel(1):recv() end,
    each = function() for _ in fiber.channel():each() do error('a message') end end,
    put = function() fiber.channel():put(1) end,
    cond = function() fiber.cond():wait() end,
    select = function() fiber.select({{get = fiber.channel()}}) end,
    semaphore = function()
        local mutex = fiber.semaphore(1)
        mutex:with(mutex.acquire, mutex)
    end,
    scope = function() fiber.scope(function(scope) scope:spawn(block) end) end,
    await = function() fiber.scope(function(scope) scope:spawn(block):await() end) end,
    gather = function() fiber.gather({block, block}) end,
    race = function() fiber.race({block, block}) end,
    coroutine = function() coroutine.wrap(block)() end,
    resumable = function() fiber.resumable.new(block):start() end,
}

describe('fiber.with_timeout', function()
    it('passes arguments and results, nil and false too', tidy(function()
        local function echo(...) return ... end
        assert.same({n = 4, true, nil, false}, pack(fiber.with_timeout(1, echo, nil, false, nil)))
        assert.same({n = 1, true}, pack(fiber.with_timeout(nil, fiber.yield)))
        assert.same({true, 1}, {fiber.with_timeout(math.huge, echo, 1)})
        assert.equal(5001, select('#', fiber.with_timeout(1, string.byte, ('x'):rep(5000), 1, -1)))
    end))

    it('runs the function in the caller, without a switch', tidy(function()
        local before = fiber.self():csw()
        assert.equal(fiber.self(), select(2, fiber.with_timeout(1, fiber.self)))
        assert.equal(before, fiber.self():csw())
    end))

    for name, wait in pairs(WAITS) do
        it('ends a wait in ' .. name .. ', and leaves the fiber usable', tidy(function()
            local start = fiber.now()
            assert_timed_out(fiber.with_timeout(SOON, wait))
            assert.is_true(fiber.now() - start >= SOON)
            assert_timed_out(fiber.with_timeout(0, wait))
            fiber.sleep(0)
        end))
    end

    it('ends a join, and leaves the other fiber alone', tidy(function()
        local ch = fiber.channel()
        local f = spawn(ch.get, ch)
        assert_timed_out(fiber.with_timeout(SOON, f.join, f))
        ch:put('later')
        assert.same({true, 'later'}, {f:join()})
    end))

    it('is one deadline for many short waits', virtual(function()
        assert_timed_out(fiber.with_timeout(0.01, function()
            while true do fiber.sleep(SOON) end
        end))
    end))

    it('reaches fibers that keep each other busy', tidy(function()
        local ch = fiber.channel()
        assert_timed_out(fiber.with_timeout(SOON, fiber.gather, {
            function() while true do ch:put(1) end end,
            function() while true do ch:get() end end,
        }))
    end))

    it('cannot be made to go away by pcall', tidy(function()
        local types = {}
        assert_timed_out(fiber.with_timeout(SOON, function()
            for _, name in ipairs({'get', 'sleep', 'cond', 'testcancel'}) do
                types[#types + 1] = error_of(WAITS[name]).type
            end
            fiber.with_timeout(NEVER, block)
        end))
        assert.equal(('FiberIsCancelled'):rep(4), table.concat(types))
    end))

    it('reports a function that returned, however late', tidy(function()
        assert.same({true, 'late'}, {fiber.with_timeout(SOON, function()
            pcall(block)
            return 'late'
        end)})
    end))

    it('reports a transfer that was made before the deadline was noticed', function()
        assert.equal('true\ttrue\tkept\n', process.output([[
            fiber.configure({clock = 'manual'})
            local ch = fiber.channel()
            local call = fiber.async(fiber.with_timeout, 1, ch.get, ch)
            fiber.yield()
            assert(ch:put('kept', 0))
            fiber.advance(2)
            print(call:await())
        ]]))
    end)

    it('with 0 lets what need not wait happen', tidy(function()
        local ch = fiber.channel(1)
        assert.same({true, true}, {fiber.with_timeout(0, ch.put, ch, 'x')})
        assert.same({true, 'x'}, {fiber.with_timeout(0, ch.get, ch)})
    end))

    it("leaves a wait's own timeout as it is", tidy(function()
        local ch = fiber.channel()
        assert.same({true, false, 'timeout'}, {fiber.with_timeout(NEVER, ch.recv, ch, SOON)})
    end))

    it('absorbs an inner deadline inside the outer one', tidy(function()
        assert.same({true, 'went on'}, {fiber.with_timeout(NEVER, function()
            assert_timed_out(fiber.with_timeout(SOON, block))
            fiber.yield()
            return 'went on'
        end)})
    end))

    it('lets an outer deadline through, even if its own has passed too', tidy(function()
        for _, inner in ipairs({NEVER, SOON}) do
            assert_timed_out(fiber.with_timeout(SOON, function()
                fiber.with_timeout(inner, function()
                    spin(2 * SOON)
                    block()
                end)
                error('the inner one absorbed it')
            end))
        end
    end))

    it("lets the fiber's cancellation through", tidy(function()
        local f = spawn(fiber.with_timeout, SOON, function()
            pcall(block)
            fiber.self():cancel()
        end)
        local ok, err = f:join()
        assert.same({false, 'FiberIsCancelled'}, {ok, err.type})
    end))

    it("does not take another fiber's cancellation for its own", tidy(function()
        local f = spawn(block)
        f:cancel()
        local _, foreign = f:join()
        assert.equal(foreign, error_of(fiber.with_timeout, NEVER, error, foreign))
    end))

    it('propagates other errors unchanged, after the deadline too', tidy(function()
        local err = {}
        assert.equal(err, error_of(fiber.with_timeout, NEVER, error, err))
        assert.equal(err, error_of(fiber.with_timeout, 0, error, err))
        assert.equal('text', error_of(fiber.with_timeout, NEVER, error, 'text', 0))
        assert.equal(helpers.RAISED_NIL, error_of(fiber.with_timeout, NEVER, error))
        fiber.yield()
    end))

    it('leaves no timer behind', function()
        assert.equal('ok\n', process.output([[
            fiber.with_timeout(1000, fiber.yield)
            pcall(fiber.with_timeout, 1000, error)
            fiber.with_timeout(0.001, type, 1)
            assert(fiber.next_timeout() == nil)
            local _, err = pcall(function() fiber.channel():get() end)
            print(err.type == 'Deadlock' and 'ok')
        ]]))
    end)

    it('does not reach a fiber that is merely started inside', tidy(function()
        local ch, future = fiber.channel(), nil
        assert_timed_out(fiber.with_timeout(SOON, function()
            future = fiber.async(ch.get, ch)
            future:await()
        end))
        ch:put('alive')
        assert.same({true, 'alive'}, {future:await()})
    end))

    it('names a bad argument', function()
        assert_raises('timeout must be a number, got function', fiber.with_timeout, print)
        assert_raises('must not be negative', fiber.with_timeout, -1, print)
        assert_raises('got NaN', fiber.with_timeout, 0 / 0, print)
        assert_raises('fn must be a function, got no value', fiber.with_timeout, 1)
    end)
end)

describe('fiber.shield', function()
    it('passes arguments, results and errors', tidy(function()
        local err = {}
        assert.same({n = 3, nil, false}, pack(fiber.shield(select, 1, nil, false, nil)))
        assert.equal(err, error_of(fiber.shield, error, err))
        assert_raises('fn must be a function', fiber.shield, {})
    end))

    it('holds a cancel back until it returns', tidy(function()
        local ch, got = fiber.channel(), nil
        local f = spawn(function()
            got = fiber.shield(ch.get, ch)
            fiber.testcancel()
        end)
        fiber.yield()
        f:cancel()
        fiber.yield()
        assert.is_true(ch:put('delivered', 0))
        assert.equal('FiberIsCancelled', select(2, f:join()).type)
        assert.equal('delivered', got)
    end))

    it('holds a deadline back until it returns', virtual(function()
        local start = fiber.now()
        assert_timed_out(fiber.with_timeout(SOON, function()
            fiber.shield(fiber.sleep, 0.01)
            block()
        end))
        assert.is_true(fiber.now() - start >= 0.01)
    end))

    it('lets clean-up after a cancel wait, under a deadline of its own', virtual(function()
        local f = spawn(function()
            pcall(block)
            return fiber.shield(function()
                assert_timed_out(fiber.with_timeout(SOON, block))
                return fiber.gather({function() fiber.sleep(SOON) return 'flushed' end})[1]
            end)
        end)
        f:cancel()
        assert.same({true, 'flushed'}, {f:join()})
    end))

    it('ends with an error too', tidy(function()
        assert_timed_out(fiber.with_timeout(0, function()
            pcall(fiber.shield, error)
            block()
        end))
    end))

    it("lets clean-up wait at the script's end", function()
        assert.equal('flushed\n', process.output([[
            fiber.create(function()
                pcall(fiber.sleep, 1000)
                fiber.shield(fiber.sleep, 0.001)
                print('flushed')
            end):set_daemon(true)
        ]]))
    end)
end)

describe('a deadline that passes while a fiber computes', function()
    -- Nothing polls meanwhile, so only testcancel can notice it.
    local function is_noticed_after(seconds)
        spin(seconds)
        return not pcall(fiber.testcancel)
    end

    -- A timer of a second or more gets its exact deadline only at the next poll.
    for _, timeout in ipairs({SOON, 1}) do
        it('is noticed through scopes and later deadlines, at ' .. timeout, tidy(function()
            local is_noticed
            local function compute()
                pcall(fiber.yield)
                is_noticed = is_noticed_after(timeout + SOON)
            end
            fiber.with_timeout(timeout, fiber.scope, function(scope)
                scope:spawn(fiber.with_timeout, NEVER, fiber.gather, {compute})
            end)
            assert.is_true(is_noticed)
        end))
    end

    it('is noticed by the children of a resumable that came under it later', tidy(function()
        local go, is_noticed = fiber.channel(), nil
        local r = resumable.new(fiber.scope)
        r:start(function(scope)
            scope:spawn(function()
                fiber.testcancel()
                pcall(go.get, go)
                is_noticed = is_noticed_after(2 * SOON)
            end)
            resumable.suspend()
            go:close()
        end)
        fiber.yield()
        fiber.with_timeout(SOON, r.resume, r)
        assert.is_true(is_noticed)
    end))

    it('is left behind by a resumable that has stepped out of it', tidy(function()
        local r = resumable.new(function()
            resumable.suspend()
            return is_noticed_after(2 * SOON)
        end)
        fiber.with_timeout(SOON, r.start, r)
        fiber.with_timeout(NEVER, r.resume, r)
        assert.is_false(r:result())
    end))

    it('is noticed after a shield, and not inside it', tidy(function()
        assert.same({true, false, true}, {fiber.with_timeout(SOON, function()
            return fiber.shield(is_noticed_after, 2 * SOON), is_noticed_after(0)
        end)})
    end))

    it('is noticed after an earlier one, outside a shield, has been', tidy(function()
        local is_noticed
        fiber.with_timeout(SOON, fiber.shield, fiber.with_timeout, 20 * SOON, function()
            is_noticed_after(2 * SOON)
            is_noticed = is_noticed_after(20 * SOON)
        end)
        assert.is_true(is_noticed)
    end))

    it('is not absorbed by an inner one that had passed already', tidy(function()
        assert_timed_out(fiber.with_timeout(20 * SOON, function()
            fiber.with_timeout(SOON, function()
                is_noticed_after(2 * SOON)
                spin(20 * SOON)
                fiber.testcancel()
            end)
        end))
    end))
end)

describe('cancelling a fiber', function()
    for name, wait in pairs(WAITS) do
        it('ends a wait in ' .. name, tidy(function()
            local f = spawn(wait)
            if name ~= 'testcancel' then
                fiber.yield()
            end
            f:cancel()
            assert.equal('FiberIsCancelled', select(2, f:join()).type)
        end))
    end

    it('reaches through 2000 generations of scopes', tidy(function()
        local bottom = fiber.channel()
        local function descend(depth)
            if depth == 0 then
                bottom:put(true)
                block()
            end
            fiber.scope(function(scope) scope:spawn(descend, depth - 1) end)
        end
        local f = spawn(descend, 2000)
        bottom:get()
        f:cancel()
        assert.equal('FiberIsCancelled', select(2, f:join()).type)
    end))

    it('still has its other errors reported', function()
        local reports = helpers.reported_by(function()
            fiber.create(function()
                pcall(block)
                error('in clean-up', 0)
            end):cancel()
        end)
        assert.same({1, 'in clean-up'}, {#reports, reports[1].error})
    end)
end)

describe('what runs a function for the caller', function()
    local WRAPPERS = {
        with_timeout = 'fiber.with_timeout(1000, fn)',
        shield = 'fiber.shield(fn)',
        scope = 'fiber.scope(fn)',
        ['semaphore:with'] = 'fiber.semaphore(1):with(fn)',
        resumable = 'fiber.resumable.new(fn):start()',
    }
    for name, call in pairs(WRAPPERS) do
        it(name .. ' keeps the traceback of an error', function()
            local result = process.run(([[
                local function culprit() error({}) end
                local function fn() culprit() end
                fiber.create(function() %s end)
            ]]):format(call))
            helpers.assert_contains(result.stderr, 'culprit')
        end)

        it(name .. ' turns a runaway recursion into an error', function()
            assert.equal('false\nfalse\n', process.output(([[
                local function fn() %s end
                print((coroutine.resume(coroutine.create(fn))))
                fiber.create(function() print((pcall(fn))) end)
            ]]):format(call)))
        end)
    end
end)
