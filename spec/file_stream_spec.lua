local fiber = require('fiber')
local files = require('spec.support.files')
local fio = require('fiber.fio')
local helpers = require('spec.support.helpers')
local process = require('spec.support.process')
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
    local LINES = [[
        local output = fiber.io.open(path, 'w')
        for i = 1, 5000 do assert(output:write('line\n') == 5) end
    ]]
    local EXPECTED = ('line\n'):rep(5000)

    it('suspends only the writer while the disk works, and is bounded', function()
        assert.equal('true\ntrue\t0\n', (on_disk('', LINES .. [[
            output:flush()
            disk('stopped', 1)
            local size = 25000
            repeat
                local count, err = output:write(('x'):rep(1000), 0.01)
                size = size + (count or err.written)
            until not count
            print(size < 1000000)
            local closing = fiber.async(output.close, output)
            fiber.yield()
            closing:cancel()
            disk('stopped', 0)
            closing:await()
            print(#contents() == size, disk('in_place'))
        ]])))
    end)

    for ending, source in pairs({
        ['at close'] = 'assert(output:close()) assert(#contents() == 25000)',
        ['at flush'] = 'assert(output:flush()) assert(#contents() == 25000)',
        ['when it is collected'] = 'output = nil collectgarbage() assert(#contents() == 25000)',
        ['at the end of the script'] = '',
        ['at os.exit'] = 'os.exit(0)',
        ['while the writer holds the thread'] = 'repeat until #contents() == 25000',
        ['before it is opened again'] = 'assert(#fiber.io.open(path):read({}) == 25000)',
    }) do
        it('gathers small writes, and has them in the file ' .. ending, function()
            assert.same({'true\n', EXPECTED},
                {on_disk('', LINES .. "print(disk('writes') < 1000) " .. source)})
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

    it('keeps gathered bytes through a failure, which a later call returns', function()
        assert.same({'28\n', EXPECTED}, {on_disk('', [[
            local output, count = fiber.io.open(path, 'w'), 0
            disk('room', 1000)
            repeat
                local ok, err = output:write('line\n')
                count = count + (ok and 1 or 0)
                if ok and count == 4000 then ok, err = output:flush() end
                if not ok then print(err.errno) disk('room', -1) end
            until count == 5000
        ]])})
    end)

    it('has close return a failure, and else tells it on stderr', function()
        local source = [[
            local output = fiber.io.open(path, 'w')
            -- Once a write has been gathered, the disk is not needed for it to return.
            repeat
                disk('stopped', 0)
                for _ = 1, 20 do output:write('x') end
                output:flush()
                disk('stopped', 1)
            until output:write('lost', 0.01)
            disk('room', 0) disk('stopped', 0)
        ]]
        assert.equal('28\n', (on_disk('', source .. 'print(select(2, output:close()).errno)')))
        assert.matches('^fiber: 4 bytes were not written to /.*: No space left on device\n$',
            files.run_on_disk('', source .. 'os.exit(0)').stderr)
    end)

    it('keeps the order of standard output with print', function()
        assert.equal(('a\nb\n'):rep(50) .. ('c'):rep(100000) .. 'd\n', select(2, on_disk('', [[
            for _ = 1, 50 do fiber.io.stdout:write('a\n') print('b') end
            fiber.io.stdout:write(('c'):rep(100000))
            print('d')
        ]], '>"$file"')))
    end)
end)

describe('fiber.io.follow', function()
    local function append(path, text)
        files.write(path, text, 'ab')
    end

    local function assert_silent(stream)
        sockets.assert_fails('TimedOut', stream:read(1, 0.002))
    end

    -- The first watcher gives the loop a descriptor for good.
    setup(function() fiber.io.follow('README.md'):close() end)

    it('starts at the unfinished last line, and gives whole lines', test(function(path)
        local half = ('h'):rep(1000)
        local stream = keep(fiber.io.follow(files.write(path, 'old\n' .. half)))
        assert_silent(stream)
        local reading = sockets.begin(stream.read, stream, '\n')
        append(path, ' done\nnext')
        assert.same({true, half .. ' done\n'}, {reading:await()})
        assert_silent(stream)
        assert.equal('old\n', keep(fiber.io.follow(path, {from_start = true})):read('\n'))
    end))

    it('reads a renamed file to its end, and then the new one', test(function(path)
        local next_line = keep(fiber.io.follow(files.write(path, ''))):lines()
        append(path, 'one\ntw')
        assert.equal('one', next_line())
        fio.rename(path, path .. '.1')
        append(path, '')
        local reading = sockets.begin(next_line)
        append(path .. '.1', 'o\nunfinished')
        assert.same({true, 'two'}, {reading:await()})
        append(path, 'new\n')
        assert.same({'unfinished', 'new'}, {next_line(), next_line()})
    end))

    it('starts over in a file that was emptied, even if it has grown since', test(function(path)
        local next_line = keep(fiber.io.follow(files.write(path, 'first line\n'))):lines()
        for _, line in ipairs({'short', 'longer than all before it'}) do
            files.write(path, line .. '\n')
            assert.equal(line, next_line())
        end
    end))

    it('waits for a file that is missing, also behind a link', test(function(path)
        fio.symlink(path, path .. '.link')
        for _, name in ipairs({path, path .. '.link'}) do
            os.remove(path)
            local stream = keep(fiber.io.follow(name))
            assert_silent(stream)
            append(path, 'here\n')
            assert.equal('here\n', stream:read('\n'))
        end
    end))

    it('ends at close and at shutdown, and names what it cannot follow', test(function(path, parent)
        for _, method in ipairs({'close', 'shutdown'}) do
            local stream = keep(fiber.io.follow(files.write(path, 'half')))
            local reading = sockets.begin(stream:lines())
            stream[method](stream, 'R')
            assert.same({true}, {reading:await()})
            stream:close()
        end
        sockets.assert_fails('EISDIR', fiber.io.follow(parent))
        helpers.assert_raises('unknown option', fiber.io.follow, path, {start = true})
        -- A look that was under way has the file until it is done.
        repeat
            local is_open = false
            for _, link in ipairs(fio.glob('/proc/self/fd/*')) do
                is_open = is_open or fio.readlink(link) == path
            end
        until not is_open
    end))

    it('wakes a host that sleeps on pollfd, and keeps no script alive', test(function(path)
        assert.equal('line\n', process.output(([[
            local path, pollfd, line = %q, fiber.pollfd()
            local socket, stream = require('socket'), fiber.io.follow(path)
            fiber.new(function() line = stream:read('\n') end)
            local host = {{getfd = function() return pollfd end}}
            repeat fiber.step() until (fiber.next_timeout() or 0) > 0
            io.open(path, 'a'):write('line\n') collectgarbage()
            while not line do
                assert(#socket.select(host, nil, 30) == 1)
                fiber.step()
            end
            io.write(line)
        ]]):format(files.write(path, ''))))
    end))
end)
