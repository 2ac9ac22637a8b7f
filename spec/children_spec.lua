-- fiber.io.run, process groups, and streams as a child's descriptors.
local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local process = require('spec.support.process')
local sockets = require('spec.support.sockets')

local assert_fails, assert_raises = sockets.assert_fails, helpers.assert_raises
local begin, keep, test, run = sockets.begin, sockets.keep, sockets.test, fiber.io.run

local function spawn(argv, options)
    return keep(fiber.io.spawn(argv, options))
end

local function shell(command)
    return {'sh', '-c', command}
end

describe('fiber.io.run', function()
    it('gives the code and both outputs', test(function()
        assert.same({code = 3, stdout = 'in\0put', stderr = 'err\n'},
            run(shell('cat; echo err >&2; exit 3'), {input = 'in\0put'}))
        assert.same({code = 143, signal = 'SIGTERM', stdout = '', stderr = ''},
            run(shell('cat; kill $$')))
        assert.same({code = 0, stdout = '/\n1\n'},
            run(shell('pwd; echo $A >&2'), {cwd = '/', env = {A = 1}, stderr = 'stdout'}))
    end))

    it('moves more than pipes hold, on all three at once', test(function()
        local input = ('x'):rep(500000)
        local result = run({'tee', '/dev/stderr'}, {input = input})
        assert.is_true(result.stdout == input and result.stderr == input)
        assert.equal(0, run({'true'}, {input = input}).code)
    end))

    it("goes on feeding the child's own child, while that has an output", test(function()
        local input = ('x'):rep(500000)
        -- It begins to read only when its parent has been reaped.
        local script = 'exec 3<&0; { while kill -0 $$ 2>/dev/null; do :; done; cat <&3; } &'
        assert.is_true(run(shell(script), {input = input, timeout = 30}).stdout == input)
    end))

    it("kills the child's group when it is cancelled", test(function()
        -- The grandchild has the only other copy of the connection, which ends when it does.
        local near, far = sockets.pair()
        local call = begin(run, shell('sleep 60 & echo started; wait'), {stdout = far})
        far:close()
        assert.equal('started\n', near:read('\n'))
        call:cancel()
        assert_fails('FiberIsCancelled', call:await())
        assert.equal('', near:read({}, 30))
    end))

    it('fails past its timeout or max_output', test(function()
        assert_fails('TimedOut', run({'sleep', 60}, {timeout = 0.005}))
        assert_fails('TimedOut', run(shell('sleep 60 &'), {timeout = 0.02}))
        assert_fails('OutputTooLong', run({'yes'}, {max_output = 1000}))
        assert_fails('OutputTooLong', run(shell('yes >&2'), {max_output = 0}))
        assert.equal('ab', run({'printf', 'ab'}, {max_output = 2}).stdout)
        assert.equal('ab', run({'cat'}, {input = 'ab', stdin = 'PIPE',
            max_output = rawget(math, 'maxinteger')}).stdout)
    end))

    it('names what is wrong', test(function()
        assert_fails('ENOENT', run({'no-such-program'}))
        assert_raises('fiber.io.run: argv must be', run, 'ls')
        assert_raises('input must be', run, {'cat'}, {input = {}})
        assert_raises('not both', run, {'cat'}, {input = '', stdin = 'null'})
        assert_raises('group must be', run, {'cat'}, {group = 'yes'})
    end))
end)

describe('a child with a group', function()
    it('is killed with its children, even after it has ended', test(function()
        for stop, script in pairs({kill = 'sleep 60 & echo; wait', close = 'sleep 60 & echo'}) do
            local near, far = sockets.pair()
            local child = spawn(shell(script), {group = true, stdout = far})
            far:close()
            assert.equal('\n', near:read(1))
            assert.is_true(stop == 'kill' or child:wait() == 0)
            assert.is_true(child[stop](child))
            assert.equal('', near:read({}, 30))
        end
        local lone = spawn({'true'}, {group = true})
        lone:wait()
        assert_fails('ESRCH', lone:kill())
    end))
end)

