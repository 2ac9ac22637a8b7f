-- How a script ends under a stand-alone interpreter. On LuaJIT this pins undocumented behaviour.
local helpers = require('spec.support.helpers')
local process = require('spec.support.process')

local assert_contains, output, run = helpers.assert_contains, process.output, process.run

local LATE = "fiber.create(function() fiber.sleep(0.001) print('late') end) "

local function run_words(words, stdin)
    return process.shell(process.interpreter .. ' ' .. words, stdin)
end

describe('when the script ends', function()
    it('its fibers run on, with files open and the collector running', function()
        assert.equal('written\ttrue\n', output([[
            local file = io.tmpfile()
            fiber.create(function()
                fiber.sleep(0.001)
                file:write('written')
                file:seek('set')
                local weak = setmetatable({{}}, {__mode = 'v'})
                for _ = 1, 1e7 do
                    if not weak[1] then break end
                    weak[2] = {}
                end
                print(file:read('*a'), weak[1] == nil)
            end)
        ]]))
    end)

    for name, ending in pairs({
        ['a return'] = 'return 1, 2',
        ['a tail call'] = 'return fiber.yield()',
        ['a caught error'] = "pcall(error, 'caught')",
        ['a full collection'] = 'collectgarbage()',
        ['a hook set and removed'] = "debug.sethook(function() end, 'l') debug.sethook()",
    }) do
        it('after ' .. name .. ', they run on', function()
            assert.equal('late\n', output(LATE .. ending))
        end)
    end

    it('fibers that they start run too', function()
        assert.equal('late\n', output('fiber.new(function() ' .. LATE .. ' end)'))
    end)

    it('code from -e and from standard input counts as a script', function()
        local source = "local fiber = require('fiber') " .. LATE
        local expected = {status = 0, stdout = 'late\n', stderr = ''}
        assert.same(expected, run_words('-e ' .. process.quote(source)))
        assert.same(expected, run_words('-', source))
    end)

    it('a fiber from -e does not run on before the script has', function()
        local flags = '-e ' .. process.quote("local fiber = require('fiber') " .. LATE)
        assert.equal('script\nlate\n', output("print('script')", {flags = flags}))
    end)

    for name, failure in pairs({
        text = "error('boom')",
        ['a table'] = "error(setmetatable({}, {__tostring = function() return 'boom' end}))",
    }) do
        it('in an error that is ' .. name .. ', they do not run on', function()
            local result = run(LATE .. failure)
            assert.same({1, ''}, {result.status, result.stdout})
            assert_contains(result.stderr, 'boom')
            assert.is_nil(result.stderr:find('unfinished'))
        end)
    end

    it('in one of our errors, it is printed with a traceback', function()
        local result = run("\nfiber.sleep('long')")
        assert.equal(1, result.status)
        assert_contains(result.stderr, "delay must be a number, got 'long'")
        assert_contains(result.stderr, result.path .. ':2:')
    end)

    for _, exit in ipairs({'os.exit(3)', 'os.exit(3, true)', 'fiber.new(os.exit, 3, true)'}) do
        it('by ' .. exit .. ', they do not run on', function()
            local result = run('fiber.new(fiber.sleep, 1000) ' .. exit)
            assert.same({3, ''}, {result.status, result.stderr})
        end)
    end

    it('daemons do not hold it up, and clean up', function()
        assert.equal('late\nFiberIsCancelled\n', output(LATE .. [[
            fiber.create(function()
                print(select(2, pcall(fiber.sleep, 1000)).type)
            end):set_daemon(true)
        ]]))
    end)

    it('a fiber that swallows its cancellation is abandoned, and named', function()
        local result = run([[
            local ch = fiber.channel()
            fiber.create(function()
                while not pcall(ch.get, ch) do print('swallowed') end
            end)
        ]])
        assert.same({1, 'swallowed\n'}, {result.status, result.stdout})
        assert_contains(result.stderr, "'lua' is abandoned")
        assert_contains(result.stderr, 'channel:get at ' .. result.path .. ':3')
    end)

    it('a shielded clean-up may wait', function()
        assert.equal('clean\n', output([[
            fiber.create(function()
                local ch = fiber.channel()
                pcall(ch.get, ch)
                fiber.shield(fiber.sleep, 0.001)
                print('clean')
            end)
        ]]))
    end)

    it('a clean-up that waits for ever is named', function()
        local result = run([[fiber.create(function()
            fiber.name('stubborn')
            fiber.shield(function() fiber.channel():get() end)
        end)]])
        assert.equal(1, result.status)
        assert_contains(result.stderr, "'stubborn' is abandoned")
        assert_contains(result.stderr, 'channel:get at ' .. result.path .. ':3')
    end)

    it('a fiber stuck in put is named, with its line', function()
        local result = run([[local ch = fiber.channel(1) fiber.create(function()
            fiber.name('producer')
            for i = 1, 2 do ch:put(i) end
        end)]])
        assert.equal(1, result.status)
        assert_contains(result.stderr, "'producer' loses its message")
        assert_contains(result.stderr, result.path .. ':3')
    end)

    it('the state closes although many unseen failures were reported', function()
        assert.equal('100\n', output([[
            local kept, count = {}, 0
            fiber.configure({on_error = function() count = count + 1 end})
            fiber.run(function() for i = 1, 100 do kept[i] = fiber.async(error, 'x') end end)
            print(count)
        ]]))
    end)

    it('a REPL is not held up, and says what it drops', function()
        local result = run_words('-i', "require('fiber').new(print, 'late')\n")
        assert.is_nil(result.stdout:find('late\n', 1, true))
        assert_contains(result.stderr, '1 unfinished fiber; call fiber.run()')
    end)

    it('Ctrl-C ends a wait in a REPL', function()
        local result = run_words('-i',
            "fiber = require('fiber') PIPE = io.popen('kill -INT $PPID') fiber.sleep(1000)\n")
        assert_contains(result.stderr, 'interrupted!')
    end)

    it('a user sees no hook but their own', function()
        assert.equal('true\ntrue\nlate\n', output(LATE .. [[
            print(debug.gethook() == nil)
            local function hook() end
            debug.sethook(hook, 'c')
            print(debug.gethook() == hook)
        ]]))
    end)

    it('os.clock goes on ticking after the first fiber', function()
        assert.equal('true\nlate\n', output(LATE .. [[
            local start = os.clock()
            for i = 1, 1e4 do tostring(i) end
            print(os.clock() > start)
        ]]))
    end)

    if process.is_luajit then
        it('what runs on is still compiled', function()
            assert.equal('true\n', output([[
                fiber.new(function()
                    local sum = 0
                    for i = 1, 1e4 do sum = sum + i end
                    print(require('jit.util').traceinfo(1) ~= nil)
                end)
            ]]))
        end)

        it("the user's trace handler still gets its events", function()
            assert.equal('true\nlate\n', output(LATE .. [[
                local has_fired = false
                jit.attach(function() has_fired = true end, 'trace')
                for _ = 1, 1e3 do end
                print(has_fired)
            ]]))
        end)

        it('a trace may abort in a coroutine that has no Lua frame', function()
            assert.equal('late\n', output(LATE .. [[
                local function floor(x) return math.floor(x) end
                for i = 1, 1000 do coroutine.wrap(floor)(i) end
            ]]))
        end)

        it('what runs on may profile, and may close the state', function()
            for _, ending in ipairs({'', 'profile.stop()', 'os.exit(0, true)'}) do
                assert.equal('late\n', output([[fiber.new(function()
                    local profile = require('jit.profile')
                    profile.start('i1', function(thread) profile.dumpstack(thread, 'pl', 9) end)
                    print('late') ]] .. ending .. ' end)'))
            end
        end)

        for _, action in ipairs({
            "require('jit.profile').dumpstack(('-'):rep(1000), 1)",
            "require('jit.profile').start('i1', function() end)",
            'jit.flush()',
            'jit.off()',
            "local p = require('jit.profile') p.start('i1', function() end) p.stop()",
        }) do
            it('after ' .. action .. ', they run on, and no sooner', function()
                assert.equal('end\nlate\n', output(LATE .. action .. " print('end')"))
            end)
        end
    end
end)

describe('a deadlock', function()
    it('raises in the main fiber, and lists who waits where', function()
        local result = run([[local cond = fiber.cond() fiber.create(function()
            fiber.name('other') cond:wait()
        end)
        fiber.channel():put(1)]])
        assert.equal(1, result.status)
        assert_contains(result.stderr, 'waits in channel:put at ' .. result.path .. ':4')
        assert_contains(result.stderr, "'other' waits in cond:wait at " .. result.path .. ':2')
    end)

    it('can be caught, and leaves the channel as it was', function()
        local ch = require('fiber').channel()
        assert.equal('Deadlock', helpers.error_of(ch.put, ch, 1).type)
        assert.is_false(ch:has_writers())
    end)
end)

describe('Ctrl-C', function()
    local PRESS = "fiber.new(fiber.io.spawn, {'sh', '-c', 'kill -INT $PPID'}) "

    for name, source in pairs({
        ['a sleep'] = 'fiber.sleep(1000)',
        ['fibers that run on after the end'] = 'fiber.new(fiber.sleep, 1000)',
        ['fiber.run'] = 'fiber.run(fiber.new, fiber.sleep, 1000)',
        ['fibers that keep each other busy'] = [[
            local ch = fiber.channel()
            fiber.new(function() while true do ch:put(1) end end)
            fiber.new(function() while true do ch:get() end end)
            fiber.sleep(1000)]],
        ['a wait for a descriptor'] = [[
            local socket = require('socket').udp()
            socket:setsockname('127.0.0.1', 0)
            fiber.wait_fd(socket, 'r')]],
    }) do
        it('ends ' .. name .. ' at the first press', function()
            local result = run(PRESS .. source, {prefix = 'env --default-signal=INT'})
            assert.equal(130, result.status, result.stderr)
        end)
    end
end)
