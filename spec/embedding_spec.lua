local helpers = require('spec.support.helpers')
local native = require('spec.support.native')
local process = require('spec.support.process')

local function run(source)
    return process.run(native.require('host') .. source)
end

local function output(source)
    return process.output(native.require('host') .. source)
end

describe('a C host #native', function()
    it('drives fibers under its C function, with pause and slow motion', function()
        local host = native.compile('examples/embed/host.c', 'example_host', native.link_vm)
        assert.same({status = 0, stderr = '', stdout = table.concat({
            'frame 1: normal', '  courier takes step 1',
            'frame 2: paused', 'frame 3: paused', 'frame 4: slow motion',
            'frame 5: slow motion', '  courier takes step 2', '  guard reads: come at once',
            'frame 6: normal', '  guard takes step 1', '',
        }, '\n')}, process.shell(process.quote(host) .. ' examples/embed/actors.lua'))
    end)

    it('gets no false report if it alone is built with ASan #unsanitized #debian #own_switch',
        function()
        local host = native.compile('spec/support/lookalike_host.c', 'sanitized_host',
            '-fsanitize=address ' .. native.link_vm)
        local result = process.shell('ASAN_OPTIONS=detect_leaks=0 ' .. process.quote(host) .. [[ "
            local fiber = require('fiber')
            fiber.run(fiber.new, function() print(pcall(string.gsub, 'a', '.', function()
                fiber.yield()
                error('raised', 0)
            end)) end)
            fiber.run()"]])
        assert.same({status = 0, stdout = 'false\traised\n', stderr = ''}, result)
    end)

    it('is not taken for the interpreter because it has `arg` and handles SIGINT', function()
        local host = native.compile('spec/support/lookalike_host.c', 'lookalike_host',
            native.link_vm)
        local result = process.shell(process.quote(host) .. ' ' .. process.quote([[
            local clock = os.clock
            require('fiber').new(print, 'late')
            print(clock == os.clock)
        ]]))
        assert.same({0, 'true\n'}, {result.status, result.stdout})
        helpers.assert_contains(result.stderr, '1 unfinished fiber')
    end)

    it('has independent states on one thread', function()
        assert.equal('1\t0\t102\t102\n0\n1\n', output([[
            local a, b = host.open(), host.open()
            local START = "fiber, turns = require('fiber'), 0 "
                .. 'return fiber.new(function() turns = turns + 1 end):id()'
            local id_in_a, id_in_b = host.run(a, START), host.run(b, START)
            print(host.run(a, 'fiber.step() return turns'), host.run(b, 'return turns'),
                id_in_a, id_in_b)
            host.close(a)
            print(host.run(b, 'return turns'))
            print(host.run(b, 'fiber.run() return turns'))
            host.close(b)
        ]]))
    end)

    it('keeps a dump_signal until the last state that has it closes', function()
        local result = run([[
            local a, b = host.open(), host.open()
            local SET = "fiber = require('fiber') fiber.configure({dump_signal = 'SIGUSR1'})"
            host.run(a, SET)
            host.run(b, SET)
            host.close(a)
            os.execute('kill -USR1 $PPID')
            host.run(b, 'fiber.step()')
            host.close(b)
            io.write('alive')
            io.flush()
            os.execute('kill -USR1 $PPID')
        ]])
        assert.equal('alive', result.stdout)
        assert.is_true(result.status > 128)
    end)

    it('reaps a child that a finalizer started during lua_close #valgrind', function()
        assert.equal('true\n', output([[
            local state = host.open()
            local path = os.tmpname()
            host.run(state, ([=[
                local spawn = require('fiber.io').spawn
                spawn({'true'}):wait()
                KEPT = require('fiber.base.vm').on_collect(function()
                    local file = io.open(%q, 'w')
                    file:write(spawn({'cat'}).pid)
                    file:close()
                end)
            ]=]):format(path))
            host.close(state)
            local pid = io.open(path):read('*n')
            os.remove(path)
            -- It ends when its input is closed.
            repeat collectgarbage() until not io.open('/proc/' .. pid)
            print(pid > 0)
        ]]))
    end)

    it('can fork: the child does I/O if the state had done none, and else raises #unsanitized',
        function()
        assert.equal('0\n0\nwoken\n', output([[
            local state = host.open()
            host.run(state, "fiber = require('fiber') fiber.sleep(0.001)")
            print(host.run_forked(state, "assert(fiber.fio.stat('.'))"))
            host.run(state, [=[
                assert(fiber.fio.stat('.'))
                child = fiber.io.spawn({'cat'})
                reader = fiber.async(child.stdout.read, child.stdout, 5)
                pool = fiber.executor.threads({size = 1})
                assert(pool:submit('math.abs', 1):await())
                gate = fiber.shared_channel(1)
                task = pool:submit(function(channel) return channel:get() end, gate)
                fiber.yield()
            ]=])
            print(host.run_forked(state, [=[
                local function refuses(ok, err) assert(not ok and tostring(err):find('fork')) end
                fiber.configure({on_error = function(err) refuses(false, err) end})
                -- With a timeout pending, no report of a deadlock can end this wait.
                refuses(task:await(5))
                refuses(reader:await())
                refuses(pcall(fiber.fio.stat, '.'))
                refuses(pcall(child.wait, child))
                refuses(pcall(function() assert(pool:submit('math.abs', 1):await()) end))
                fiber.sleep(0.001)
            ]=]))
            print(host.run(state, [=[
                child.stdin:write('woken')
                local _, text = reader:await()
                child:close()
                gate:put(true)
                assert(task:await())
                pool:close()
                return text
            ]=]))
            host.close(state)
        ]]))
    end)

    it('can run a state on the stack of a fiber of another', function()
        assert.equal('inner\n', output([[
            fiber.create(function()
                local state = host.open()
                print(host.run(state, [=[
                    local fiber = require('fiber')
                    local ch = fiber.channel()
                    fiber.new(ch.put, ch, 'inner')
                    return fiber.run(ch.get, ch)
                ]=]))
                host.close(state)
            end)
        ]]))
    end)

    it('has independent states on several threads #threads', function()
        assert.equal(('500500 '):rep(8), output([[
            host.run_on_threads([=[
                local fiber = require('fiber')
                local ch, sum = fiber.channel(3), 0
                for i = 1, 1000 do
                    fiber.new(function() fiber.sleep(i % 3 * 1e-4) ch:put(i) end)
                end
                for _ = 1, 1000 do sum = sum + ch:get() end
                fiber.run()
                io.write(sum .. ' ')
            ]=])
        ]]))
    end)

    it('is not held up by parked fibers, and is told of them #valgrind', function()
        local result = run([[
            local state = host.open()
            host.run(state, [=[
                local fiber = require('fiber')
                local ch, cond = fiber.channel(), fiber.cond()
                local socket = require('socket').udp()
                socket:setsockname('127.0.0.1', 0)
                local sleeper = fiber.create(fiber.sleep, 1000)
                sleeper:set_joinable(true)
                fiber.create(sleeper.join, sleeper)
                fiber.create(ch.put, ch, {}, 0.9)
                fiber.create(fiber.with_timeout, 1000, cond.wait, cond)
                fiber.create(fiber.select, {{wait = cond}, {get = fiber.signal('USR1')}})
                fiber.create(string.gsub, 'x', '.', function() fiber.wait_fd(socket, 'r') end)
                fiber.create(tostring, 'rests in the pool')
                fiber.new(print, 'never starts')
            ]=])
            host.close(state)
        ]])
        assert.same({0, ''}, {result.status, result.stdout}, result.stderr)
        helpers.assert_contains(result.stderr, '7 unfinished fibers; call fiber.run()')
    end)

    it('keeps its descriptors, mappings and hooks as they were', function()
        assert.equal('true\ttrue\ttrue\n', output([[
            local function measure()
                local state = host.open()
                local has_no_hook = host.run(state, [=[
                    local fiber = require('fiber')
                    local signals = fiber.signal('USR1')
                    fiber.create(signals.get, signals):set_daemon(true)
                    return tostring(debug.gethook() == nil)
                ]=])
                host.close(state)
                local descriptors, status = 0, io.open('/proc/self/status')
                for _ in require('lfs').dir('/proc/self/fd') do descriptors = descriptors + 1 end
                local kibibytes = tonumber(status:read('*a'):match('VmSize:%s*(%d+)'))
                status:close()
                return descriptors, kibibytes, has_no_hook
            end
            local descriptors, kibibytes = measure()
            for _ = 1, 20 do measure() end
            local later_descriptors, later_kibibytes, has_no_hook = measure()
            -- One slab of stacks is over 32 MiB.
            print(later_descriptors == descriptors, later_kibibytes - kibibytes < 320 * 1024,
                has_no_hook)
        ]]))
    end)
end)