describe("a stream as a child's descriptor", function()
    it('joins children into a pipeline, whose ends block as programs expect', test(function()
        local count = spawn({'wc', '-c'})
        local source = spawn(shell('read go; head -c 300000 /dev/zero'))
        local cat = spawn({'cat'}, {stdin = source.stdout, stdout = count.stdin})
        assert.same({}, {cat.stdin, cat.stdout})
        assert_fails('TimedOut', source.stdout:read(1, 0))
        count.stdin:close()
        source.stdin:write('\n')
        assert.same({'300000\n', 0}, {count.stdout:read({}), cat:wait()})
    end))

    it('goes on in a file from where the reads had got to', test(function()
        local input, output = process.temporary_file('head\nbody\n'), os.tmpname()
        local reader, writer = keep(fiber.io.open(input)), keep(fiber.io.open(output, 'w'))
        writer:write(reader:read('\n'):upper())
        assert.equal(0, run({'cat'}, {stdin = reader, stdout = writer}).code)
        assert.equal('HEAD\nbody\n', process.read_file(output))
        os.remove(input)
        os.remove(output)
    end))

    it('keeps a connection going after its handler has ended', test(function()
        local client = sockets.connect((sockets.serve(function(connection)
            spawn({'cat'}, {stdin = connection, stdout = connection})
        end)))
        client:write('echo\n')
        assert.equal('echo\n', client:read('\n'))
    end))

    it('is refused if the child could not use it', test(function()
        local near, far = sockets.pair()
        far:write('one\ntwo\n')
        near:read('\n')
        assert_raises('would miss', fiber.io.spawn, {'cat'}, {stdin = near})
        assert.equal('two\n', near:read('\n'))
        near:close()
        assert_raises('is closed', fiber.io.spawn, {'cat'}, {stdout = near})
        assert_raises('only for writing', fiber.io.spawn, {'cat'}, {stdin = fiber.io.stdout})
        assert_raises('a stream or', fiber.io.spawn, {'cat'}, {stdout = io.stdout})
    end))
end)

describe('running children', function()
    it('share one thread, and are reaped past a zombie of io.popen', function()
        assert.equal('true\n0\n', process.output([[
            local function threads()
                return io.open('/proc/self/status'):read('*a'):match('Threads:%s*(%d+)')
            end
            local zombie, cats = io.popen('true'), {fiber.io.spawn({'cat'})}
            local before = threads()
            zombie:read('*a')
            for index = 2, 10 do cats[index] = fiber.io.spawn({'cat'}) end
            print(threads() == before)
            cats[5].stdin:close()
            print(cats[5]:wait())
            assert(zombie:close())
        ]]))
    end)

    it('give their exit codes although SIGCHLD was ignored', function()
        assert.equal('3\n', process.output([[
            local cat = fiber.io.spawn({'cat'})
            print(fiber.io.spawn({'sh', '-c', 'exit 3'}):wait())
            cat:close()
        ]], {prefix = 'env --ignore-signal=CHLD'}))
    end)

    it("are found on the parent's PATH, and are never given to a shell", test(function()
        assert.equal(0, run({'true'}, {env = {PATH = '/no/such'}}).code)
        local script = process.temporary_file('echo text')
        helpers.assert_contains(select(2, run({script})), 'Permission denied')
        run({'chmod', '+x', script})
        helpers.assert_contains(select(2, run({script})), 'Exec format error')
        os.remove(script)
    end))
end)

it('an error of fiber.io.run has the output so far', test(function()
    local ready = process.temporary_file('')
    local call = fiber.async(fiber.io.run,
        {'sh', '-c', 'echo out; echo err >&2; rm $0; sleep 60', ready})
    while fiber.fio.path.exists(ready) do fiber.sleep(0.001) end
    call:cancel()
    local _, err = call:await()
    assert.same({'out\n', 'err\n'}, {err.stdout, err.stderr})
end))
