local helpers = require('spec.support.helpers')
local process = require('spec.support.process')

local function output(source, before)
    return process.output([[
        fiber.configure({stacks = os.getenv('STACKS')})
        local function holds_stack(f) return f:info().memory.used > 0 end
    ]] .. source, {prefix = 'STACKS=' .. (before and before.stacks or 'on_demand'),
        flags = before and before.flags})
end

describe('a waiting fiber #on_demand', function()
    it('holds no stack in any wait, under any of our wrappers', function()
        assert.equal('', output([[
            local ch, full, mutex = fiber.channel(), fiber.channel(1), fiber.semaphore(1)
            full:put(1) mutex:acquire()
            local sleeper = fiber.new(fiber.sleep, 1000) sleeper:set_joinable(true)
            local waits = {
                get = function() ch:get() end, recv = function() ch:recv(1000) end,
                put = function() full:put(2) end, each = function() for _ in ch:each() do end end,
                cond = function() fiber.cond():wait() end, sleep = function() fiber.sleep(1000) end,
                select = function() fiber.select({{get = ch}, {put = full}, {put = full}}) end,
                two_gets = function() fiber.select({{get = ch}, {get = ch}}) end,
                join = function() sleeper:join() end,
                await = function() fiber.promise():await() end,
                acquire = function() mutex:acquire() end,
                gather = function() fiber.gather({function() ch:get() end}) end,
            }
            local wrappers = {
                plain = function(fn) fn() end, pcall = pcall, try = fiber.lowlevel.try,
                xpcall = function(fn) xpcall(fn, tostring) end, scope = fiber.scope,
                with_timeout = function(fn) fiber.with_timeout(1000, fn) end,
                shield = function(fn) fiber.shield(fiber.with_timeout, 1000, fn) end,
                with = function(fn) fiber.semaphore(1):with(fiber.context.with, {}, fn) end,
                index = function(fn) return setmetatable({}, {__index = fn}).key end,
            }
            for wait_name, wait in pairs(waits) do
                for name, wrapper in pairs(wrappers) do
                    if holds_stack(fiber.create(wrapper, wait)) then print(wait_name, name) end
                end
            end
            os.exit(0)
        ]]))
    end)

    it('holds one under a C function, and with stacks always', function()
        local source = [[
            local ch = fiber.channel()
            print(holds_stack(fiber.create(string.gsub, 'x', 'x', function() ch:get() end)),
                holds_stack(fiber.create(ch.get, ch)))
        ]]
        assert.equal('true\tfalse\n', output(source))
        assert.equal('true\ttrue\n', output(source, {stacks = 'always'}))
    end)
end)

