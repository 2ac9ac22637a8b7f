-- Ctrl-C under the stand-alone interpreters.
local helpers = require('spec.support.helpers')
local process = require('spec.support.process')

-- The signal has arrived by the time that `press` returns. os.execute would ignore SIGINT.
local PRELUDE = [[
    local function press() io.popen('kill -INT $PPID'):close() end
    local function compute() while true do tostring(os.time()) end end
]]

local function run(source, flags)
    return process.run(PRELUDE .. source, {prefix = 'env --default-signal=INT', flags = flags})
end

local function interrupted_output(source, flags)
    local result = run(source, flags)
    assert.equal(130, result.status, result.stderr)
    helpers.assert_contains(result.stderr, 'interrupted!')
    assert.is_nil(result.stderr:find('failed'), result.stderr)
    return result.stdout
end

describe('the first Ctrl-C', function()
    it('stops the main fiber where it computes', function()
        assert.equal('', interrupted_output('press() compute()'))
    end)

    for name, body in pairs({
        ['computes'] = 'compute()',
        ['computes, and swallows every error'] = 'while true do pcall(compute) end',
        ['swallows every error between turns'] = 'while true do pcall(os.time) fiber.yield() end',
        ['computes in a resumable'] = 'fiber.resumable.new(compute):start()',
    }) do
        it('reaches the main fiber while another ' .. name, function()
            local source = 'fiber.new(function() press() %s end) fiber.sleep(1000)'
            assert.equal('', interrupted_output(source:format(body)))
        end)
    end

    it('stops each child of a scope that computes', function()
        assert.equal('', interrupted_output(
            'fiber.gather({function() press() compute() end, compute, compute})'))
    end)

    it('ends a worker that restarts itself', function()
        local result = run([[
            local function work() pcall(fiber.sleep, 1000) fiber.new(work) end
            fiber.create(work) press() fiber.sleep(1000)]])
        assert.equal(130, result.status, result.stderr)
    end)

    it('does so when the module was loaded by an option', function()
        assert.equal('', interrupted_output(
            'fiber.new(function() press() compute() end) fiber.sleep(1000)', '-l fiber'))
    end)

    it('leaves alone a fiber that lets go in time, and can be caught', function()
        local result = run([[
            local worker = fiber.async(function() press() fiber.yield() return 'done' end)
            print(pcall(fiber.sleep, 1000))
            print(worker:await())]])
        assert.same({0, 'false\tinterrupted!\ntrue\tdone\n'}, {result.status, result.stdout})
    end)

    it("does not land in the library's own code", function()
        local result = run([[
            local mutex = fiber.semaphore(1)
            -- Once the pipe is closed, the next instructions are the semaphore's.
            local pipe = io.popen('read _; kill -INT $PPID', 'w')
            print(pcall(function() mutex:with(pipe.close, pipe) compute() end))
            print(mutex:acquire(0))]])
        assert.same({0, 'false\tinterrupted!\ntrue\n'}, {result.status, result.stdout})
    end)

    it("is not hidden by a scope's earlier failure", function()
        local result = run([[fiber.scope(function(scope)
            scope:spawn(fiber.shield, function() fiber.yield() press() fiber.yield() end)
            scope:spawn(error, 'earlier')
        end)]])
        assert.equal(130, result.status)
        helpers.assert_contains(result.stderr, 'failed: earlier')
        helpers.assert_contains(result.stderr, 'interrupted!')
    end)

    for name, ending in pairs({
        ['in the script'] = 'press() fiber.sleep(1000)',
        ['in fiber.run'] = 'fiber.run(fiber.new, press)',
        ['after the last line'] = 'fiber.new(press)',
        ['beside a fiber that has not started'] = 'fiber.new(compute) press() compute()',
    }) do
        it(name .. ' has every fiber clean up', function()
            assert.equal('cleaned\nshut down\n', interrupted_output([[
                fiber.lowlevel.on_shutdown(function() print('shut down') end)
                fiber.create(fiber.scope, function(scope)
                    scope:defer(function() fiber.sleep(0.001) print('cleaned') end)
                    fiber.sleep(1000)
                end) ]] .. ending))
        end)
    end
end)

describe('a second Ctrl-C', function()
    it('ends the process at once', function()
        local result = run([[
            fiber.create(function() pcall(fiber.sleep, 1000) press() print('went on') end)
            press() fiber.sleep(1000)]])
        assert.same({130, ''}, {result.status, result.stdout})
    end)
end)
