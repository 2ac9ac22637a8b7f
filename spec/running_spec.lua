local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local process = require('spec.support.process')
local virtual = require('spec.support.virtual')

local assert_contains, assert_raises = helpers.assert_contains, helpers.assert_raises
local pack, spawn = helpers.pack, helpers.spawn

describe('fiber.run', function()
    it("returns the function's results once the other fibers are done", function()
        local has_finished = false
        local results = pack(fiber.run(function(...)
            fiber.new(function()
                fiber.sleep(0.001)
                has_finished = true
            end)
            return ...
        end, 1, nil))
        assert.same({n = 2, 1}, results)
        assert.is_true(has_finished)
    end)

    it('cancels daemons', function()
        local daemon = spawn(fiber.sleep, 1000)
        daemon:set_daemon(true)
        fiber.run()
        assert.equal('FiberIsCancelled', select(2, daemon:join()).type)
    end)

    it('cancels fibers that nothing can wake', function()
        local idle = spawn(helpers.block)
        fiber.run()
        assert.equal('FiberIsCancelled', select(2, idle:join()).type)
    end)

    it('raises the very error of the function, and can be used again', function()
        local err = {}
        assert.equal(err, helpers.error_of(fiber.run, error, err))
        assert.equal('again', fiber.run(tostring, 'again'))
    end)

    it('is for the main fiber alone, as is step', function()
        assert_contains(select(2, spawn(fiber.run):join()), 'only from the main fiber')
        assert_contains(select(2, spawn(fiber.step):join()), 'only from the main fiber')
    end)
end)

describe('fiber.step', function()
    it('gives each fiber one turn, and tells whether any remain', function()
        local turns = 0
        for _ = 1, 2 do
            fiber.new(function()
                for _ = 1, 2 do
                    turns = turns + 1
                    fiber.yield()
                end
            end)
        end
        assert.same({true, 2}, {fiber.step(), turns})
        assert.same({true, 4}, {fiber.step(), turns})
        assert.is_false(fiber.step())
    end)

    it('waits no longer than its timeout, and reports no deadlock', function()
        local sleeper, idle = spawn(fiber.sleep, 1000), spawn(helpers.block)
        assert.is_true(fiber.step())
        assert.is_true(fiber.step(0.001))
        sleeper:cancel()
        fiber.step()
        assert.is_true(fiber.step(0.001))
        idle:cancel()
        assert.is_false(fiber.step())
    end)

    it('returns as soon as a fiber has had its turn', function()
        local sleeper = fiber.create(fiber.sleep, 0.001)
        while fiber.step(1000) do end -- luacheck: ignore
        assert.equal('dead', sleeper:status())
    end)

    it('comes back although two fibers keep each other busy', function()
        local ch = fiber.channel()
        fiber.new(function() while ch:put(1) do end end) -- luacheck: ignore
        fiber.new(function() while ch:get() do end end) -- luacheck: ignore
        assert.is_true(fiber.step())
        ch:close()
        fiber.run()
    end)
end)

