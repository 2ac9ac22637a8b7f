local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local process = require('spec.support.process')
local sockets = require('spec.support.sockets')

local assert_fails, assert_raises = sockets.assert_fails, helpers.assert_raises
local begin, keep, test = sockets.begin, sockets.keep, sockets.test

local function spawn(argv, options)
    return keep(fiber.io.spawn(argv, options or {stderr = 'pipe'}))
end

local function output_of(argv, options)
    return (spawn(argv, options).stdout:read({}))
end

-- The shell command that runs `source`.
local function command_for(source)
    local path = process.temporary_file("local fiber = require('fiber') " .. source)
    keep({close = function() os.remove(path) end})
    return process.interpreter .. ' ' .. path
end

-- Prints 'idle' from another fiber once the main one waits, and then echoes lines. At the end it
-- tells whether the flags of the three descriptors were the same throughout.
local ECHO = [[
    local function flags()
        local all = ''
        for fd = 0, 2 do
            all = all .. io.open('/proc/self/fdinfo/' .. fd):read('*a'):match('flags:%s*%d+')
        end
        return all
    end
    local before, stdout = flags(), fiber.io.stdout
    local ticker = fiber.async(function()
        stdout:write('idle\n')
        return flags()
    end)
    for line in fiber.io.stdin:lines() do stdout:write('<' .. line .. '>\n') end
    local _, during = ticker:await()
    fiber.io.stderr:write(tostring(before == during and before == flags()))
]]

