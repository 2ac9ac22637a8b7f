local fiber = require('fiber')
local files = require('spec.support.files')
local sockets = require('spec.support.sockets')

local keep, on_disk, test = sockets.keep, files.output_on_disk, files.test

describe('reading a file #native', function()
    it('suspends only the reader while the disk works, and loses nothing if cancelled', function()
        assert.equal(('TimedOut\n1000\t0\n'):rep(2) .. 'true\n',
            (on_disk((('x'):rep(999) .. '\n'):rep(1000), [[
                disk('cold', 1)
                local before = count_descriptors()
                for _, input in ipairs({fiber.io.open(path), fiber.io.stdin}) do
                    disk('stopped', 1)
                    print(select(2, input:read('\n', 0.001)).type)
                    disk('stopped', 0)
                    local count = 0
                    for line in input:lines() do count = count + #line / 999 end
                    print(math.floor(count), disk('in_place') <= 2 and 0)
                    disk('in_place', 0)
                    input:close()
                end
                print(count_descriptors() == before)
            ]], '<"$file"')))
    end)

    it('closes the descriptor once a read that was given up is out', function()
        assert.equal('Closed\n', (on_disk('text', [[
            local before, input = count_descriptors(), fiber.io.open(path)
            disk('cold', 1) disk('stopped', 1)
            local reading = fiber.async(input.read, input, 1)
            await_disk()
            input:close()
            print(select(3, reading:await()).type)
            disk('stopped', 0)
            repeat fiber.sleep(0.001) until count_descriptors() == before
        ]])))
    end)

    it('is not ended by a cached read that gives nothing', function()
        assert.equal('300000\t300000\n', (on_disk(('x'):rep(300000), [[
            disk('false_end', 1)
            print(#fiber.io.open(path):read({}), #fiber.fio.open(path):read())
        ]])))
    end)

    it('lets a child go on from its place, and serves a call that cannot wait #glibc', function()
        assert.equal('a\tb\n300000\n', (on_disk('ab' .. ('c'):rep(300000), [[
            disk('cold', 1)
            local input = fiber.io.open(path)
            print(input:sysread(1), input:read(1))
            input:read(10000)
            print(#fiber.io.run({'cat'}, {stdin = input}).stdout + 10000)
        ]])))
    end)
end)

describe('the lines of a file', function()
    it('come whole, at any length and with either end', test(function(path)
        local lines, ends = {}, {}
        for i = 1, 3000 do
            lines[i] = ('%d\0'):format(i):rep(i % 100 == 0 and i or i % 7)
            ends[i] = lines[i] .. (i == 3000 and '' or i % 3 == 0 and '\r\n' or '\n')
        end
        local count = 0
        for line in keep(fiber.io.open(files.write(path, table.concat(ends)))):lines() do
            count = count + 1
            assert(line == lines[count], count)
        end
        assert.equal(3000, count)
    end))
end)

describe('writing a file #native', function()
    it('has each small write in the file when it returns', function()
        assert.equal('100\n', (on_disk('', [[
            local output = fiber.io.open(path, 'w')
            for size = 1, 100 do assert(output:write('x') and #contents() == size) end
            print(disk('writes'))
        ]])))
    end)

    for name, source in pairs({
        ['a large write'] = "local data = ('x'):rep(100000)",
        ['any write, once one was slow'] =
            "disk('delay', 40000) output:write('x') disk('delay', 0) local data = 'x'",
    }) do
        it('suspends only the writer for ' .. name, function()
            assert.equal('true\t0\n', (on_disk('', "local output = fiber.io.open(path, 'w') "
                .. source .. [[
                local before = #contents()
                disk('stopped', 1) disk('in_place', 0)
                local _, err = output:write(data, 0.001)
                local closing = fiber.async(output.close, output)
                fiber.yield()
                closing:cancel()
                disk('stopped', 0)
                assert(select(2, closing:await()))
                assert(err.written == #data)
                print(#contents() == before + #data, disk('in_place'))
            ]])))
        end)
    end

    it('tells how much of a write went out, and can go on after a failure', function()
        assert.same({'28\t2\n', 'abcd'}, {on_disk('', [[
            local output = fiber.io.open(path, 'w')
            disk('room', 2)
            local _, err = output:write('abcd')
            print(err.errno, err.written)
            disk('room', -1)
            assert(output:write('cd'))
        ]])})
    end)

    it('tells the same of a large write', function()
        assert.equal('28\t70000\t70000\n', (on_disk('', [[
            local output = fiber.io.open(path, 'w')
            disk('room', 70000)
            local _, err = output:write(('x'):rep(100000))
            disk('room', -1)
            assert(output:close())
            print(err.errno, err.written, #contents())
        ]])))
    end)

    it('has close return the failure of close(2)', function()
        assert.equal('28\n', (on_disk('', [[
            local output = fiber.io.open(path, 'w')
            disk('refuses_close', 1)
            print(select(2, output:close()).errno)
        ]])))
    end)

    it('syncs after flushing, on another thread', function()
        assert.same({'true\t1\t1\n', 'text'}, {on_disk('', [[
            local output = fiber.io.open(path, 'w')
            output:set_buffer(100)
            output:write('text')
            print(output:sync(), disk('syncs'), disk('in_place'))
        ]])})
    end)

    it('keeps the order of standard output with print', function()
        for _, size in ipairs({0, 1000}) do
            assert.equal(('a\nb\nc'):rep(50) .. ('d'):rep(100000) .. 'e\n', select(2, on_disk('',
                ('fiber.io.stdout:set_buffer(%d)'):format(size) .. [[
                for _ = 1, 50 do fiber.io.stdout:write('a\n') print('b') io.write('c') end
                fiber.io.stdout:write(('d'):rep(100000))
                print('e')
            ]], '>"$file"')))
        end
    end)
end)

describe('stream:set_buffer #native', function()
    local LINES = [[
        local output = fiber.io.open(path, 'w')
        output:set_buffer(4096)
        for i = 1, 5000 do assert(output:write('line\n') == 5) end
        assert(#contents() < 25000 and #contents() > 20000 and #contents() % 5 == 0)
    ]]
    local EXPECTED = ('line\n'):rep(5000)

    for moment, source in pairs({
        ['at close'] = 'assert(output:close())',
        ['at flush'] = 'assert(output:flush())',
        ['when it is turned off'] = 'assert(output:set_buffer(0))',
        ['when it is collected'] = 'output = nil collectgarbage()',
        ['when no fiber can run'] = 'fiber.sleep(0.001)',
        ['when no fiber of a test can run'] = "output:flush() fiber.test.run(function() "
            .. "output:write('x') fiber.sleep(1) assert(#contents() == 25001) end) "
            .. "fiber.fio.truncate(path, 25000)",
        ['before a child that shares it starts'] = "fiber.io.spawn({'true'}, {stdout = output})",
    }) do
        it('gathers whole writes, which go out ' .. moment, function()
            assert.same({'true\t25000\n', EXPECTED},
                {on_disk('', LINES .. source .. " print(disk('writes') < 10, #contents())")})
        end)
    end

    it('keeps its bytes through a failure, which one call returns', function()
        assert.same({'28\t0\n', EXPECTED}, {on_disk('', [[
            local output, count = fiber.io.open(path, 'w'), 0
            output:set_buffer(4096)
            disk('room', 1000)
            repeat
                local ok, err = output:write('line\n')
                count = count + (ok and 1 or 0)
                if not ok then print(err.errno, err.written) disk('room', -1) end
            until count == 5000
        ]])})
    end)

    it('has close return a failure, and else tells it on stderr', function()
        local source = LINES .. "disk('room', 0) "
        assert.equal('28\n', (on_disk('', source .. 'print(select(2, output:close()).errno)')))
        for _, ending in ipairs({'', 'os.exit(0)', 'fiber.sleep(0.001)'}) do
            assert.matches('^fiber: not all that was written to /.*: No space left on device\n$',
                files.run_on_disk('', source .. ending).stderr)
        end
    end)

    it("comes before the output of a child that inherits the script's #glibc", function()
        assert.equal('parent child\n', (on_disk('', [[
            fiber.io.stdout:set_buffer(100)
            fiber.io.stdout:write('parent ')
            local child = fiber.io.spawn({'echo', 'child'}, {stdout = 'inherit'})
            os.execute('while kill -0 ' .. child.pid .. ' 2>/dev/null; do :; done')
        ]])))
    end)
end)
