local fiber = require('fiber')
local files = require('spec.support.files')
local fio = require('fiber.fio')
local helpers = require('spec.support.helpers')
local peers = require('spec.support.peers')
local process = require('spec.support.process')
local sockets = require('spec.support.sockets')

local assert_raises, keep, test = helpers.assert_raises, sockets.keep, files.test

local function make_pipe(path)
    assert.equal(0, fiber.io.run({'mkfifo', path}).code)
    return path
end

describe('fiber.fio', function()
    it('gives the results that Tarantool does', function()
        local expected = process.read_file('spec/scripts/fio/transcript.out')
        assert.same({status = 0, stderr = '', stdout = expected},
            process.run_file('spec/scripts/fio/transcript.lua', {flags = '-l fiber.tarantool'}))
    end)

    it('keeps odd names and large contents whole', test(function(_, directory)
        local name, data = 'two\nlines \255*', ('\0\1\2\3\4\5\6'):rep(500000)
        local file = keep(fio.open(directory .. '/' .. name, {'o_rdwr', 'O_CREAT'}))
        assert.is_true(file:write(data))
        assert.same({name}, fio.listdir(directory))
        assert.is_true(file:pread(2 ^ 50) == data)
        assert.is_true(fio.copyfile(directory .. '/' .. name, directory .. '/copy'))
        assert.is_true(keep(fio.open(directory .. '/copy')):read() == data)
        helpers.assert_contains(keep(fio.open('/proc/self/status')):read(), 'Threads:')
    end))

    it('names the cause of a bad argument', test(function(path)
        local file = keep(fio.open(path, {'O_RDWR', 'O_CREAT'}))
        assert_raises('free of NUL bytes', fio.unlink, path .. '\0x')
        assert_raises('size must be a whole number', file.read, file, -1)
        assert_raises('offset must be a whole number', file.pwrite, file, 'x', 0 / 0)
        assert_raises("call a method with ':'", file.write, 'x')
        assert_raises('data must be a string', file.write, file)
        assert_raises('mode must be a whole number', fio.chmod, path, 'rw')
        assert_raises('a flag must be a whole number', fio.open, path, {true})
        assert.equal(path .. 'x', select(2, fio.open(path .. 'x')).hint)
    end))

    it('destroys nothing that it was not asked to', test(function(path, directory)
        files.write(path, 'kept')
        helpers.assert_contains(select(2, fio.copyfile(path, directory)), 'the same file')
        assert(fio.symlink(directory, directory .. '/link'))
        assert.is_false((fio.rmtree(directory .. '/link')))
        assert.is_true(fio.copytree(directory, directory .. '/inner'))
        assert.is_true(fio.copytree(directory, directory .. '/inner/most'))
        assert.is_true(fio.rmtree(directory .. '/inner'))
        assert.equal('nil\n', process.output(
            ('assert(fiber.fio.chdir(%q)) print((fiber.fio.rmtree("")))'):format(directory)))
        assert.equal('kept', process.read_file(path))
    end))

    it('takes a suffix off the end of a name only', function()
        assert.same({'app.login', 'a.log.1', 'a'},
            {fio.basename('/x/app.login.log', '.log'), fio.basename('a.log.1', '.log'),
                fio.basename('a', '')})
    end)

    it('raises for an argument or an item that it would drop', test(function(path, directory)
        local file = keep(fio.open(path, {'O_RDWR', 'O_CREAT'}))
        assert_raises('nil at position 2', fio.open, path, {'O_RDWR', fio.c.flag.O_TYPO, 'O_EXCL'})
        assert_raises('too many arguments', fio.unlink, path, directory)
        assert_raises('too many arguments', file.write, file, 'count: ', 5)
        assert_raises('too many arguments', file.pwrite, file, 'abc', 3, 0)
        assert_raises('too many arguments', file.read, file, 1, 0.5)
        assert.same({true, 'abc'}, {file:write('abc', 3), file:pread(9, nil, nil)})
    end))

    it('leaves the dots of a path to the system', test(function(_, root)
        assert(fio.mktree(root .. '/releases/v1') and fio.mktree(root .. '/home/cache'))
        assert(fio.symlink(root .. '/releases/v1', root .. '/home/current'))
        local cache = root .. '/home/current/../cache'
        assert.is_true(fio.mktree(cache .. '/a'))
        assert.is_true(fio.copytree(cache, cache .. '/../copy'))
        assert.same({{'a'}, {'a'}},
            {fio.listdir(root .. '/releases/cache'), fio.listdir(root .. '/releases/copy')})
        assert.is_true(fio.rmtree(cache .. '/a/..'))
        assert.is_false((fio.rmtree(root .. '/home/current/')))
        assert.same({root .. '/home/cache'}, fio.glob(root .. '/*/cache'))
        assert.is_false((fio.mktree('')))
    end))

    it('keeps modes, past the mask and read-only too', test(function(_, root)
        local modes = {[''] = '700', ['/a'] = '555', ['/a/b'] = '1777', ['/a/b/file'] = '4676'}
        local function mode_of(path) return ('%o'):format(fio.stat(root .. path).mode % 4096) end
        assert(fio.mktree(root .. '/from/a/b'))
        files.write(root .. '/from/a/b/file', 'new')
        for path, mode in pairs(modes) do
            assert(fio.chmod(root .. '/from' .. path, tonumber(mode, 8)))
        end
        assert.is_true(fio.copytree(root .. '/from', root .. '/to'))
        for path, mode in pairs(modes) do
            assert.equal(mode, mode_of('/to' .. path))
        end
        assert.is_true(fio.copyfile(root .. '/to/a/b/file', files.write(root .. '/old', 'old')))
        assert.is_true(fio.mktree(root .. '/x/y', tonumber('500', 8)))
        assert.same({'4676', '500', '500'}, {mode_of('/old'), mode_of('/x'), mode_of('/x/y')})
        fiber.io.run({'chmod', '-R', 'u+w', root})
    end))

    it('names each file that it cannot copy, and copies the rest', test(function(path, root)
        assert(fio.mktree(root .. '/from') and fio.mktree(root .. '/to/clash'))
        files.write(root .. '/from/clash', '')
        files.write(root .. '/from/plain', 'copied')
        local pipe = make_pipe(root .. '/from/pipe')
        local ok, message = fio.copytree(root .. '/from', root .. '/to')
        assert.same({false, 'copied'}, {ok, process.read_file(root .. '/to/plain')})
        helpers.assert_contains(message, 'to/pipe: the source is not a regular file')
        helpers.assert_contains(message, 'to/clash: the target is not a regular file')
        assert.is_false((fio.copyfile(pipe, files.write(path, 'kept'))))
        assert.equal('kept', process.read_file(path))
    end))

    it('happens or is cancelled, never both', test(function(_, root)
        assert(fio.mktree(root .. '/tree/a/b'))
        local futures = {}
        for n = 1, 90 do
            local path = root .. '/' .. n
            futures[path] = n % 3 == 0 and fiber.async(fio.copytree, root .. '/tree', path)
                or n % 3 == 1 and fiber.async(fio.mkdir, path)
                or fiber.async(function() return fio.open(path, {'O_CREAT', 'O_EXCL'}):close() end)
            fiber.yield()
        end
        for _, future in pairs(futures) do
            future:cancel()
        end
        for path, future in pairs(futures) do
            assert.equal(future:await(), fio.path.exists(path))
        end
    end))

    it('sends no more to a pipe once a write is cancelled', test(function(path)
        local reader = keep(fio.open(make_pipe(path), {'O_RDONLY', 'O_NONBLOCK'}))
        local writer = keep(fio.open(path, 'O_WRONLY'))
        local writing = sockets.begin(writer.write, writer, sockets.FLOOD)
        writing:cancel()
        local _, err = writing:await()
        assert.equal(err.written, #reader:read())
        sockets.assert_fails('EAGAIN', reader:read())
        sockets.assert_fails('EBADF', reader:write('x'))
        reader:close()
        sockets.assert_fails('EPIPE', writer:write('x'))
    end))

    it('does nothing in a cancelled fiber, but close', test(function(path)
        local file = assert(fio.open(files.write(path, 'kept')))
        assert.same({true, true}, {helpers.spawn(function()
            pcall(fiber.cancel, fiber.self())
            assert_raises('fiber is cancelled', fio.unlink, path)
            return file:close()
        end):join()})
        assert.is_true(fio.path.exists(path))
    end))

    it('closes a file that was dropped, or that a finalizer closes', test(function(path)
        local file, was_closed = assert(fio.open(files.write(path, ''))), nil
        assert(fio.open(path))
        require('fiber.base.vm').on_collect(function() was_closed = file:close() end)
        collectgarbage()
        assert.is_true(was_closed)
    end))

    it('waits for a pipe, and takes nothing from it once cancelled', test(function(path)
        local opening = sockets.begin(fio.open, make_pipe(path))
        local writer = keep(fio.open(path, 'O_WRONLY'))
        local reader = keep((select(2, opening:await())))
        assert.is_false((fiber.with_timeout(0.001, reader.read, reader, 10)))
        writer:write('sent')
        writer:close()
        assert.same({'se', 'nt', ''}, {reader:read(2), reader:read(), reader:read(10)})
    end))

    it('closes what a cancelled open gets, and serves others meanwhile', test(function(path)
        make_pipe(path)
        local before, openers = peers.count_descriptors(), {}
        for i = 1, 40 do
            openers[i] = fiber.async(fio.open, path)
        end
        for _ = 1, 40 do
            assert.is_true(fio.stat(path):is_fifo())
        end
        for _, opener in ipairs(openers) do
            opener:cancel()
            assert.equal('FiberIsCancelled', select(2, opener:await()).type)
        end
        repeat
            fio.open(path, 'O_RDWR'):close()
            local writer = fio.open(path, {'O_WRONLY', 'O_NONBLOCK'})
        until not (writer and writer:close()) and peers.count_descriptors() == before
    end))

    it('reads to and writes from the buffers of the FFI', test(function(path)
        local file = keep(fio.open(path, {'O_RDWR', 'O_CREAT'}))
        local has_ffi, ffi = pcall(require, 'ffi')
        local buffer = has_ffi and ffi.new('char[8]', 'abcdefg')
        assert.is_true(file:write(buffer or 'abcd', 4))
        if has_ffi then
            assert.is_true(file:pwrite(ffi.cast('const char *', 'XYZ'), 2, 1))
            assert.same({3, 'XYddefg'}, {file:pread(buffer, 7, 1), ffi.string(buffer)})
            file:seek(ffi.new('int64_t', 0))
            assert.same({2, 'aXddefg'}, {file:read(buffer, 2), ffi.string(buffer)})
        end
    end))
end)

describe('fiber.fio on a slow disk #native', function()
    it('lets others run, and a cancelled read takes nothing', function()
        assert.equal('false\nabcdef\t0\n', (files.output_on_disk('abcdef', [[
            local file = fiber.fio.open(path)
            disk('cold', 1) disk('stopped', 1)
            local reading = fiber.async(file.read, file, 3)
            await_disk()
            reading:cancel()
            print((reading:await()))
            disk('stopped', 0)
            print(file:read(), disk('in_place'))
        ]])))
    end)

    it('gives each byte to one of the fibers that share a handle', function()
        assert.equal('ab cd ef\n', (files.output_on_disk('abcdef', [[
            local file = fiber.fio.open(path)
            disk('cold', 1)
            local function read() return (file:read(2)) end
            local parts = fiber.gather({read, read, read})
            table.sort(parts)
            print(table.concat(parts, ' '))
        ]])))
    end)

    it('ends a write that has begun, and keeps its descriptor from any other file', function()
        assert.same({'true\ntrue\ttrue\n', 'late'}, {files.output_on_disk('', [[
            local before = count_descriptors()
            local file = fiber.fio.open(path, 'O_WRONLY')
            local fd = file.fh
            disk('stopped', 1)
            local writing = fiber.async(file.write, file, 'late')
            await_disk()
            writing:cancel()
            assert(file:close())
            local other = fiber.fio.open('/dev/null', 'O_WRONLY')
            print(other.fh ~= fd)
            other:close()
            disk('stopped', 0)
            print(writing:await())
            assert(count_descriptors() == before)
        ]])})
    end)
end)