describe('stacks on demand', function()
    it('give the same results, errors and tracebacks as stacks always', function()
        local source = [[
            local ch = fiber.channel()
            local function show(...)
                -- Files, addresses and which of a function's names is found differ by process.
                print((table.concat({...}, ' '):gsub('/tmp/[%w_]*', ''):gsub('0x%x+', '')
                    :gsub("'fiber%.[%w_.]*'", '')))
            end
            for _, wait in ipairs({ch.get, ch.recv, function() ch:put(1) end, function()
                fiber.with_timeout(1000, fiber.select, {{get = ch}})
            end, function() fiber.sleep(1000) end, function() fiber.cond():wait() end}) do
                local f = fiber.create(function()
                    show(select(2, xpcall(wait, function(err)
                        return debug.traceback(err.type .. ' ' .. err.trace[1].line)
                    end, ch)))
                    show(tostring(coroutine.isyieldable()), tostring(pcall(coroutine.yield)))
                    local _, refusal = pcall(function() coroutine.yield() end)
                    show(refusal:match('attempt to yield'))
                end)
                for _, frame in ipairs(f:info().backtrace) do show(frame.L or frame.C) end
                f:cancel()
                fiber.yield()
            end
        ]]
        local kept = output(source, {stacks = 'always'})
        helpers.assert_contains(kept, 'FiberIsCancelled')
        assert.equal(kept, output(source))
    end)

    it('let no coroutine yield through a deadline, a shield or a scope', function()
        assert.equal(('false\n'):rep(3), output([[
            fiber.create(coroutine.wrap(function()
                print((pcall(fiber.with_timeout, 1000, coroutine.yield)))
                print((pcall(fiber.shield, coroutine.yield)))
                print((pcall(fiber.scope, coroutine.yield)))
            end))
        ]]))
    end)

    it('lose nothing if a thread is resumed by a function from before the module', function()
        assert.equal('false\n1\ttrue\t2\t3\nfalse\n', output([[
            local ch, thread = fiber.channel()
            local function poke()
                coroutine.resume(thread, 'a', 'b', 'c', 'd')
                return coroutine.close ~= nil and pcall(coroutine.close, thread)
            end
            local f = fiber.async(function()
                thread = RUNNING()
                print(ch:get(), ch:put(4), select(3, fiber.select({{get = ch}})), (ch:get()))
            end)
            fiber.yield()
            print(poke())
            ch:put(1) poke() fiber.yield() poke()
            assert(ch:get() == 4) poke() fiber.yield() poke()
            ch:put(2) poke() ch:put(3)
            print(not f:await())
        ]], {flags = "-e 'RUNNING = coroutine.running'"}))
    end)

    it('keep the size that a fiber was started with', function()
        assert.equal('true\n', output([[
            local size = fiber.configure().stack_size
            local f = fiber.async(function() return fiber.self():info().memory.total end)
            fiber.configure({stack_size = 64 * 1024})
            print(select(2, f:await()) >= size)
        ]]))
    end)

    it('serve a long chain of fibers that create each other', function()
        assert.equal('true\n', output([[
            local gate, count = fiber.channel(), 0
            local function link(n)
                if n > 0 then fiber.create(link, n - 1) end
                assert(n == count)
                count = count + 1
                gate:get()
            end
            fiber.create(link, 2000)
            print(count == 2001)
        ]]))
    end)
end)

describe('a crowd of waiting fibers', function()
    it('keeps each message apart when some are nil', function()
        assert.equal('', output([[
            local nils, channels = fiber.channel(), {}
            for _ = 1, 200 do fiber.create(nils.put, nils, nil) end
            for i = 1, 200 do
                channels[i] = fiber.channel()
                fiber.create(channels[i].put, channels[i], i)
            end
            for i = 1, 200 do
                local ok, message = nils:recv()
                assert(ok and message == nil and channels[i]:get() == i)
            end
            local reader = fiber.async(function() return nils:get(), nils:get() end)
            fiber.yield() nils:put(nil) nils:put('next')
            local _, first, second = reader:await()
            assert(first == nil and second == 'next')
        ]]))
    end)

    it('keeps no deadline and no waiter where a hook has raised', function()
        assert.equal('', output([[
            local function hold() fiber.cond():wait() end
            for _ = 1, 300 do fiber.create(table.sort, {1, 2}, hold):set_daemon(true) end
            for limit = 1, 100 do
                assert(fiber.async(function()
                    local ch, count = fiber.channel(), 0
                    pcall(function()
                        debug.sethook(function()
                            count = count + 1
                            if count == limit then error('limit') end
                        end, '', 1)
                        while count < limit do
                            fiber.with_timeout(1000, fiber.select, {{get = ch}}, 1e-9)
                        end
                    end)
                    debug.sethook()
                    assert(not ch:has_readers() and (fiber.time_left() or 1e9) > 1000)
                end):await())
            end
        ]]))
    end)

    it('passes 5,000 arguments on', function()
        assert.equal('5000\t5000\n5000\n5000\n', output([[
            local unpack, values = table.unpack or unpack, {}
            for i = 1, 5000 do values[i] = i end
            local function count(...) return select('#', ...) end
            local function show(...) print(count(...)) end
            print(fiber.shield(count, unpack(values)),
                select(2, fiber.with_timeout(1000, count, unpack(values))))
            fiber.create(show, unpack(values))
            fiber.new(show, unpack(values))
        ]]))
    end)
end)