describe('an uncaught error', function()
    it('ends only its fiber, and is printed with its name and a traceback', function()
        local result = process.run([[fiber.create(function()
            fiber.name('worker')
            error('boom')
        end) print('went on')]])
        assert.same({1, 'went on\n'}, {result.status, result.stdout})
        assert_contains(result.stderr, "'worker' failed: " .. result.path .. ':3: boom')
        assert_contains(result.stderr, 'stack traceback')
    end)

    it('reaches on_error as the very value', function()
        local err = {}
        local reports = helpers.reported_by(function() fiber.new(error, err) end)
        assert.equal(1, #reports)
        assert.equal(err, reports[1].error)
    end)

    if not process.is_luajit then
        it('keeps its traceback although a __close meets errors of its own', function()
            local reports = helpers.reported_by(function()
                fiber.new(assert(load([[
                    local fiber = ...
                    local _ <close> = setmetatable({}, {__close = function()
                        fiber.with_timeout(0, fiber.sleep, 1)
                        pcall(fiber.shield, error, 'inner')
                    end})
                    error({})]], '=body')), fiber)
            end)
            assert_contains(reports[1].traceback, 'body:6:')
        end)
    end

    it('is printed together with the error of an on_error that fails', function()
        local result = process.run([[
            fiber.configure({on_error = function() error('second') end})
            fiber.create(error, 'first')]])
        assert_contains(result.stderr, 'first')
        assert_contains(result.stderr, 'second')
    end)
end)

describe('fiber.configure', function()
    local before = fiber.configure()
    after_each(function() fiber.configure(before) end)

    it('changes nothing if one setting is bad', function()
        assert_raises("unknown option 'stacksize'", fiber.configure,
            {max_fibers = 5, stacksize = 1})
        assert_raises('stack_size must be', fiber.configure, {max_fibers = 5, stack_size = 1})
        assert_raises('channel_close_mode must be', fiber.configure, {channel_close_mode = 'x'})
        assert_raises('on_error must be', fiber.configure, {on_error = 'print'})
        assert.same(before, fiber.configure())
    end)

    it('refuses fibers past max_fibers until one ends', function()
        fiber.configure({max_fibers = 1})
        fiber.new(fiber.yield)
        assert_raises('max_fibers (1)', fiber.new, print)
        fiber.run()
        assert.same({true, 'x'}, {spawn(tostring, 'x'):join()})
    end)

    it('gives the next fibers the new stack_size', function()
        spawn(tostring, 'leaves its stack in the pool'):join()
        fiber.configure({stack_size = 256 * 1024})
        local _, info = spawn(function() return fiber.self():info() end):join()
        assert.equal(256 * 1024, info.memory.total)
    end)

    it('takes the close mode in any letter case', function()
        local ch = fiber.channel(1)
        ch:put(1)
        assert.equal('old', fiber.configure({channel_close_mode = 'OLD'}).channel_close_mode)
        ch:close()
        assert.is_nil(ch:get())
    end)
end)

describe('a timer', function()
    it('never ends early', function()
        for _, seconds in ipairs({1e-6, 0.0011, 0.003}) do
            local start = fiber.now()
            fiber.channel():get(seconds)
            assert.is_true(fiber.now() - start >= seconds)
        end
    end)

    it('never ends early if it is long', function()
        local start = fiber.now()
        fiber.sleep(1)
        assert.is_true(fiber.now() - start >= 1)
    end)

    it('fires in the order of deadlines, after others were stopped', virtual(function()
        local woken, sleepers = {}, {}
        for i = 1, 200 do
            local is_kept = i % 3 == 0
            sleepers[i] = fiber.create(function()
                fiber.sleep(is_kept and i * 1e-5 or 0.9 - i * 1e-3)
                woken[#woken + 1] = i
            end)
        end
        for i, sleeper in ipairs(sleepers) do
            if i % 3 ~= 0 then
                sleeper:cancel()
            end
        end
        fiber.sleep(1)
        for position = 1, 66 do
            assert.equal(position * 3, woken[position])
        end
        assert.equal(66, #woken)
    end))

    it('takes math.huge for no limit', function()
        local sleeper = spawn(fiber.sleep, math.huge)
        assert.equal('TimedOut', select(2, sleeper:join(0.001)).type)
        sleeper:wakeup()
        assert.is_true(sleeper:join(math.huge))
    end)
end)

describe('a fiber', function()
    it('takes and returns thousands of values', function()
        local values = {}
        for i = 1, 3000 do
            values[i] = i
        end
        local unpack = table.unpack or unpack
        local results = {spawn(function(...) return ... end, unpack(values)):join()}
        table.remove(results, 1)
        assert.same(values, results)
    end)

    it('inherits nothing from the one whose stack it reuses', function()
        spawn(function()
            fiber.name('earlier')
            fiber.self().storage.secret = true
            fiber.self():set_daemon(true)
            fiber.self():cancel()
        end):join()
        assert.same({true, 'lua', {}}, {spawn(function()
            fiber.yield()
            return fiber.name(), fiber.self().storage
        end):join()})
    end)

    it('survives a Lua stack overflow', function()
        local function recurse() return 1 + recurse() end
        assert_contains(select(2, spawn(recurse):join()), 'stack overflow')
    end)
end)
