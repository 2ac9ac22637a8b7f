local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local native = require('spec.support.native')
local process = require('spec.support.process')

-- The signal has arrived by the time that `raise` returns. os.execute would ignore SIGINT.
local PRELUDE = [[
    local function raise(name) io.popen('kill -' .. name .. ' $PPID'):close() end
    io.stdout:setvbuf('no')
]]
local OPTIONS = {prefix = 'env --default-signal'}

local function output(source)
    return process.output(PRELUDE .. source, OPTIONS)
end

describe('fiber.signal', function()
    it('delivers names as they were spelt, to every channel', function()
        assert.equal('usr1\tSIGUSR1\nSIGTERM\tnil\n', output([[
            local first, second = fiber.signal('usr1', 'SIGTERM', 'USR1'), fiber.signal('SIGUSR1')
            raise('USR1')
            print(first:get(), second:get())
            raise('TERM')
            print(first:get(), second:get(0))
        ]]))
    end)

    it('wakes a sleeping loop, which is no deadlock, and works in select', function()
        assert.equal('2\ttrue\tHUP\n', output([[
            local signals = fiber.signal('HUP')
            fiber.new(fiber.io.spawn, {'sh', '-c', 'kill -HUP $PPID'})
            print(fiber.select({{get = fiber.channel()}, {get = signals}}))
        ]]))
    end)

    it('reaches a fiber while others are busy', function()
        assert.equal('USR1\n', output([[
            local signals = fiber.signal('USR1')
            raise('USR1')
            while signals:is_empty() do fiber.yield() end
            print(signals:get())
        ]]))
    end)

    it('restores the earlier handler when the last channel closes', function()
        local result = process.run(PRELUDE .. [[
            local first, second = fiber.signal('TERM'), fiber.signal('TERM')
            first:close()
            raise('TERM')
            print(second:get())
            second:close()
            raise('TERM')
            print('survived')
        ]], OPTIONS)
        assert.same({143, 'TERM\n'}, {result.status, result.stdout})
        assert.equal('ignored\n', process.output(PRELUDE .. [[
            fiber.signal('HUP'):close()
            raise('HUP')
            print('ignored')
        ]], {prefix = 'env --ignore-signal=HUP'}))
    end)

    it('takes Ctrl-C from the interpreter, and gives it back', function()
        local result = process.run(PRELUDE .. [[
            local signals = fiber.signal('SIGINT')
            raise('INT')
            print(signals:get())
            signals:close()
            raise('INT')
            fiber.sleep(60)
        ]], OPTIONS)
        assert.same({130, 'SIGINT\n'}, {result.status, result.stdout})
        helpers.assert_contains(result.stderr, 'interrupted')
    end)

    it('goes on working after the main script has ended', function()
        assert.equal('INT\n', output([[
            local signals = fiber.signal('INT')
            fiber.new(function()
                raise('INT')
                print(signals:get())
            end)
        ]]))
    end)

    it('keeps no script alive by itself, and wakes its readers at close', function()
        assert.equal('false\tclosed\n', output([[
            local unread, signals = fiber.signal('USR2'), fiber.signal('USR1')
            fiber.create(function() print(signals:recv()) end)
            signals:close()
        ]]))
    end)

    it('does not hand an unread signal to a later channel', function()
        assert.equal('nil\n', output([[
            local signals = fiber.signal('USR1')
            raise('USR1')
            signals:close()
            print(fiber.signal('USR1'):get(0.01))
        ]]))
    end)

    it('keeps 64 unread signals, and survives the collector', function()
        assert.equal('64\n', output([[
            local signals = fiber.signal('USR1')
            fiber.signal('USR1')
            for _ = 1, 70 do
                collectgarbage()
                raise('USR1')
                fiber.yield()
            end
            print(signals:count())
        ]]))
    end)

    it('refuses a signal that another Lua state watches, until that closes #native', function()
        assert.equal('another Lua state\nUSR1\n', output(native.require('host') .. [[
            local state = host.open()
            host.run(state, "require('fiber').signal('USR1')")
            print(select(2, pcall(fiber.signal, 'USR1')):match('another Lua state'))
            host.close(state)
            local signals = fiber.signal('USR1')
            raise('USR1')
            print(signals:get())
        ]]))
    end)

    it('names what it cannot watch', function()
        helpers.assert_raises('got nil', fiber.signal)
        helpers.assert_raises("got 'SIGNOPE'", fiber.signal, 'INT', 'SIGNOPE')
        helpers.assert_raises('SIGKILL cannot be watched', fiber.signal, 'kill')
        helpers.assert_contains(process.output("print(pcall(fiber.signal, 'USR1'))",
            {prefix = 'env --block-signal=USR1'}), 'blocked')
    end)
end)