describe('the standard streams', function()
    it('work on pipes', test(function()
        local child = spawn({'sh', '-c', command_for(ECHO)})
        assert.equal('idle\n', child.stdout:read('\n'))
        child.stdin:write('one\r\ntwo')
        assert.equal('<one>\n', child.stdout:read('\n'))
        child.stdin:shutdown('W')
        assert.same({'<two>\n', 'true', 0},
            {child.stdout:read({}), child.stderr:read({}), child:wait()})
    end))

    it('work on a terminal', test(function()
        local child = spawn({'script', '-qec', command_for(ECHO), '/dev/null'})
        assert.equal('idle\r\n', child.stdout:read('\n'))
        child.stdin:write('one\n')
        assert.equal('one\r\n<one>\r\n', child.stdout:read('>\r\n'))
        child.stdin:write('\4')
        assert.same({'true', 0}, {child.stdout:read({}), child:wait()})
    end))

    it('work on files', test(function()
        local path = process.temporary_file('kept\n')
        local result = process.shell(command_for(ECHO) .. ' >>' .. path, 'one\ntwo')
        -- The other fiber comes first if the system cannot tell that the input is in memory.
        local text, idle_count = process.read_file(path):gsub('idle\n', '')
        assert.same({'kept\n<one>\n<two>\n', 1, 'true'}, {text, idle_count, result.stderr})
        os.remove(path)
    end))

    it('suspend only the writer while a pipe is full', test(function()
        local child = spawn({'sh', '-c', command_for([[
            fiber.new(fiber.io.stderr.write, fiber.io.stderr, 'running\n')
            fiber.io.stdout:write(('x'):rep(1000000))
        ]])})
        assert.equal('running\n', child.stderr:read('\n'))
        assert.equal(1000000, #child.stdout:read({}))
    end))

    it('give an error once the reader has gone, if SIGPIPE is watched', test(function()
        local child = spawn({'sh', '-c', command_for([[
            fiber.signal('SIGPIPE')
            fiber.io.stdin:read(1)
            io.write('buffered')
            io.stderr:write(tostring(select(2, fiber.io.stdout:write('x'))))
        ]])})
        child.stdout:close()
        child.stdin:close()
        assert.same({'stream:write: Broken pipe', 0}, {child.stderr:read({}), child:wait()})
    end))

    it('keep their order with io.write, and leave the descriptor open at close', function()
        assert.equal('123', process.output([[
            io.write(1) fiber.io.stdout:write('2') fiber.io.stdout:close() io.write(3)
        ]]))
    end)

    it('are closed if the process was started without them', function()
        helpers.assert_contains(process.output([[
            print(pcall(fiber.io.stdin.read, fiber.io.stdin, 1))
            local cat = fiber.io.spawn({'cat'})
            cat.stdin:write('spawn works\n')
            assert(cat.stdout:read('\n') == 'spawn works\n')
        ]], {args = '<&-'}), 'closed stream')
    end)

    it('go on where io.read has stopped, which then raises', function()
        local result = process.run([[
            io.read()
            io.write(fiber.io.stdin:read('\n'))
            io.read()
        ]], {prefix = "printf 'one\\ntwo\\nthree\\n' |"})
        assert.same({1, 'two\n'}, {result.status, result.stdout})
        helpers.assert_contains(result.stderr, 'file is closed')
    end)

    it('know a terminal', test(function()
        local command = command_for('print(fiber.io.stdout:is_terminal())')
        assert.equal('false\n', output_of({'sh', '-c', command}))
        assert.equal('true\r\n', output_of({'script', '-qec', command, '/dev/null'}))
    end))

    it('refuse the wrong direction', function()
        assert_raises('only for reading', fiber.io.stdin.write, fiber.io.stdin, 'x')
        assert_raises('only for writing', fiber.io.stdout.read, fiber.io.stdout, 1)
    end)
end)

describe('fiber.io.open', function()
    it('writes, appends and reads a file', test(function()
        local path = process.temporary_file('old text')
        keep(fiber.io.open(path, 'w')):write('one\n')
        keep(fiber.io.open(path, 'a')):write('two')
        local file = keep(fiber.io.open(path))
        assert.equal('one\ntwo', file:read({}))
        assert_fails('ENOTSOCK', file:name())
        os.remove(path)
        helpers.assert_contains(assert_fails('ENOENT', fiber.io.open(path)), path)
        assert_fails('EISDIR', fiber.io.open('.'))
        assert_raises('mode must be', fiber.io.open, path, 'r+')
    end))

    it('ends the input at shutdown, after the line that has begun', test(function()
        local line = ('x'):rep(998)
        local path = process.temporary_file((line .. '\n'):rep(1000))
        local file, count = keep(fiber.io.open(path)), 0
        os.remove(path)
        for received in file:lines() do
            assert.equal(line, received)
            count = count + 1
            file:shutdown('R')
        end
        assert.is_true(count > 1 and count < 1000)

        local cat = spawn({'cat'})
        cat.stdin:write('one\nhalf')
        cat.stdout:read('\n')
        local reader = begin(cat.stdout.read, cat.stdout, '\n')
        cat.stdout:shutdown('R')
        assert.same({true, 'half'}, {reader:await()})
    end))

    it("waits for a named pipe's first writer", test(function()
        local path = os.tmpname()
        os.remove(path)
        assert.equal(0, spawn({'mkfifo', path}):wait())
        local pipe = keep(fiber.io.open(path))
        assert_fails('TimedOut', pipe:read(1, 0.005))
        spawn({'sh', '-c', 'echo late >"$0"', path})
        assert.equal('late\n', pipe:read({}))
        os.remove(path)
    end))
end)

describe('fiber.io.spawn', function()
    it('gives three pipes and the exit code, to any number of waiters', test(function()
        local child = spawn({'sh', '-c', 'read x; echo "out $x"; echo err >&2; exit 3'})
        local first, second = begin(child.wait, child), begin(child.wait, child)
        child.stdin:write('in\n')
        assert.same({{true, 3}, {true, 3}, {3}},
            {{first:await()}, {second:await()}, {child:wait(0)}})
        assert.same({'out in\n', 'err\n'}, {child.stdout:read({}), child.stderr:read({})})
    end))

    it('passes arguments as they are, with no shell', test(function()
        assert.equal('[a b][$HOME;*][][5][9007199254740992]',
            output_of({'printf', '[%s]', 'a b', '$HOME;*', '', 10 / 2, 2 ^ 53}))
    end))

    it('streams more than a pipe holds, both ways at once', test(function()
        local cat = spawn({'cat'})
        fiber.create(function()
            cat.stdin:write(sockets.FLOOD)
            cat.stdin:close()
        end)
        assert.is_true(cat.stdout:read({}) == sockets.FLOOD)
    end))

    it('takes cwd, env and other targets for the streams', test(function()
        assert.equal('/\n', output_of({'pwd'}, {cwd = '/'}))
        assert.equal('1 two words unset\n', output_of({'sh', '-c', 'echo $A $B ${FIBER_VM-unset}'},
            {env = {A = 1, B = 'two words'}}))
        local child = spawn({'sh', '-c', 'cat; echo both >&2'}, {stdin = 'null', stderr = 'stdout'})
        assert.same({'both\n'}, {child.stdout:read({}), child.stdin, child.stderr})
        assert.equal('parent child\n', process.output([[
            io.write('parent ')
            fiber.io.spawn({'echo', 'child'}, {stdout = 'inherit'}):wait()
        ]]))
    end))

    it('times out and is cancelled without touching the child, which kill ends', test(function()
        local cat = spawn({'cat'})
        assert_fails('TimedOut', cat:wait(0))
        assert_fails('TimedOut', cat:wait(0.005))
        assert_fails('TimedOut', fiber.with_timeout(0.005, cat.wait, cat))
        assert.is_true(cat:kill())
        assert.same({143, 'SIGTERM'}, {cat:wait()})
        assert_fails('ESRCH', cat:kill('kill'))
        for _, signal in ipairs({'int', 2}) do
            cat = spawn({'cat'})
            cat:kill(signal)
            assert.same({130, 'SIGINT'}, {cat:wait()})
        end
    end))

    it('lets a child finish at close, or else ends it', test(function()
        local path = process.temporary_file('')
        local sort = spawn({'sh', '-c', 'sort >$0', path})
        sort.stdin:write('b\na\n')
        assert.same({true, 'a\nb\n'}, {sort:close(), process.read_file(path)})
        os.remove(path)

        local sleeper = spawn({'sleep', 60})
        local deaf = spawn({'sh', '-c', 'trap "" TERM; echo; exec sleep 60'})
        deaf.stdout:read('\n')
        local _, errors = fiber.gather({
            function() return sleeper:close() end, function() return deaf:close() end,
        })
        assert.same({'TimedOut', 'TimedOut', 143, 137},
            {errors[1].type, errors[2].type, sleeper:wait(0), (deaf:wait(0))})
    end))

    it('inherits stderr, and adds to the environment', function()
        local result = process.run([[fiber.io.spawn({'sh', '-c', 'echo $OLD $NEW >&2'},
            {add_env = {NEW = 2}}):wait()]], {prefix = 'OLD=1 NEW=1'})
        assert.equal('1 2\n', result.stderr)
    end)

    it('never collects a running child, or its pipes', test(function()
        local gate, dropped = process.temporary_file(''), setmetatable({}, {__mode = 'v'})
        fiber.async(function()
            dropped[1] = fiber.io.spawn(
                {'sh', '-c', 'while [ -e "$0" ]; do sleep 0.01; done; echo', gate})
        end):await()
        collectgarbage()
        collectgarbage()
        os.remove(gate)
        assert.equal(0, keep(dropped[1]):wait())
    end))

    it('leaves no zombie of a dropped handle, even if no fiber ever waits', function()
        assert.equal('reaped\n', process.output([[
            local pid = fiber.io.spawn({'true'}).pid
            repeat collectgarbage() until not io.open('/proc/' .. pid)
            print('reaped')
        ]]))
    end)

    it('does not run out of descriptors through dropped handles', function()
        assert.equal('', process.output([[
            collectgarbage('stop')
            for _ = 1, 50 do assert(assert(fiber.io.spawn({'true'})):wait() == 0) end
        ]], {prefix = 'ulimit -n 64;'}))
    end)

    it('passes on no stray descriptor, and no blocked signal, but ignored ones', test(function()
        keep(io.open('/dev/null'))
        sockets.pair()
        assert.equal('0\n1\n2\n', output_of({'sh', '-c', 'ls /proc/$$/fd; true'}))
        assert.equal('SigBlk:\t0000000000000000\n01000\n', process.output([[
            local status = fiber.io.spawn({'cat', '/proc/self/status'}).stdout:read({})
            print(status:match('SigBlk:%s*%x+'))
            print(status:match('SigIgn:%s*%x-(%x%x%x%x%x)\n'))
        ]], {prefix = 'env --block-signal=USR1 --ignore-signal=PIPE'}))
    end))

    it('leaves io.popen and os.execute working', test(function()
        local cat = spawn({'cat'})
        local waiter = begin(cat.wait, cat)
        local pipe = io.popen('echo popen')
        assert.equal('popen\n', pipe:read('*a'))
        -- The reaper has now looked at the children that have ended.
        assert.equal(0, spawn({'true'}):wait())
        assert.is_true(pipe:close())
        local result = os.execute('true')
        assert.is_true(result == true or result == 0)
        cat.stdin:close()
        assert.same({true, 0}, {waiter:await()})
    end))

    it('names what cannot be run, and what is wrong with an argument', test(function()
        assert.equal('cannot run no-such-program: No such file or directory',
            assert_fails('ENOENT', fiber.io.spawn({'no-such-program'})).message)
        helpers.assert_contains(select(2, fiber.io.spawn({'true'}, {cwd = '/no/such'})), '/no/such')
        assert_raises('there is no shell', fiber.io.spawn, 'ls -l')
        assert_raises('argv[1] must be', fiber.io.spawn, {})
        assert_raises('argv[2] must be', fiber.io.spawn, {'true', nil, 'x'})
        assert_raises('NUL', fiber.io.spawn, {'true', 'a\0b'})
        assert_raises("without '='", fiber.io.spawn, {'true'}, {env = {['A=B'] = 'c'}})
        assert_raises("unknown option 'dir'", fiber.io.spawn, {'true'}, {dir = '/'})
        assert_raises('stdin must be', fiber.io.spawn, {'true'}, {stdin = 'stdout'})
    end))
end)
