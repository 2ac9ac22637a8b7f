local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local process = require('spec.support.process')
local tidy = require('spec.support.tidy')
local virtual = require('spec.support.virtual')

local assert_raises, block, error_of = helpers.assert_raises, helpers.block, helpers.error_of
local pack, spawn = helpers.pack, helpers.spawn

-- Waits for a cancel, takes its time to clean up, and then notes `name`.
local function linger(log, name)
    local _, err = pcall(block)
    fiber.shield(fiber.sleep, 0.001)
    table.insert(log, name)
    error(err)
end

describe('fiber.scope', function()
    it("returns the body's results once every child has ended", virtual(function()
        local log = {}
        local results = pack(fiber.scope(function(scope)
            scope:spawn(function()
                fiber.sleep(0.001)
                scope:spawn(function()
                    fiber.sleep(0.001)
                    table.insert(log, 'spawned by a child')
                end)
            end)
            scope:spawn(table.insert, log, 'child')
            table.insert(log, 'body')
            return nil, false, nil
        end))
        assert.same({n = 3, nil, false}, results)
        assert.same({'body', 'child', 'spawned by a child'}, log)
    end))

    it('gives a future for each child, which outlasts it', tidy(function()
        local future = fiber.scope(function(scope)
            assert.same({true, 'b'}, {scope:spawn(select, 2, 'a', 'b'):await()})
            return scope:spawn(select, 1, nil, false)
        end)
        assert.same({n = 3, true, nil, false}, pack(future:await(0)))
    end))

    it("raises a child's very error after the body and the rest have unwound", virtual(function()
        local err, log = {}, {}
        assert.equal(err, error_of(fiber.scope, function(scope)
            scope:spawn(linger, log, 'sibling')
            scope:spawn(error, err)
            linger(log, 'body')
        end))
        table.sort(log)
        assert.same({'body', 'sibling'}, log)
        fiber.yield()
    end))

    it("raises the body's error after the children have unwound", virtual(function()
        local err, log = {}, {}
        assert.equal(err, error_of(fiber.scope, function(scope)
            scope:spawn(linger, log, 'child')
            error(err)
        end))
        assert.same({'child'}, log)
    end))

    it('raises nil and false too', tidy(function()
        assert.equal(helpers.RAISED_NIL,
            error_of(fiber.scope, function(scope) scope:spawn(error) end))
        assert.is_false(error_of(fiber.scope, function(scope) scope:spawn(error, false) end))
    end))

    it("fails once if the body raises the child's text again, with a position", tidy(function()
        assert.equal('boom', helpers.error_of(fiber.scope, function(scope)
            local child = scope:spawn(error, 'boom', 0)
            error((select(2, fiber.shield(child.await, child))))
        end))
    end))

    it('fails once if the body awaits the failed child', tidy(function()
        for _, react in ipairs({error, type}) do
            local err = {}
            assert.equal(err, error_of(fiber.scope, function(scope)
                react((select(2, scope:spawn(error, err):await())))
            end))
        end
    end))

    it("keeps the traceback of the child's error", tidy(function()
        local function culprit() error({}) end
        local future = fiber.async(fiber.scope, function(scope)
            scope:spawn(function() culprit() end)
        end)
        future:await()
        helpers.assert_contains(future:traceback(), 'culprit')
    end))

    it('sends later failures to on_error', function()
        local reports = helpers.reported_by(function()
            assert.equal('a', error_of(fiber.scope, function(scope)
                scope:defer(function() error('d', 0) end)
                scope:spawn(error, 'a')
                scope:spawn(error, 'b')
                pcall(block)
                error('c', 0)
            end))
        end)
        assert.same({3, 'b', 'c', 'd'},
            {#reports, reports[1].error, reports[2].error, reports[3].error})
    end)

    it('ends quietly on cancel(), from the body, a child or outside', virtual(function()
        for _, start in ipairs({
            function(scope) scope:cancel() end,
            function(scope) scope:spawn(scope.cancel, scope) end,
            function(scope) fiber.new(scope.cancel, scope) end,
        }) do
            local log = {}
            assert.same({n = 0}, pack(fiber.scope(function(scope)
                scope:spawn(linger, log, 'child')
                start(scope)
                block()
            end)))
            assert.same({'child'}, log)
            fiber.yield()
        end
    end))

    it('returns the results of a body that cancels and returns', tidy(function()
        local kept
        assert.equal('found', fiber.scope(function(scope)
            kept = scope
            scope:spawn(block)
            scope:cancel()
            scope:cancel()
            scope:spawn(block)
            return 'found'
        end))
        kept:cancel()
        fiber.yield()
    end))

    it('goes on when one child is cancelled through its future', tidy(function()
        assert.equal('went on', fiber.scope(function(scope)
            local future = scope:spawn(block)
            future:cancel()
            assert.equal('FiberIsCancelled', select(2, future:await()).type)
            fiber.yield()
            return 'went on'
        end))
    end))

    it("raises the caller's cancellation after the children have unwound", virtual(function()
        local log = {}
        local f = spawn(fiber.scope, function(scope)
            scope:spawn(linger, log, 'child')
            scope:defer(function() table.insert(log, 'deferred') end)
        end)
        fiber.yield()
        f:cancel()
        assert.equal('FiberIsCancelled', select(2, f:join()).type)
        assert.same({'child', 'deferred'}, log)
    end))

    it('takes a child out of a join', tidy(function()
        local other = spawn(block)
        local f = spawn(fiber.scope, function(scope) scope:spawn(other.join, other) end)
        fiber.yield()
        f:cancel()
        assert.is_false(f:join())
        other:cancel()
        other:join()
    end))

    it("does not absorb an outer scope's cancel", tidy(function()
        fiber.scope(function(outer)
            fiber.scope(function(inner)
                inner:cancel()
                outer:cancel()
                block()
            end)
            error('the inner one absorbed it')
        end)
    end))

    it('keeps a child out of a deadline or shield that surrounds only its spawn', virtual(function()
        fiber.scope(function(scope)
            local _, unhurried = fiber.with_timeout(0, scope.spawn, scope, fiber.sleep, 0.001)
            assert.is_true(unhurried:await())
            fiber.shield(scope.spawn, scope, block)
            scope:cancel()
        end)
    end))

    it('runs deferred functions after the children, shielded, last in first out', virtual(function()
        local log = {}
        assert.is_false(fiber.with_timeout(0.001, fiber.scope, function(scope)
            for i = 1, 3 do
                scope:defer(function()
                    fiber.sleep(0.001)
                    table.insert(log, i)
                end)
            end
            scope:spawn(linger, log, 'child')
        end))
        assert.same({'child', 3, 2, 1}, log)
    end))

    it("raises a deferred function's error, after the others have run", tidy(function()
        local err, has_run = {}, false
        assert.equal(err, error_of(fiber.scope, function(scope)
            scope:defer(function() has_run = true end)
            scope:defer(function() error(err) end)
        end))
        assert.is_true(has_run)
    end))

    it('unwinds its children when no more fibers can be made', tidy(function()
        fiber.configure({max_fibers = helpers.count_fibers() + 5})
        local _, err = pcall(fiber.scope, function(scope)
            while true do scope:spawn(block) end
        end)
        fiber.configure({max_fibers = math.huge})
        helpers.assert_contains(err, 'max_fibers')
    end))

    it('unwinds its children before it raises a deadlock, which names it', function()
        assert.equal('unwound\nDeadlock\tfiber.scope\n', process.output([[
            local _, err = pcall(fiber.scope, function(scope)
                scope:spawn(function()
                    pcall(function() fiber.channel():get() end)
                    print('unwound')
                end)
            end)
            print(err.type, err:match('fiber%.scope'))
        ]]))
    end)

    it("lets a daemon's children be daemons", function()
        local result = process.run([[
            fiber.new(fiber.scope, function(scope)
                scope:spawn(fiber.sleep, 1000)
                scope:defer(function() print('deferred') end)
            end):set_daemon(true)
        ]])
        assert.same({0, 'deferred\n'}, {result.status, result.stdout})
    end)

    it("ends at the script's end although a child refuses to", function()
        local result = process.run([[
            fiber.new(fiber.scope, function(scope)
                scope:spawn(function()
                    while true do pcall(fiber.sleep, 1000) end
                end)
                scope:defer(function() print('deferred') end)
            end):set_daemon(true)
        ]])
        assert.same({1, 'deferred\n'}, {result.status, result.stdout})
    end)

    it('starts nothing in a finalizer, where it could not wait', tidy(function()
        local has_begun, refusal = false, nil
        require('fiber.base.vm').on_collect(function()
            refusal = select(2, pcall(fiber.scope, function(scope)
                has_begun = true
                scope:spawn(helpers.block)
            end))
        end)
        collectgarbage()
        collectgarbage()
        helpers.assert_contains(refusal, '__gc')
        assert.is_false(has_begun)
    end))

    it('names misuse', tidy(function()
        assert_raises('fiber.scope: fn must be a function', fiber.scope)
        local ended = fiber.scope(function(scope)
            assert_raises('scope:spawn: fn must be a function', scope.spawn, scope, {})
            assert_raises('scope:defer: fn must be a function', scope.defer, scope)
            for _, method in ipairs({'spawn', 'defer', 'cancel'}) do
                assert_raises("call a method with ':'", scope[method], print)
            end
            scope:defer(function() assert_raises('has ended', scope.spawn, scope, print) end)
            return scope
        end)
        assert_raises('the scope has ended', ended.spawn, ended, print)
        assert_raises('the scope has ended', ended.defer, ended, print)
    end))
end)

it('fiber.scope passes its arguments on', function()
    assert.same({'a', 'b'}, {fiber.scope(function(_, ...) return ... end, 'a', 'b')})
end)
