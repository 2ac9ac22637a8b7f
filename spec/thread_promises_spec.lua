-- What holds among fibers holds across threads.
local executors = require('spec.support.executors')
local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local process = require('spec.support.process')

local function run(source)
    local result = process.run('local pool = fiber.executor.threads({size = 1}) ' .. source)
    return {status = result.status, stdout = result.stdout, stderr = result.stderr}
end

describe('when every thread is parked', function()
    it('the script gets a Deadlock that names the tasks, and the unseen failures', function()
        local result = run([[
            local channel = fiber.shared_channel()
            FAILED = pool:submit(function() error('the producer broke') end)
            pool:submit(function(input) input:get() end, channel)
            print(select(2, pcall(channel.get, channel)).type)
            channel:get()
        ]])
        assert.same({1, 'Deadlock\n'}, {result.status, result.stdout})
        assert.matches("fiber %d+ 'lua' of a thread waits in channel:get at [^\n]*:3",
            result.stderr)
        assert.matches('nobody has awaited this failure: [^\n]*the producer broke', result.stderr)
    end)

    it("the script's end cancels them, and tells of a lost message", function()
        assert.same({status = 0, stdout = '', stderr = ''},
            run('pool:submit(function(input) input:get() end, fiber.shared_channel())'))
        local result =
            run('pool:submit(function(output) output:put(1) end, fiber.shared_channel())')
        assert.equal(1, result.status)
        helpers.assert_contains(result.stderr, 'of a thread loses its message')
    end)

    it('the virtual clock goes on', function()
        local pool, input = fiber.executor.threads({size = 1}), fiber.shared_channel()
        assert.is_true((fiber.with_timeout(5, fiber.test.run, function()
            local task = pool:submit(function(channel) return channel:get() end, input)
            fiber.sleep(1000)
            input:put(1)
            assert.same({true, 1}, {task:await()})
        end)))
        pool:close()
    end)
end)

describe('the fibers that a task leaves', function()
    local LEAVE = [[
        pool:submit(function()
            local fiber = require('fiber')
            fiber.new(function() fiber.sleep(0.01) print('finished') end)
            fiber.new(function(channel) pcall(channel.get, channel) print('cancelled') end, STUCK)
        end):await()
    ]]
    for stuck, channel in pairs(
        {locally = 'channel', ['on a shared channel'] = 'shared_channel'}) do
        for ending, source in pairs({close = 'pool:close()', ["the script's end"] = ''}) do
            it(('finish by %s, or are cancelled if stuck %s'):format(ending, stuck), function()
                assert.same({status = 0, stdout = 'finished\ncancelled\n', stderr = ''},
                    run(LEAVE:gsub('STUCK', 'fiber.' .. channel .. '()') .. source))
            end)
        end
    end

    it("give their errors to the script's on_error, or else to its status", function()
        local FAIL = "pool:submit(function() require('fiber').new(error, 'in a thread') end)"
        assert.same({status = 0, stdout = 'in a thread\n', stderr = ''},
            run('fiber.configure({on_error = function(err) print(err) end}) ' .. FAIL))
        assert.equal(1, run(FAIL).status)
    end)
end)

-- Each is called again and again, in a task that nothing else would let hear of its cancellation.
local POINTS = {
    'fiber.testcancel()', 'fiber.yield()', 'fiber.sleep(0)', 'fiber.sleep(1000)',
    'fiber.channel():get(0)', 'fiber.channel():put(1, 0)', 'fiber.channel():recv(0)',
    'fiber.shared_channel():get(0)', 'fiber.shared_channel():put(1, 0)', 'fiber.cond():wait(0)',
    'fiber.select({{get = fiber.channel()}}, 0)', 'fiber.promise():await(0)',
    'LOCK = LOCK or fiber.semaphore(1) LOCK:acquire(0)', 'fiber.channel():batch(2)',
    'fiber.scope(function() fiber.yield() end)', 'fiber.gather({fiber.yield})',
    "fiber.fio.stat('/')", 'if fiber.lowlevel.is_cancelled() then return end',
}

for _, kind in ipairs({'inline', 'fibers', 'threads'}) do
    it('every cancellation point ends a cancelled task of ' .. kind, function()
        local pool = executors.new(kind, {size = 1})
        finally(executors.clear)
        for _, point in ipairs(POINTS) do
            local task = load(([[
                local fiber, started, LOCK = require('fiber'), ...
                started:put(true)
                -- In the caller's own state, the canceller must get its turn.
                if %s then pcall(fiber.sleep, 1000) end
                while true do %s end
            ]]):format(kind ~= 'threads', point), 'task', 't', _G)
            local started = fiber.shared_channel(1)
            fiber.scope(function(scope)
                scope:spawn(scope.submit, scope, pool, task, started)
                started:get()
                scope:cancel()
            end)
            assert.equal(0, pool:stats().running, point)
        end
    end)
end

describe('a thread', function()
    it('collects its garbage when it goes idle', function()
        local pool, collected = fiber.executor.threads({size = 1}), fiber.shared_channel(1)
        pool:submit(function(channel)
            require('fiber.base.vm').on_collect(function() channel:put('collected', 0) end)
        end, collected)
        assert.equal('collected', collected:get(50))
        pool:close()
    end)

    it('that cannot have a stack leaves the queue to the others #unsanitized #glibc', function()
        assert.equal('200\n', process.output([[
            local pool, futures, done = fiber.executor.threads({size = 16}), {}, 0
            assert(pool:submit('os.time'):await())
            for i = 1, 200 do futures[i] = pool:submit('fiber.sleep', 0.001) end
            for _, future in ipairs(futures) do done = done + (future:await() and 1 or 0) end
            print(done)
        ]], {prefix = 'ulimit -v 1000000;'}))
    end)
end)

it('a get that has no memory for its message leaves it in the channel #unsanitized', function()
    assert.equal('false\t1\t20000000\n', process.output([[
        local channel, ballast = fiber.shared_channel(2), {}
        channel:put(('x'):rep(2e7))
        collectgarbage() collectgarbage()
        if jit then jit.off() end
        pcall(function() while true do ballast[#ballast + 1] = ('y'):rep(1e6 + #ballast) end end)
        for _ = 1, 3 do ballast[#ballast] = nil end
        collectgarbage()
        local has_come = pcall(channel.get, channel)
        ballast = nil
        collectgarbage()
        print(has_come, channel:count(), #channel:get())
    ]], {prefix = 'ulimit -v 300000;'}))
end)
