local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local process = require('spec.support.process')
local resumable = require('fiber.resumable')
local tidy = require('spec.support.tidy')
local virtual = require('spec.support.virtual')

local block, error_of, pack, spawn = helpers.block, helpers.error_of, helpers.pack, helpers.spawn
local suspend = resumable.suspend

local function assert_refused(part, ...)
    assert.equal('FiberError', helpers.assert_raises(part, ...).type)
end

local function started(fn, ...)
    local r = resumable.new(fn)
    r:start(...)
    return r
end

local function collect(fn)
    local values = {}
    for value in resumable.wrap(fn) do
        values[#values + 1] = value
    end
    return values
end

-- On a fiber of its own, so that no stack slot of the test keeps it alive.
local function start_and_drop(fn)
    spawn(function() started(fn) end):join()
    collectgarbage()
    collectgarbage()
end

describe('a resumable', function()
    it('passes values both ways, nil and false too', tidy(function()
        local r = resumable.new(function(...)
            return suspend(suspend(...))
        end)
        assert.same({n = 3, 1, false}, pack(r:start(1, false, nil)))
        assert.same({n = 2, nil, 'b'}, pack(r:resume(nil, 'b')))
        assert.same({n = 0}, pack(r:resume(false, nil)))
        assert.same({n = 2, false}, pack(r:result()))
        assert.same({n = 2, false}, pack(r:result()))
    end))

    it('passes thousands of values at a time', tidy(function()
        local text = ('xyz'):rep(1000)
        local r = resumable.new(function() return string.char(suspend(text:byte(1, -1))) end)
        assert.equal(text, string.char(r:start()))
        r:resume(text:byte(1, -1))
        assert.equal(text, r:result())
    end))

    it('tells its status, and which one is current', tidy(function()
        local outer
        outer = resumable.new(function()
            assert.equal(outer, resumable.current())
            local inner = started(function()
                assert.equal('running', outer:status())
                suspend()
                return resumable.current()
            end)
            assert.equal(outer, resumable.current())
            fiber.create(function() assert.is_nil(resumable.current()) end)
            suspend()
            inner:resume()
            assert.equal(inner, inner:result())
        end)
        assert.equal('new', outer:status())
        outer:start()
        assert.same({'suspended'}, {outer:status(), resumable.current()})
        outer:resume()
        assert.same({'terminated'}, {outer:status(), resumable.current()})
    end))

    it('suspends inside gsub', tidy(function()
        local r = resumable.new(function() return (('a b'):gsub('%a', suspend)) end)
        assert.same({'a', 'b'}, {r:start(), r:resume('x')})
        r:resume('y')
        assert.equal('x y', r:result())
    end))

    it('suspends inside table.sort', tidy(function()
        local list = {3, 1, 4, 2, 5}
        local r = resumable.new(table.sort)
        local a, b = r:start(list, function(x, y) return suspend(x, y) end)
        while r:status() == 'suspended' do
            a, b = r:resume(a > b)
        end
        assert.same({5, 4, 3, 2, 1}, list)
    end))

    it('suspends inside iterators, metamethods, pcall and coroutines', tidy(function()
        assert.same({'iterator', 'index', 'pcall', 'coroutine'}, collect(function()
            for _ in function() suspend('iterator') end do
                error('a value')
            end
            local _ = setmetatable({}, {__index = function(_, key) suspend(key) end}).index
            assert(pcall(suspend, 'pcall'))
            coroutine.wrap(suspend)('coroutine')
        end))
    end))

    it("raises the function's very error in the caller", tidy(function()
        local err = {}
        local at_once, later = resumable.new(error), started(function() suspend() error(err) end)
        assert.equal(err, error_of(at_once.start, at_once, err))
        assert.equal(err, error_of(later.resume, later))
        assert.equal('terminated', later:status())
        assert.is_nil(resumable.current())
        assert_refused('raised an error', later.result, later)
    end))

    it('raises what is thrown at the suspend', tidy(function()
        local err = {}
        local r = started(function() suspend(select(2, pcall(suspend))) end)
        assert.equal(err, r:throw(err))
        assert.equal('text', error_of(r.throw, r, 'text'))
        assert.equal('terminated', r:status())
    end))

    it('refuses calls in the wrong state, and is none the worse', tidy(function()
        assert_refused('not inside a resumable', suspend)
        local r
        r = resumable.new(function()
            for _, method in ipairs({'start', 'resume', 'throw', 'result', 'close'}) do
                assert_refused('but is running', r[method], r)
            end
            suspend()
            return 'fine'
        end)
        local function refuses(...)
            for _, method in ipairs({...}) do
                assert_refused('but is ' .. r:status(), r[method], r)
            end
        end
        refuses('resume', 'throw', 'result')
        r:start()
        refuses('start', 'result')
        r:resume()
        refuses('start', 'resume', 'throw')
        assert.equal('fine', r:result())
    end))

    it('names a bad argument', function()
        helpers.assert_raises('resumable.new: fn must be a function', resumable.new, {})
        helpers.assert_raises('resumable.wrap: fn must be a function', resumable.wrap)
        local r = resumable.new(print)
        for _, method in ipairs({'start', 'resume', 'throw', 'result', 'status', 'close'}) do
            helpers.assert_raises("call a method with ':'", r[method])
        end
    end)

    it('suspends the driving fiber in a wait, and may change drivers', tidy(function()
        local ch = fiber.channel()
        local r = resumable.new(function()
            suspend(ch:get(), fiber.self())
            return fiber.self()
        end)
        local driver = spawn(r.start, r)
        fiber.yield()
        assert.same({'running'}, {r:status(), resumable.current()})
        assert_refused('but is running', r.resume, r)
        ch:put('message')
        assert.same({true, 'message', driver}, {driver:join()})
        r:resume()
        assert.equal(fiber.self(), r:result())
    end))

    it('keeps its own deadline and shield from the driver', virtual(function()
        local timed = started(fiber.with_timeout, 0.001, function() suspend() block() end)
        fiber.sleep(0.005)
        assert(spawn(timed.resume, timed):join())
        assert.equal('TimedOut', select(2, timed:result()).type)

        local shielded = resumable.new(fiber.shield)
        assert.is_false(fiber.with_timeout(0, function()
            shielded:start(function() suspend() fiber.yield() end)
            block()
        end))
        assert.is_true(fiber.with_timeout(0, shielded.resume, shielded))
    end))

    it("is under its driver's deadline only while it is driven", tidy(function()
        local r = resumable.new(function() suspend() fiber.yield() suspend() block() end)
        assert.is_true(fiber.with_timeout(0, r.start, r))
        r:resume()
        assert.is_false(fiber.with_timeout(0.001, r.resume, r))
    end))

    it('keeps nothing alive once it has ended', tidy(function()
        local alive = setmetatable({}, {__mode = 'k'})
        spawn(function()
            local argument = {}
            local r = started(function(...) return suspend(...) end, argument)
            r:resume(argument)
            alive[r], alive[argument] = true, true
        end):join()
        for _ = 1, 3 do
            collectgarbage()
        end
        assert.is_nil(next(alive))
    end))

    it('leaves no hook or environment to the next one', tidy(function()
        local change = process.is_luajit and function() setfenv(0, {}) end
            or function() debug.sethook(type, '', 1e6) end
        local look = process.is_luajit and function() return getfenv(0) end or debug.gethook
        local before = started(look):result()
        assert.equal('terminated', started(change):status())
        assert.equal(before, (started(look):result()))
    end))

    it('gets the stack size that is set when it starts', function()
        assert.equal('true\n', process.output([[
            local function size()
                return fiber.resumable.wrap(function()
                    return fiber.resumable.suspend(fiber.self():info().memory.total)
                end)
            end
            fiber.configure({stack_size = 64 * 1024})
            local small = size()
            assert(small() == 64 * 1024)
            small()
            fiber.configure({stack_size = 256 * 1024})
            print(size()() == 256 * 1024)
        ]]))
    end)

    it('refuses to switch inside a finalizer', function()
        assert.equal('false\tsuspended\nfalse\tnew\n', process.output([[
            local resumable = require('fiber.resumable')
            local old, new = resumable.new(resumable.suspend), resumable.new(print)
            old:start()
            require('fiber.base.vm').on_collect(function()
                print((pcall(old.resume, old)), old:status())
                print((pcall(new.start, new)), new:status())
            end)
            collectgarbage()
            old:resume()
        ]]))
    end)
end)

describe('resumable.wrap', function()
    it('makes an iterator, which nests and stays ended', tidy(function()
        assert.same({2, 4, 6}, collect(function()
            for value in resumable.wrap(function() for i = 1, 3 do suspend(i) end end) do
                suspend(2 * value)
            end
        end))
        local iterator = resumable.wrap(function(first) suspend(suspend(first)) return 'end' end)
        assert.same({'a', 'b'}, {iterator('a'), iterator('b')})
        assert.same({{n = 0}, {n = 0}}, {pack(iterator()), pack(iterator())})
    end))

    it('serves a loop that is hot enough to be compiled', tidy(function()
        local values = collect(function() for i = 1, 5000 do suspend(i) end end)
        for i = 1, 5000 do
            assert(values[i] == i)
        end
    end))
end)

describe('closing a resumable', function()
    it('unwinds it, lets its clean-up wait, and can be repeated', virtual(function()
        local log = {}
        local r = started(fiber.scope, function(scope)
            scope:spawn(block)
            scope:defer(function()
                fiber.sleep(0.001)
                table.insert(log, 'deferred')
            end)
            string.gsub('a', '.', suspend)
            table.insert(log, 'went on')
        end)
        r:close()
        r:close()
        assert.same({'terminated', {'deferred'}}, {r:status(), log})
        assert_refused('was closed', r.result, r)
    end))

    it('keeps a new one from starting, and the result of one that has ended', tidy(function()
        local new, ended = resumable.new(error), started(type, 1)
        new:close()
        ended:close()
        assert_refused('but is terminated', new.start, new)
        assert.equal('number', ended:result())
    end))

    it('raises an error of the clean-up', tidy(function()
        local err = {}
        local r = started(function() pcall(suspend) error(err) end)
        assert.equal(err, error_of(r.close, r))
        assert.equal('terminated', r:status())
    end))

    it("raises the failure of a scope's clean-up or child, and reports nothing", function()
        local err = {}
        for _, fail in ipairs({'defer', 'spawn'}) do
            assert.same({}, helpers.reported_by(function()
                local r = started(function()
                    fiber.scope(function(scope)
                        scope[fail](scope, function() error(err) end)
                        suspend()
                    end)
                end)
                fiber.yield()
                assert.equal(err, error_of(r.close, r))
            end))
        end
    end)

    it('gives up on one that keeps suspending', tidy(function()
        local r = started(function() while true do pcall(suspend) end end)
        assert_refused('keeps suspending', r.close, r)
        assert.equal('terminated', r:status())
    end))

    it('happens when it is dropped, though not inside the finalizer', tidy(function()
        local done = fiber.channel()
        local has_begun = false
        start_and_drop(function()
            pcall(suspend)
            has_begun = true
            done:put('clean')
        end)
        assert.is_false(has_begun)
        assert.equal('clean', done:get())
        fiber.yield()
    end))

    it('happens to the first ones too, although their code has been compiled', function()
        assert.equal('unwound\nend\n', process.output([[
            local function count()
                pcall(function() for i = 1, math.huge do fiber.resumable.suspend(i) end end)
                print('unwound')
            end
            fiber.run(fiber.new, function()
                for _ = 1, 500 do fiber.resumable.new(type):start(1) end
                local next_one = fiber.resumable.wrap(count)
                for _ = 1, 1000 do next_one() end
            end)
            fiber.run(collectgarbage)
            print('end')
        ]]))
    end)

    it("sends the error of a dropped one's clean-up to on_error", function()
        local reports = helpers.reported_by(function()
            start_and_drop(function() pcall(suspend) error('in clean-up', 0) end)
        end)
        assert.same({1, 'in clean-up'}, {#reports, reports[1].error})
    end)

    it('keeps up with a program that drops many and never waits', function()
        assert.equal('true\n', process.output([[
            local resumable = require('fiber.resumable')
            local closed = 0
            for i = 1, 10000 do
                resumable.new(function() pcall(resumable.suspend) closed = closed + 1 end):start()
                assert(i - closed < 1000, 'they pile up')
            end
            print(true)
        ]]))
    end)

    it("happens at the script's end, newest first", function()
        assert.equal('end\n2\n1\n', process.output([[
            local resumable = require('fiber.resumable')
            KEPT = {}
            for i = 1, 2 do
                KEPT[i] = resumable.new(function() pcall(resumable.suspend) print(i) end)
                KEPT[i]:start()
            end
            print('end')
        ]]))
    end)

    it("happens at the script's end to a dropped one whose scope has an endless child", function()
        assert.equal('unwound\n', process.output([[
            fiber.resumable.wrap(function()
                fiber.scope(function(scope)
                    scope:defer(function() print('unwound') end)
                    scope:spawn(fiber.sleep, 1000)
                    fiber.resumable.suspend()
                end)
            end)()
        ]]))
    end)

    it("happens at the script's end to one that has a scope open", function()
        assert.equal('deferred\n', process.output([[
            KEPT = fiber.resumable.new(fiber.scope)
            KEPT:start(function(scope)
                scope:spawn(function() fiber.channel():get() end)
                scope:defer(function() print('deferred') end)
                fiber.resumable.suspend()
            end)
        ]]))
    end)

    if not process.is_luajit then
        it('happens through <close> and on leaving a for loop', tidy(function()
            assert.equal(2, assert(load([[
                local resumable, count = ..., 0
                local function body()
                    local _ <close> = setmetatable({}, {__close = function() count = count + 1 end})
                    resumable.suspend(true)
                end
                do
                    local r <close> = resumable.new(body)
                    r:start()
                end
                for _ in resumable.wrap(body) do break end
                return count
            ]]))(resumable))
        end))
    end
end)

describe('a child of a scope in a resumable', function()
    for _, method in ipairs({'resume', 'throw', 'close'}) do
        it('cannot ' .. method .. ' it, and neither can a grandchild', function()
            assert.equal('FiberError\nFiberError\nterminated\n', process.output(([[
                local r
                local function drive() print(select(2, pcall(r.%s, r)).type) end
                r = fiber.resumable.new(function()
                    fiber.scope(function(scope)
                        fiber.resumable.suspend(scope:spawn(function()
                            drive()
                            fiber.gather({drive})
                        end))
                        fiber.testcancel()
                    end)
                end)
                r:start():await()
                r:resume()
                print(r:status())
            ]]):format(method)))
        end)
    end
end)
