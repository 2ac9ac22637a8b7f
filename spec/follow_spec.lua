local fiber = require('fiber')
local files = require('spec.support.files')
local fio = require('fiber.fio')
local helpers = require('spec.support.helpers')
local process = require('spec.support.process')
local sockets = require('spec.support.sockets')

local assert_fails, keep, test = sockets.assert_fails, sockets.keep, files.test

local function append(path, text)
    files.write(path, text, 'ab')
end

local function assert_silent(stream)
    assert_fails('TimedOut', stream:read(1, 0.002))
end

local function numbered(name, count)
    local lines = {}
    for number = 1, count do
        lines[number] = ('%s %d\n'):format(name, number)
    end
    return table.concat(lines)
end

-- The text that comes next must be exactly this.
local function assert_gives(stream, text)
    assert.is_true(assert(stream:read(#text)) == text)
    assert_silent(stream)
end

-- As logrotate does. No other fiber runs meanwhile.
local function rotate(path, copies)
    for number = 3, 1, -1 do
        os.rename(path .. '.' .. number, path .. '.' .. number + 1)
    end
    if copies then
        files.write(path .. '.1', process.read_file(path))
    else
        os.rename(path, path .. '.1')
    end
    files.write(path, '')
end

-- The first follower gives the Lua state a descriptor for good.
setup(function() fiber.run(function() fiber.io.follow('README.md'):close() end) end)

describe('fiber.io.follow', function()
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

    for manner, copies in pairs({renamed = false, ['copied and truncated'] = true}) do
        it('gives all of a file that is ' .. manner .. ' twice, unseen', test(function(path)
            files.write(path .. '.1', 'older\n')
            local stream = keep(fiber.io.follow(files.write(path, '')))
            append(path, 'start\n')
            assert.equal('start\n', stream:read('\n'))
            append(path, numbered('first', 100))
            rotate(path, copies)
            append(path, numbered('second', 100))
            rotate(path, copies)
            append(path, 'third\n')
            assert_gives(stream, numbered('first', 100) .. numbered('second', 100) .. 'third\n')
        end))
    end

    it('finds the copy of a file of which it had read nothing #linux', test(function(path)
        local stream = keep(fiber.io.follow(files.write(path, '')))
        append(path, 'first\n')
        rotate(path, true)
        append(path, 'second\n')
        assert_gives(stream, 'first\nsecond\n')
    end))

    it('repeats nothing if the copy lacks lines that it has given', test(function(path)
        local stream = keep(fiber.io.follow(files.write(path, '')))
        local first = numbered('first', 100)
        append(path, first)
        files.write(path .. '.1', first)
        append(path, 'after the copy\n')
        assert_gives(stream, first .. 'after the copy\n')
        files.write(path, 'second\n')
        assert_gives(stream, 'second\n')
    end))

    it('names a file that came and went unseen, and goes on #linux', test(function(path)
        local stream = keep(fiber.io.follow(files.write(path, '')))
        for _, line in ipairs({'first\n', 'second\n'}) do
            append(path, line)
            os.remove(path)
        end
        append(path, 'third\n')
        assert.equal('first\n', stream:read('\n'))
        local before_gap = stream:position()
        helpers.assert_contains(assert_fails('Gap', stream:read('\n')), '1 of the files')
        assert_gives(stream, 'third\n')
        assert_fails('Gap', fiber.io.follow(path, {position = before_gap}))
        assert_silent(keep(fiber.io.follow(path, {position = stream:position()})))
    end))

    it('names such a file after its directory was replaced too #linux', test(function(_, parent)
        local directory = parent .. '/logs'
        local path = directory .. '/app.log'
        fio.mkdir(directory)
        local stream = keep(fiber.io.follow(files.write(path, '')))
        os.rename(directory, directory .. '.old')
        fio.mkdir(directory)
        append(path, 'first\n')
        assert_gives(stream, 'first\n')
        for _, line in ipairs({'second\n', 'third\n'}) do
            os.remove(path)
            append(path, line)
        end
        helpers.assert_contains(assert_fails('Gap', stream:read('\n')), '1 of the files')
        assert_gives(stream, 'third\n')
    end))

    it('reads only a little ahead, and names what a truncation took', test(function(path)
        local next_line = keep(fiber.io.follow(files.write(path, numbered('line', 100000)),
            {from_start = true})):lines()
        assert.equal('line 1', next_line())
        files.write(path, 'new\n')
        local count = 1
        local err = helpers.error_of(function()
            while next_line() do count = count + 1 end
        end)
        assert.same({'Gap', true}, {err.type, count < 30000})
        helpers.assert_contains(err, 'truncated before its bytes')
        assert.equal('new', next_line())
    end))

    it("gives a late writer's lines", test(function(path)
        local stream = keep(fiber.io.follow(files.write(path, '')))
        for _, line in ipairs({'second\n', 'third\n'}) do
            rotate(path)
            append(path, line)
            assert.equal(line, stream:read('\n'))
        end
        append(path .. '.2', 'late\n')
        assert.equal('late\n', stream:read('\n'))
    end))

    it('leaves out a hole, and the byte order mark of each file', test(function(path)
        local writer = keep(io.open(path, 'w'))
        writer:write(numbered('old', 20000))
        writer:flush()
        local next_line = keep(fiber.io.follow(path)):lines()
        files.write(path, '')
        writer:write('new\n')
        writer:flush()
        assert.equal('new', next_line())
        rotate(path)
        append(path, '\239\187\191marked\r\n')
        assert.equal('marked', next_line())
    end))

    it('works in select', test(function(path)
        local stream = keep(fiber.io.follow(files.write(path, '')))
        local waiter = helpers.waiting(fiber.select, {{wait = stream}})
        append(path, 'line\n')
        assert.same({{true, 1, true}, 'line\n'}, {{waiter:await()}, stream:read_some()})
    end))

    it('outlives the fiber.run that made it, and is freed when dropped', test(function(path)
        assert.equal('line\n1\n', process.output(([[
            local path = %q
            local stream = fiber.run(fiber.io.follow, path)
            io.open(path, 'a'):write('line\n') collectgarbage()
            io.write(stream:read('\n'))
            stream = nil
            local count
            repeat
                collectgarbage()
                fiber.yield()
                count = 0
                for _ in pairs(fiber.info()) do count = count + 1 end
            until count == 1
            print(count)
        ]]):format(files.write(path, ''))))
    end))
end)

describe('a position', function()
    local function position_after(open, path, count)
        local stream = keep(open(path))
        for _ = 1, count do
            stream:read('\n')
        end
        local position = stream:position()
        stream:close()
        return position
    end

    local function follow_from_start(path)
        return fiber.io.follow(path, {from_start = true})
    end

    local function open_at(path, position)
        return fiber.io.open(path, 'r', {position = position})
    end

    local function follow_at(path, position)
        return fiber.io.follow(path, {position = position})
    end

    it('keeps its stored form', test(function(path)
        files.write(path, numbered('line', 100))
        local stored = ('v1,0,%.0f:391:7362088656319'):format(fio.stat(path).inode)
        assert.equal(stored, position_after(fiber.io.open, path, 50))
        assert.equal('line 51\n', keep(open_at(path, stored .. '\r\n')):read('\n'))
        local of_follower = stored:gsub('^v1,0', 'v1,1700000000000000,1:5:6:done')
        assert.equal('line 51\n', keep(follow_at(path, of_follower)):read('\n'))
    end))

    for name, open in pairs({['a file'] = fiber.io.open, ['a follower'] = follow_from_start}) do
        it('of ' .. name .. ' is where the reads have got, for both calls', test(function(path)
            files.write(path, numbered('line', 20000))
            for _, count in ipairs({0, 1, 9000}) do
                local position, line = position_after(open, path, count), 'line ' .. count + 1
                assert.equal(line, keep(open_at(path, position)):lines()())
                assert.equal(line, keep(follow_at(path, position)):lines()())
            end
        end))

        it('of ' .. name .. ' fits no other file, and no truncated one', test(function(path)
            local text = numbered('line', 100)
            for _, change in ipairs({
                function() files.write(path, 'short\n') end,
                function() files.write(path, (text:gsub('line 1\n', 'Line 1\n'))) end,
                function() files.write(path, (text:gsub('line 90\n', 'Line 90\n'))) end,
                function() os.rename(files.write(path .. '.new', text), path) end,
            }) do
                local position = position_after(open, files.write(path, text), 90)
                change()
                helpers.assert_contains(assert_fails('Gap', open_at(path, position)), 'byte 711')
                helpers.assert_contains(assert_fails('Gap', follow_at(path, position)), 'byte 711')
            end
        end))

        for manner, copies in pairs({renamed = false, copied = true}) do
            it('of ' .. name .. ' is found in a file that was ' .. manner, test(function(path)
                fio.utime(files.write(path .. '.1', 'older\n'), 1000)
                local position = position_after(open, files.write(path, 'one\ntwo\n'), 1)
                for _, line in ipairs({'three\n', 'four\n'}) do
                    rotate(path, copies)
                    append(path, line)
                end
                assert_fails('Gap', open_at(path, position))
                assert_gives(keep(follow_at(path, position)), 'two\nthree\nfour\n')
            end))
        end
    end

    it('names a successor that was compressed, and no older file', test(function(path)
        fio.utime(files.write(path .. '.4.gz', 'older'), 1000)
        local position = position_after(follow_from_start, files.write(path, 'one\ntwo\n'), 1)
        local written_at = fio.stat(path).mtime
        os.rename(path, path .. '.3')
        fio.utime(files.write(path .. '.2', 'three\n'), written_at + 1)
        fio.utime(files.write(path .. '.1.gz', 'four'), written_at + 2)
        fio.utime(files.write(path, 'five\n'), written_at + 3)
        local stream = keep(follow_at(path, position))
        assert.equal('two\nthree\n', stream:read(10))
        helpers.assert_contains(assert_fails('Gap', stream:read('\n')), '.1.gz is compressed')
        assert_gives(stream, 'five\n')
        assert_silent(keep(follow_at(path, stream:position())))
    end))

    it('from before the file was there passes over what was compressed by then', test(function(path)
        os.remove(path)
        files.write(path .. '.1.gz', 'older')
        local position = position_after(fiber.io.follow, path, 0)
        assert_gives(keep(follow_at(files.write(path, 'one\n'), position)), 'one\n')
    end))

    it('covers the files in which a late writer may be', test(function(path)
        local stream = keep(fiber.io.follow(files.write(path, '')))
        append(path, 'one\n')
        rotate(path)
        append(path, 'two\nthree\n')
        assert.equal('one\ntwo\n', stream:read(8))
        local position = stream:position()
        append(path .. '.1', 'late\n')
        assert_gives(keep(follow_at(path, position)), 'late\nthree\n')
        os.remove(path .. '.1')
        assert_gives(keep(follow_at(path, position)), 'three\n')
    end))

    it('names what is wrong with it', test(function(path)
        files.write(path, '')
        for _, text in ipairs({'', '12', 'v1,', 'v1,0,1:2', 'v1,0,1:2:3:x'}) do
            helpers.assert_raises('position must be', open_at, path, text)
        end
        helpers.assert_raises('version 2', follow_at, path, 'v2,0')
        helpers.assert_raises("mode must be 'r'", fiber.io.open, path, 'w', {position = 'v1,0'})
        local zeros = keep(fiber.io.open('/dev/zero'))
        helpers.assert_raises('not on a regular file', zeros.position, zeros)
    end))
end)
