-- stall_warning, dump_signal, fail_fast and fiber.trace.
local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local process = require('spec.support.process')

local assert_contains, assert_raises = helpers.assert_contains, helpers.assert_raises

-- Runs a script until each of `steps` in turn has appeared on its stderr, and then kills it. A step
-- that is a function is called with the child instead. Returns what was read.
local function watch(source, steps)
    local path = process.temporary_file("local fiber = require('fiber') " .. source)
    local command = ('exec %s %s'):format(process.interpreter, path)
    local child = assert(fiber.io.spawn({'sh', '-c', command}, {stderr = 'stdout'}))
    local text, missing = '', nil
    for _, step in ipairs(steps) do
        if type(step) == 'function' then
            step(child)
        elseif not missing then
            local part = child.stdout:read(step, 30) or ''
            text, missing = text .. part, part:sub(-#step) ~= step and step or nil
        end
    end
    child:close()
    os.remove(path)
    assert(not missing, ('no %q after %q'):format(tostring(missing), text))
    return text
end

describe('stall_warning', function()
    it('names a fiber while it computes, with its traceback', function()
        watch([[
            fiber.configure({stall_warning = 0.02})
            if jit then jit.off() end
            local function grind() while true do end end
            fiber.new(function() fiber.name('hog') grind() end)]],
            {"'hog' is stalling", ":3: in function 'grind'"})
    end)

    it('names one in a compiled loop, or in a call that blocks', function()
        for _, stall in ipairs({'while true do end', 'io.read()'}) do
            watch(([[
                fiber.configure({stall_warning = 0.02})
                fiber.create(function() fiber.name('hog') %s end)]]):format(stall),
                {"'hog' is stalling"})
        end
    end)

    it('says where a fiber that blocked has let go', function()
        watch([[
            fiber.configure({stall_warning = 0.02})
            fiber.create(function() fiber.name('hog') io.read()
                fiber.sleep(100) end)]],
            {"'hog' is stalling", function(child) child.stdin:close() end, '\t/'})
    end)

    it('is silent while fibers wait, and once it is off #real_time', function()
        assert.equal('', process.output([[
            fiber.configure({stall_warning = 30})
            fiber.new(fiber.yield)
            fiber.sleep(0.001)
            fiber.configure({stall_warning = false})
            os.execute('sleep 0.01')]]))
        local result = process.run([[
            fiber.create(function()
                fiber.name('sleeper')
                fiber.configure({stall_warning = 0.15})
                fiber.sleep(0.25)
                fiber.configure({stall_warning = false})
            end)]])
        assert.same({0, ''}, {result.status, result.stderr})
    end)
end)

describe('dump_signal', function()
    local function quit(child) child:kill('SIGQUIT') end
    local SET_UP = [[
        fiber.configure({dump_signal = 'quit'})
        fiber.create(function() fiber.name('idle') fiber.sleep(100) end)
        local function ready() io.stderr:write('ready\n') end ]]
    local IDLE = "'idle': waiting in fiber.sleep"

    it('prints a dump each time, and the program goes on', function()
        watch(SET_UP .. 'fiber.new(ready)', {'ready\n', quit, IDLE, ':2', quit, IDLE})
    end)

    it('prints one during any kind of stall', function()
        for _, stall in ipairs({'while true do end', 'while true do os.time() end', 'io.read()'}) do
            watch(SET_UP .. "fiber.new(function() fiber.name('hog') ready() " .. stall .. ' end)',
                {'ready\n', quit, IDLE, ':2', "'hog': running"})
        end
    end)

    it('gives the signal back, and hides no deadlock', function()
        local result = process.run([[
            fiber.configure({dump_signal = 'SIGUSR1'})
            print(select(2, pcall(fiber.cond().wait, fiber.cond())).type)
            io.stdout:flush()
            fiber.configure({dump_signal = false})
            os.execute('kill -USR1 $PPID')]])
        assert.equal('Deadlock\n', result.stdout)
        assert.is_true(result.status > 128)
    end)

    it('and fiber.signal do not take a signal from each other', function()
        local signals = fiber.signal('usr1')
        assert_raises('that fiber.signal watches', fiber.configure, {dump_signal = 'usr1'})
        signals:close()
        fiber.configure({dump_signal = 'usr1'})
        finally(function() fiber.configure({dump_signal = false}) end)
        assert_raises('SIGUSR1 is the dump_signal', fiber.signal, 'usr1')
    end)
end)

describe('fail_fast', function()
    for name, ending in pairs({
        ['has ended'] = '',
        ['waits'] = 'fiber.sleep(100) print("went on")',
        ['is in fiber.run'] = 'fiber.run()',
        ['only steps'] = 'while true do fiber.step(100) end',
        ['catches its cancellation'] = 'pcall(fiber.sleep, 100)',
        ['catches it for ever'] = 'while true do pcall(fiber.sleep, 100) end',
    }) do
        it('cancels all and exits with status 1 when the main fiber ' .. name, function()
            local result = process.run([[
                fiber.configure({fail_fast = true})
                fiber.new(function()
                    pcall(fiber.sleep, 100)
                    fiber.shield(fiber.sleep, 0.001)
                    print('cleaned up')
                end)
                fiber.new(error, 'the cause', 0) ]] .. ending)
            assert.same({1, 'cleaned up\n'}, {result.status, result.stdout})
            assert_contains(result.stderr, 'failed: the cause')
        end)
    end

    it('counts a future that nobody awaited, and no error that was caught', function()
        local source = "fiber.configure({fail_fast = true}) local f = fiber.async(error, 'x') "
        assert.equal(1, process.run(source).status)
        assert.equal('', process.output(source .. 'f:await()'))
    end)
end)

describe('the settings for diagnosis', function()
    it('refuse a bad value, and change nothing', function()
        local before = fiber.configure()
        for _, case in ipairs({
            {'stall_warning', 0, 'above 0'}, {'stall_warning', true, 'above 0'},
            {'dump_signal', 'SIGNAL', 'a name such as'}, {'dump_signal', 'kill', 'SIGKILL cannot'},
            {'fail_fast', 1, 'boolean'},
        }) do
            assert_raises(case[3], fiber.configure, {[case[1]] = case[2], max_fibers = 1})
        end
        assert.same(before, fiber.configure())
    end)
end)

describe('fiber.trace', function()
    local path
    before_each(function() path = os.tmpname() end)
    after_each(function() os.remove(path) end)

    local function read_events()
        local trace, _, err = require('dkjson').decode(process.read_file(path))
        return assert(trace, err).traceEvents
    end

    it('has each turn and each wait on the track of its fiber', function()
        local ch, name, id = fiber.channel(), 'a "name"\\\n\195\169', nil
        assert.same({1, 2}, {fiber.trace(path, function(...)
            id = fiber.create(function()
                fiber.name(name .. '\255')
                ch:get()
                fiber.sleep(0.002)
                ch:close()
            end):id()
            os.execute('sleep 0.001')
            ch:put(true)
            ch:get()
            return ...
        end, 1, 2)})
        local track, times, open = {}, {}, 0
        for _, event in ipairs(read_events()) do
            open = open + (event.ph == 'B' and 1 or event.ph == 'E' and -1 or 0)
            if event.tid == id then
                track[#track + 1] = event.ph == 'B' and event.name
                    or event.ph == 'M' and event.args.name or event.ph
                times[#track] = event.ts
            end
        end
        assert.same({'X', 'channel:get', 'E', 'X', 'fiber.sleep', 'E', 'X', name .. '\195\191'},
            track)
        assert.is_true(times[3] - times[2] >= 1000)
        assert.is_true(times[4] <= times[5] and times[5] <= times[6])
        assert.is_true(times[6] - times[4] >= 2000)
        assert.equal(0, open)
    end)

    it('completes the file when the function raises', function()
        assert.equal('x', helpers.error_of(fiber.trace, path, error, 'x', 0))
        assert.is_true(#read_events() > 1)
    end)

    it('names what is wrong', function()
        assert_raises('No such file', fiber.trace, path .. '.missing/trace', print)
        assert_raises('No space left', fiber.trace, '/dev/full', fiber.yield)
        assert_raises('path must be a string', fiber.trace, print)
        assert_raises('fn must be a function', fiber.trace, path)
        assert_raises('being written already', fiber.trace, path, fiber.trace, path, print)
    end)
end)
