-- A host that limits its scripts: by a hook, and by the libraries that it opens.
local helpers = require('spec.support.helpers')
local native = require('spec.support.native')
local process = require('spec.support.process')

local function run(source)
    local result = process.run(native.require('host') .. source .. ' os.exit(0, true)')
    assert.equal(0, result.status, result.stderr)
    return result
end

describe("a host's hook #native", function()
    for _, stacks in ipairs({'always', 'on_demand'}) do
        -- Compiled code calls no hook. `spin` ends by itself, so a missing hook is no hang.
        local function limited(source)
            return run(([=[
                local state = host.open()
                host.run(state, [[
                    if jit then jit.off() end
                    fiber = require('fiber')
                    fiber.configure({stacks = %q})
                    go, outcomes = fiber.cond(), {}
                    function spin()
                        local ok = pcall(function() for _ = 1, 1e6 do end end)
                        outcomes[#outcomes + 1] = ok and 'ran' or 'stopped'
                    end
                    function wait_and_spin() go:wait() spin() end
                ]])
                local function lua(source) host.run(state, source) end
            ]=]):format(stacks) .. source .. [[
                io.write(host.run(state, "fiber.run() return table.concat(outcomes, ' ')"))
            ]]).stdout
        end

        it('reaches fibers that are older, wherever they wait: ' .. stacks, function()
            assert.equal(('stopped '):rep(6):sub(1, -2), limited([[
                lua([=[
                    fiber.new(spin)
                    fiber.create(wait_and_spin)
                    fiber.create(string.gsub, 'x', '.', wait_and_spin)
                    fiber.create(coroutine.wrap(wait_and_spin))
                    fiber.create(function() coroutine.wrap(go.wait)(go) spin() end)
                    fiber.create(function() go:wait() fiber.new(spin) end)
                ]=])
                host.limit(state, 1e5)
                lua('go:broadcast()')
            ]]))
        end)

        it('reaches every coroutine that a fiber waits under: ' .. stacks, function()
            assert.equal('stopped stopped', limited([[
                lua([=[
                    local function nested() coroutine.wrap(go.wait)(go) spin() end
                    fiber.create(coroutine.wrap(nested))
                    fiber.create(fiber.resumable.wrap(nested))
                ]=])
                host.limit(state, 1e5)
                lua('go:broadcast()')
            ]]))
        end)

        it('leaves them when it is removed, and comes back: ' .. stacks, function()
            assert.equal('stopped ran stopped', limited([[
                lua('fiber.create(function() for _ = 1, 3 do wait_and_spin() end end)')
                for _, count in ipairs({1e5, 0, 1e5}) do
                    host.limit(state, count)
                    lua('go:broadcast() fiber.step()')
                end
            ]]))
        end)

        it('leaves a fiber that was made under it, and has not run: ' .. stacks, function()
            assert.equal('ran', limited([[
                host.limit(state, 1e5)
                lua('fiber.new(spin)')
                host.limit(state, 0)
            ]]))
        end)
    end
end)

describe('without io, os, debug, coroutine, jit or ffi #native', function()
    local function confined(source)
        return run(([=[
            local state = host.open_confined(package.path, package.cpath)
            host.run(state, [[
                assert(not (io or os or debug or package.loaded.debug or package.loaded.jit))
                fiber = require('fiber')
                require, package, coroutine = nil, nil, nil
            ]])
            host.run(state, %q)
            host.close(state)
        ]=]):format(source))
    end

    it('the core works', function()
        local result = confined([[
            for _, stacks in ipairs({'always', 'on_demand'}) do
                fiber.configure({stacks = stacks})
                local ch = fiber.channel(1)
                fiber.scope(function(scope)
                    scope:spawn(ch.put, ch, 'message')
                    print(select(3, fiber.select({{get = ch}})))
                end)
                print(fiber.with_timeout(0.001, fiber.sleep, 1000))
                print(select(2, fiber.async(math.max, 1, 2):await()), fiber.clock64() > 0)
                local sleeper = fiber.create(fiber.sleep, 1000)
                print(fiber.info()[sleeper:id()].backtrace ~= nil, fiber.shutdown())
            end
        ]])
        assert.same({('message\nfalse\ttimed out\n2\ttrue\ntrue\ttrue\n'):rep(2), ''},
            {result.stdout, result.stderr})
    end)

    it('errors, deadlocks and forgotten futures are reported, with their lines', function()
        local result = confined([[
            fiber.create(function() error('first') end)
            fiber.async(error, 'second')
            fiber.create(function() fiber.channel():get() end)
            print(select(2, pcall(fiber.channel().get, fiber.channel())).type)
            print(select(2, pcall(function() fiber.semaphore('x') end)).trace[1].line)
            print(fiber.dump():find('channel:get') ~= nil)
            fiber.shutdown()
        ]])
        assert.equal('Deadlock\n5\ntrue\n', result.stdout)
        for _, part in ipairs({':1: first', 'stack traceback', 'second'}) do
            helpers.assert_contains(result.stderr, part)
        end
    end)
end)

describe('a count hook that stops a script', function()
    local STOPS = {raising = "error('limit', 0)", abandoning = 'fiber.self():abandon()'}
    for name, stop in pairs(STOPS) do
        it('leaves what scripts share in order, wherever it does so by ' .. name, function()
            assert.equal('true\n', process.output(([[
                if jit then jit.off() end
                fiber.configure({on_error = type})
                local lock, limiter = fiber.semaphore(1), fiber.limiter(1e9)
                local pool = fiber.pool({size = 1, open = function() return {} end})
                local function share()
                    lock:with(fiber.yield)
                    fiber.gather({function() pool:with(fiber.yield) end, fiber.yield})
                    limiter:acquire()
                    fiber.async(lock.with, lock, fiber.yield):await()
                end
                local stops = 0
                for period = 1, 1500, 7 do
                    local is_stopped = false
                    debug.sethook(function()
                        if not fiber.lowlevel.is_main() then is_stopped = true %s end
                    end, '', period)
                    fiber.new(share)
                    while fiber.step() do end
                    debug.sethook()
                    stops = stops + (is_stopped and 1 or 0)
                    share()
                end
                print(stops > 10)]]):format(stop)))
        end)
    end

    it('gives a reader no message that nobody sent', function()
        assert.equal('', process.output([[
            if jit then jit.off() end
            for limit = 1, 120 do
                local steps, channel = limit, fiber.channel()
                local reader = fiber.async(channel.recv, channel)
                fiber.async(function()
                    local writer = fiber.self()
                    debug.sethook(function()
                        steps = steps - (fiber.self() == writer and 1 or 0)
                        if steps == 0 then error('limit') end
                    end, '', 1)
                    pcall(function() channel:put('message') end)
                    steps = -1
                    debug.sethook()
                end):await()
                channel:close()
                local _, has_come, value = reader:await()
                assert(not has_come or value == 'message')
            end]]))
    end)

    it('ends one that catches its errors, in coroutines too, and spares the rest', function()
        assert.equal('dead\tdead\tdead\ttrue\n', process.output([[
            if jit then jit.off() end
            local function spin() while true do pcall(function() while true do end end) end end
            local turns = 0
            debug.sethook(function()
                if not fiber.lowlevel.is_main() then fiber.self():abandon() end
            end, '', 1e5)
            local first, second = fiber.new(spin), fiber.new(fiber.shield, spin)
            local third = fiber.new(fiber.with_timeout, 9, function() fiber.yield() spin() end)
            fiber.new(function() for _ = 1, 9 do fiber.yield() turns = turns + 1 end end)
            while fiber.step() do end
            print(first:status(), second:status(), third:status(), turns == 9)]]))
    end)
end)

describe('f:abandon', function()
    it('runs no more of its code in any state, and gives back what it holds', function()
        assert.equal('true\tFiberError\n', process.output([[
            local lock, ch = fiber.semaphore(3), fiber.channel()
            local function hold(wait, ...)
                lock:with(fiber.shield, function(...) pcall(wait, ...) print('went on') end, ...)
            end
            local parked, woken = fiber.create(hold, fiber.sleep, 100),
                fiber.create(hold, ch.get, ch)
            local unstarted = fiber.new(function() print('started') end)
            ch:put(true)
            for _, f in ipairs({parked, woken, unstarted, parked}) do f:abandon() end
            local itself = fiber.async(hold, function() fiber.self():abandon() print('went on') end)
            local _, err = itself:await()
            print(lock:acquire(0) and lock:acquire(0) and lock:acquire(0), err.type)]]))
    end)

    it("stops compiled code, and cancels its scopes' children", function()
        assert.equal('0\tcancelled\n', process.output([[
            local count, outcome = 0, nil
            local f = fiber.new(fiber.scope, function(scope)
                scope:spawn(function() outcome = pcall(fiber.sleep, 100) or 'cancelled' end)
                while true do fiber.yield() count = count + 1 end
            end)
            repeat fiber.yield() until count > 1000
            f:abandon()
            count = 0
            fiber.run()
            print(count, outcome)]]))
    end)

    it("has a pool's resource closed", function()
        assert.equal('closed\n', process.output([[
            local function close() print('closed') end
            local pool = fiber.pool({size = 1, open = os.time, close = close})
            fiber.create(pool.with, pool, fiber.sleep):abandon()]]))
    end)

    it('refuses the main fiber', function()
        local main = require('fiber').self()
        helpers.assert_raises('main fiber cannot be abandoned', main.abandon, main)
    end)
end)

it("a handle's methods take no id, so they reach no other fiber", function()
    local fiber = require('fiber')
    local own, other = fiber.self(), helpers.spawn(helpers.block)
    for name in ('cancel wakeup join set_joinable set_daemon abandon info csw set_max_slice id '
        .. 'status __serialize'):gmatch('%S+') do
        helpers.assert_raises('expected fiber', own[name], other:id(), 1)
    end
    helpers.assert_raises('expected fiber', own.set_max_slice, 1)
    fiber.cancel(other:id())
    assert.equal('FiberIsCancelled', select(2, fiber.join(other:id())).type)
end)
