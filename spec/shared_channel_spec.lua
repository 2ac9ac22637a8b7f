local executors = require('spec.support.executors')
local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local native = require('spec.support.native')
local process = require('spec.support.process')
local tasks = require('spec.support.tasks')

local assert_raises, pack, value_of = helpers.assert_raises, helpers.pack, executors.value_of

describe('fiber.shared_channel', function()
    after_each(executors.clear)

    local function on_thread(fn, ...)
        return executors.new('threads', {size = 1}):submit(fn, ...)
    end

    describe('on one thread', function()
        it('has the methods of a channel', function()
            for name in pairs(getmetatable(fiber.channel()).__index) do
                assert.is_function(fiber.shared_channel()[name], name)
            end
        end)

        -- Both kinds run the same program, so any difference in results or order shows.
        it('behaves as a channel does, in seeded programs', function()
            local function run(new, seed)
                math.randomseed(seed)
                local ch, other, log = new(math.random(0, 2)), new(), {}
                local actions = {
                    function(n) return ch:put(n) end,
                    function(n) return ch:put(n, 0) end,
                    function() return ch:put(nil) end,
                    function() return ch:get() end,
                    function() return ch:recv(0) end,
                    function() return other:recv() end,
                    function(n)
                        return fiber.select({{get = ch}, {put = other, value = n}, priority = true})
                    end,
                    function(n) return n > 14 and ch:close() end,
                }
                local futures = {}
                for n = 1, 20 do
                    local action = actions[math.random(#actions)]
                    futures[n] = fiber.async(function() log[#log + 1] = pack(n, action(n)) end)
                    if math.random(5) == 1 then
                        futures[math.random(n)]:cancel()
                    end
                    fiber.yield()
                    log[#log + 1] = {ch:size(), ch:count(), ch:is_empty(), ch:is_full(),
                        ch:is_closed(), ch:has_readers(), ch:has_writers()}
                end
                ch:close()
                other:close()
                for _, future in ipairs(futures) do
                    future:await()
                end
                return log
            end
            for seed = 1, 60 do
                assert.same(run(fiber.channel, seed), run(fiber.shared_channel, seed), seed)
            end
        end)

        it('times out, and raises for a cancellation', function()
            local ch = fiber.shared_channel()
            assert.same({false, nil, false, 'timeout'},
                {ch:put(1, 0.001), ch:get(0.001), ch:recv(0)})
            assert.is_nil(fiber.select({{get = ch}, {put = ch, value = 1}}, 0.001))
            assert.equal('TimedOut', select(2, fiber.with_timeout(0.001, ch.get, ch)).type)
            assert.same({false, false}, {ch:has_readers(), ch:has_writers()})
        end)

        it('copies a message when it is put', function()
            local ch, list = fiber.shared_channel(), {1}
            list[2] = list
            local putters = {helpers.spawn(ch.put, ch, list),
                helpers.spawn(fiber.select, {{put = ch, value = list}})}
            fiber.yield()
            list[1] = 'changed'
            for _, putter in ipairs(putters) do
                local copy = ch:get()
                assert.same({1, true}, {copy[1], copy[2] == copy})
                assert.is_true(putter:join())
            end
        end)

        it('raises for a value that it cannot copy, and changes nothing', function()
            local ch, ready = fiber.shared_channel(1), fiber.channel(1)
            local reader = helpers.spawn(ch.get, ch)
            fiber.yield()
            local err = assert_raises('put: the message holds a function at .on[1]', ch.put, ch,
                {on = {print}})
            assert.equal('IllegalParams', err.type)
            assert_raises('the message is a userdata (fiber.channel)', ch.put, ch, ready)
            assert_raises('the message is a function', fiber.select,
                {{put = ready, value = 1}, {put = ch, value = print}, priority = true})
            assert.same({0, 0, true}, {ch:count(), ready:count(), ch:has_readers()})
            ch:put('next')
            assert.same({true, 'next'}, {reader:join()})
        end)

        it('names what is wrong with a call', function()
            local ch = fiber.shared_channel('2')
            assert.equal(2, ch:size())
            for _, capacity in ipairs({-1, 0 / 0, 'many', {}, 2 ^ 31}) do
                assert_raises('capacity must be', fiber.shared_channel, capacity)
            end
            assert_raises('the message is missing', ch.put, ch)
            assert_raises('timeout', ch.get, ch, -1)
            assert_raises("':'", ch.get)
        end)

        it('is a deadlock to wait on, while no other thread has it', function()
            local ch = fiber.shared_channel()
            local pool = executors.new('threads', {size = 1})
            pool:submit(function(own) own:put('last') end, ch)
            assert.equal('last', ch:get())
            fiber.new(pool.close, pool)
            assert.equal('Deadlock', helpers.error_of(ch.get, ch).type)
        end)
    end)

    describe('between threads', function()
        for _, capacity in ipairs({0, 1, 64}) do
            it('keeps the order and the bound, with a capacity of ' .. capacity, function()
                local ch = fiber.shared_channel(capacity)
                local producer = on_thread(function(out)
                    for i = 1, 500 do
                        out:put(i % 2 == 0 and i or {i})
                    end
                    out:close()
                end, ch)
                local last = 0
                for i, message in ch:each() do
                    assert(i == (tonumber(message) or message[1]) and ch:count() <= capacity)
                    last = i
                end
                assert.same({500, true}, {last, (producer:await())})
            end)
        end

        -- The peer has always done its part before the call, which so never has to wait.
        for name, call in pairs({
            get = function(ch) return ch:get() end,
            put = function(ch) return ch:put(1) end,
            select = function(ch) return fiber.select({{get = ch}}) end,
        }) do
            it(('lets a fiber be cancelled whose %s is always ready'):format(name), function()
                local ch, count = fiber.shared_channel(1), 0
                local peer = on_thread(function(other, method)
                    local passed = 0
                    while other[method](other, 3600) do
                        passed = passed + 1
                    end
                    return passed
                end, ch, name == 'put' and 'get' or 'put')
                local is_ready = name == 'put' and ch.is_empty or ch.is_full
                fiber.scope(function(scope)
                    scope:spawn(scope.cancel, scope)
                    while true do
                        repeat until is_ready(ch) -- luacheck: ignore
                        count = count + (call(ch) and 1)
                    end
                end)
                ch:close()
                assert.equal(count, value_of(peer) - ch:count())
            end)
        end

        it('carries each kind of value unchanged', function()
            local there, back = fiber.shared_channel(1), fiber.shared_channel(1)
            on_thread(function(from, to)
                for _, message in from:each() do
                    to:put(message)
                end
            end, there, back)
            local values = pack(nil, false, true, 0, -1.5, 1.0, math.maxinteger or 2 ^ 53, '',
                'a\0b', ('x'):rep(100000), {1, {k = 'v'}})
            for i = 1, values.n do
                there:put(values[i])
                local _, copy = back:recv()
                assert.same({values[i], math.type and i > 3 and math.type(values[i])},
                    {copy, math.type and i > 3 and math.type(copy)})
            end
            there:put(select(2, fiber.with_timeout(0, helpers.block)))
            assert.equal('it timed out', 'it ' .. back:get())
            there:close()
        end)

        it('travels as a result and inside a message, and arrives as the same object', function()
            local pool = executors.new('threads', {size = 1})
            local requests = value_of(pool:submit('fiber.shared_channel', 1))
            pool:submit(function(from)
                local request = from:get()
                request.reply:put({request.reply == request[1], request.reply})
            end, requests)
            local reply = fiber.shared_channel()
            requests:put({reply, reply = reply})
            local answer = reply:get()
            assert.is_true(answer[1] and rawequal(answer[2], reply))
        end)

        it("is closed from another thread, which wakes readers and writers", function()
            local empty, full = fiber.shared_channel(), fiber.shared_channel()
            local waits = {fiber.async(empty.recv, empty), fiber.async(full.put, full, 1),
                fiber.async(fiber.select, {{get = fiber.channel()}, {get = empty}})}
            fiber.yield()
            on_thread(function(first, second) first:close() second:close() end, empty, full)
            assert.same({{false, 'closed'}, {false}, {2, false}},
                {{value_of(waits[1])}, {value_of(waits[2])}, {value_of(waits[3])}})
        end)

        it('gives a message that has crossed to its reader, who is cancelled too late', function()
            local ch, done = fiber.shared_channel(), fiber.shared_channel(1)
            local rival = fiber.channel(1)
            local readers = {fiber.async(ch.get, ch),
                fiber.async(fiber.select, {{get = rival}, {get = ch}})}
            fiber.yield()
            on_thread(function(out, signal) signal:put(out:put('a') and out:put('b')) end, ch, done)
            -- Without a wait, so that the readers have not heard yet.
            repeat until done:count() == 1 -- luacheck: ignore
            readers[1]:cancel()
            assert.is_true(rival:put('stays'))
            assert.same({'a', {2, true, 'b'}, 'stays'},
                {value_of(readers[1]), {value_of(readers[2])}, rival:get(0)})
        end)

        it('lets a reader whose message crosses with a shutdown be cancelled next', function()
            assert.equal('got\tlast\nfalse\ntrue\n', process.output([[
                local ch, done = fiber.shared_channel(), fiber.shared_channel(1)
                fiber.create(function()
                    print('got', ch:get())
                    print((pcall(ch.get, ch)))
                end)
                fiber.executor.threads():submit(function(out, signal)
                    signal:put(out:put('last'))
                end, ch, done)
                repeat until done:count() == 1
                print(fiber.shutdown())
            ]]))
        end)

        it('keeps no waiter of a cancelled task, or of a thread that ends', function()
            local ch, pool = fiber.shared_channel(), executors.new('threads', {size = 1})
            local future = pool:submit(function(own)
                require('fiber').create(own.get, own)
                require('fiber').shared_channel():get()
            end, ch)
            tasks.wait_until(function() return ch:has_readers() end)
            future:cancel()
            pool:close()
            assert.same({false, false}, {ch:has_readers(), ch:put(1, 0)})
        end)
    end)

    describe('is freed with its messages', function()
        local count_channels = require('fiber.core').thread.count_shared_channels

        local function count_left_by(fn)
            collectgarbage()
            collectgarbage()
            local before = count_channels()
            fn()
            collectgarbage()
            collectgarbage()
            return count_channels() - before
        end

        it('when all references are dropped, cycles included', function()
            assert.equal(0, count_left_by(function()
                local own, first, second = fiber.shared_channel(1), fiber.shared_channel(2),
                    fiber.shared_channel(1)
                own:put(own)
                first:put({second, own})
                second:put(first)
                first:put(fiber.shared_channel())
            end))
        end)

        it('but not while a message can still bring it', function()
            local kept = fiber.shared_channel(1)
            assert.equal(2, count_left_by(function()
                local middle, last = fiber.shared_channel(1), fiber.shared_channel(2)
                last:put('still here')
                last:put(middle)
                middle:put(last)
                kept:put(middle)
            end))
            assert.equal('still here', kept:get():get():get())
        end)

        it('when a task that has it is dropped, or its thread ends', function()
            assert.equal(0, count_left_by(function()
                local pool = executors.new('threads', {size = 1})
                pool:submit(function(ch) rawset(_G, 'kept', ch) end, fiber.shared_channel())
                pool:submit('fiber.sleep', 0, fiber.shared_channel()):cancel()
                pool:close()
            end))
        end)

        it('when a state closes on its waiters #native', function()
            local result = process.run(native.require('host') .. [[
                local state = host.open()
                host.run(state, [=[
                    local fiber = require('fiber')
                    local ch, other = fiber.shared_channel(), fiber.shared_channel()
                    fiber.create(ch.put, ch, {other})
                    fiber.create(fiber.select, {{put = ch, value = ch}, {get = other}})
                    fiber.executor.threads():submit(function(own) own:get() end, other)
                ]=])
                local count_channels = require('fiber.core').thread.count_shared_channels
                print(count_channels())
                host.close(state)
                print(count_channels())
            ]])
            assert.same({0, '2\n0\n'}, {result.status, result.stdout})
        end)

        it("but only after the finalizer of its owner, even an older one", function()
            local log = {}
            assert.equal(0, count_left_by(function()
                local ch
                local owner = require('fiber.base.vm').on_collect(function()
                    log = {ch:put('last'), ch:get()}
                end)
                ch = owner and fiber.shared_channel(1)
            end))
            assert.same({true, 'last'}, log)
        end)

        it('however deep the channels nest', function()
            assert.equal(0, count_left_by(function()
                local outer = fiber.shared_channel(1)
                for _ = 1, 2000 do
                    local inner = outer
                    outer = fiber.shared_channel(1)
                    outer:put(inner)
                end
            end))
        end)
    end)
end)
