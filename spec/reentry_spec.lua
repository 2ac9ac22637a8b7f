-- The library, entered again from a C library's callback or from a finalizer.
local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local native = require('spec.support.native')
local process = require('spec.support.process')

describe('a wait in a callback #native', function()
    local PRELUDE = [[
        local gate = fiber.channel()
        local waits = {
            direct = function() return gate:get() end,
            nested = function() return coroutine.wrap(function() return gate:get() end)() end,
        }
        local function show(ok, result)
            print(ok and result or tostring(result):match('one stored thread'))
        end
        local function emit_all(emit, ...)
            for _, name in ipairs({...}) do
                fiber.create(function() show(emit(waits[name])) end)
            end
            for i = 1, 2 do
                gate:put(i, 0)
                fiber.yield()
                collectgarbage()
            end
        end
    ]]
    local function output(source)
        return process.output(native.require('callbacks') .. PRELUDE .. source)
    end

    for _, first in ipairs({'direct', 'nested'}) do
        it(first .. ' on the main thread raises, and names the cause', function()
            assert.equal('one stored thread\n',
                output(('callbacks.store() emit_all(callbacks.emit, %q)'):format(first)))
        end)

        it(first .. ' on a thread of the call works in any number of fibers', function()
            assert.equal('1\n2\n',
                output(('emit_all(callbacks.emit_apart, %q, %q)'):format(first, first)))
        end)

        for _, second in ipairs({'direct', 'nested'}) do
            it(("%s on a binding's thread works, until %s beside it"):format(first, second),
                function()
                    assert.equal(('one stored thread\n1\n'):rep(2), output(([[
                        local thread = callbacks.new_thread()
                        callbacks.store(thread)
                        for _ = 1, 2 do emit_all(callbacks.emit, %q, %q) end
                    ]]):format(first, second)))
                end)
        end
    end

    it("on another fiber's own thread raises", function()
        assert.equal('one stored thread\n', output([[
            fiber.create(function()
                callbacks.store()
                coroutine.running()
                fiber.cond():wait()
            end)
            emit_all(callbacks.emit, 'direct')
        ]]))
    end)
end)

describe('finalizers that call the library', function()
    -- Calls `fn` from finalizers while `work` runs. The collector is eager, and on LuaJIT traces
    -- are always new, so that they exit at every guard.
    local function beside_finalizers(fn, work)
        local count = 0
        local stop = helpers.keep_finalizing(function()
            count = count + 1
            fn()
        end)
        finally(stop)
        -- The larger the heap that other specs have left, the rarer the finalizers.
        for round = 1, 2000 do
            if jit then jit.flush() end
            work()
            if round >= 20 and count > 20 then break end
        end
        assert.is_true(stop() > 20)
    end

    it('lose no message of a buffered channel', function()
        for _, capacity in ipairs({1, 8}) do
            local ch, kinds = fiber.channel(capacity), {1, 'text', {}, true, print}
            local sent, received = {0, 0}, {0, 0}
            local function send(who)
                local is_sent = ch:put(kinds[math.random(#kinds)], 0)
                sent[who] = sent[who] + (is_sent and 1 or 0)
            end
            local function receive(who)
                local ok, message = ch:recv(0)
                received[who] = received[who] + (ok and message ~= nil and 1 or 0)
            end
            local function work()
                for _ = 1, 400 do
                    helpers.litter()
                    ;(math.random(2) == 1 and send or receive)(1)
                end
            end
            if jit then jit.off(work) end
            beside_finalizers(function() (math.random(2) == 1 and send or receive)(2) end, work)
            for _ = 1, capacity do receive(1) end
            assert.equal(sent[1] + sent[2], received[1] + received[2])
        end
    end)

    it('lose no permit of a semaphore', function()
        local semaphore, is_held = fiber.semaphore(2), false
        beside_finalizers(function()
            if is_held then semaphore:release() end
            is_held = not is_held and semaphore:acquire(0)
        end, function()
            for _ = 1, 200 do semaphore:with(helpers.litter) end
        end)
        assert.same({true, not is_held, false},
            {semaphore:acquire(0), semaphore:acquire(0), semaphore:acquire(0)})
    end)

    it('settle a promise once', function()
        local promise, won = fiber.promise(), {}
        beside_finalizers(function()
            local current = promise
            if current:resolve('finalizer') then won[current] = 'finalizer' end
        end, function()
            for _ = 1, 200 do
                promise = fiber.promise()
                helpers.litter()
                local is_first = promise:resolve('fiber')
                assert.equal(is_first and 'fiber' or won[promise], (select(2, promise:await())))
                assert.is_true(not is_first or not won[promise])
            end
        end)
    end)

    it('add no child or deferred call that a scope misses', function()
        local current, accepted, ran = nil, 0, 0
        local function count() ran = ran + 1 end
        beside_finalizers(function()
            for _, method in ipairs({'spawn', 'defer'}) do
                local is_accepted = current and pcall(current[method], current, count)
                accepted = accepted + (is_accepted and 1 or 0)
            end
        end, function()
            for _ = 1, 50 do
                fiber.scope(function(scope)
                    current = scope
                    scope:spawn(helpers.litter)
                    scope:defer(helpers.litter)
                end)
                assert.equal(accepted, ran)
            end
        end)
    end)
end)
