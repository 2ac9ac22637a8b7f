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
