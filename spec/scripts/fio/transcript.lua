-- Prints what fio's calls return. Tarantool prints the same: transcript.out is its output.
local fio = require('fio')

local home, root = fio.cwd(), fio.tempdir()
assert(fio.chdir(root))
root = fio.cwd()
fio.umask(tonumber('022', 8))

local function describe(value)
    if type(value) == 'table' and getmetatable(value) == nil then
        table.sort(value)
        return '{' .. table.concat(value, ' ') .. '}'
    elseif type(value) == 'number' then
        return ('%.14g'):format(value)
    elseif type(value) == 'string' then
        return "'" .. value:gsub((root:gsub('%p', '%%%0')), 'ROOT') .. "'"
    elseif type(value) == 'table' or type(value) == 'cdata' then
        return ('%s(%s, %d)'):format(value.type, tostring(value), value.errno)
    end
    return tostring(value)
end

local function show(label, ...)
    local words = {label .. ':'}
    for position = 1, select('#', ...) do
        words[position + 1] = describe((select(position, ...)))
    end
    print(table.concat(words, ' '))
end

local function permissions(path)
    return ('%o'):format(fio.stat(path).mode % 512)
end

local function contents(path)
    local file = assert(fio.open(path))
    local data = file:read()
    file:close()
    return data
end

for _, path in ipairs({'', '/', '//', '///', '.', '..', 'a', 'a/', '/a', '//a', 'a/b', 'a//b//',
    '/a/b.lua', '/a/../../b/./c', 'a.bak', '///a'}) do
    show(path, fio.dirname(path), fio.basename(path), fio.basename(path, '.lua'),
        fio.pathjoin(path, 'x/'), fio.pathjoin('', path), fio.abspath('/r/' .. path))
end
show('join', fio.pathjoin(), fio.pathjoin('a', 1, '', '/b'), fio.abspath('x/../y'))

show('absent', fio.open('absent'))
local file = assert(fio.open('file', {'O_RDWR', 'O_CREAT', fio.c.flag.O_CREAT},
    {'S_IRUSR', 'S_IWUSR', 'S_IRWXU'}))
show('mode', permissions('file'), file.fh > 2)
show('exclusive', fio.open('file', {'O_CREAT', 'O_EXCL'}, 0))
show('write', file:write('Hello, '), file:write(42), file:write(''))
show('pwrite', file:pwrite('J', 0))
show('seek', file:seek(0, 'SEEK_CUR'), file:seek(-2, 'SEEK_END'), file:seek(1), (file:seek(-1)))
show('read', file:read(3), file:read(0), file:pread(4, 5), file:read(), file:read(), file:read(1))
show('pread', file:pread(100), file:pread(1, 100))
show('sync', file:fsync(), file:fdatasync())
show('truncate', file:truncate(5), file:stat().size, file:truncate(-1))
show('close', file:close(), file.fh, file:close())
show('closed read', file:read(1))
show('closed write', file:write('x'))
show('closed stat', file:stat())
show('closed fsync', file:fsync())
file = assert(fio.open('file'))
show('read only', file:write('x'))
file:close()
file = assert(fio.open('file', {'O_WRONLY', 'O_APPEND'}))
show('append', file:write('!'), contents('file'), file:read(1))
file:close()
file = assert(fio.open('.'))
show('directory', file:read(1))
file:close()

local status = fio.stat('file')
local fields = {}
for name in pairs(status) do
    fields[#fields + 1] = name
end
show('stat', fields, status.size, status.nlink, status:is_reg(), status:is_dir(), status:is_link(),
    status:is_chr(), status:is_blk(), status:is_fifo(), status:is_sock())
show('device', fio.stat('/dev/null'):is_chr(), fio.lstat('absent'))
show('chmod', fio.chmod('file', tonumber('640', 8)), permissions('file'), fio.chmod('absent', 0))
show('chown', fio.chown('file', status.uid, status.gid), (fio.chown('file', 'no such user', 0)),
    fio.chown('absent', 'root', 'root'))
show('utime', fio.utime('file', 1000.5, 2000.25), fio.stat('file').atime, fio.stat('file').mtime,
    fio.utime('file', 7), fio.stat('file').mtime, fio.utime('absent'))
show('umask', fio.umask(), fio.umask(0), fio.umask(tonumber('022', 8)))

show('mkdir', fio.mkdir('dir'), permissions('dir'), fio.mkdir('dir'))
show('mktree', fio.mktree('dir/a/b', tonumber('700', 8)), permissions('dir/a'), fio.mktree('dir/a'))
show('mktree over a file', fio.mktree('file/a'))
show('link', fio.link('file', 'dir/hard'), fio.stat('file').nlink, fio.link('file', 'dir/hard'))
show('symlink', fio.symlink('nowhere', 'dir/soft'), fio.readlink('dir/soft'), fio.readlink('file'))
for _, path in ipairs({'file', 'dir', 'dir/soft', 'absent'}) do
    show(path, fio.path.exists(path), fio.path.lexists(path), fio.path.is_file(path),
        fio.path.is_dir(path), fio.path.is_link(path))
end
show('listdir', fio.listdir('dir'), fio.listdir('dir/a/b'), fio.listdir('absent'))
show('glob', fio.glob('dir/*'), fio.glob('d?r/[hs]*'), fio.glob('absent*'))
show('copyfile', fio.copyfile('file', 'dir/a'), contents('dir/a/file'), permissions('dir/a/file'),
    fio.copyfile('absent', 'x'))
show('copytree', fio.copytree('dir', 'copy/deep'), fio.glob('copy/deep/*/*'),
    fio.readlink('copy/deep/soft'), fio.copytree('absent', 'x'))
show('copytree again', fio.copytree('dir', 'copy/deep'))
show('rename', fio.rename('file', 'moved'), fio.rename('file', 'moved'))
show('truncate', fio.truncate('moved', 2), contents('moved'), fio.truncate('moved'),
    contents('moved'), fio.truncate('absent'))
show('rmdir', fio.rmdir('dir/a/b'), fio.rmdir('dir'))
show('rmtree of a file', fio.rmtree('moved'))
show('unlink', fio.unlink('moved'), fio.unlink('moved'))
show('chdir', (fio.chdir('absent')), fio.chdir(home), fio.cwd() == home)
show('rmtree', fio.rmtree(root), fio.rmtree(root))

for _, case in ipairs({
    {'Usage: fio.open', fio.open}, {'unknown flag: O_X', fio.open, 'x', {'O_X'}},
    {'unknown mode: S_X', fio.open, 'x', {}, {'S_X'}}, {'Usage: fio.stat', fio.stat},
    {'undefined path part 2', fio.pathjoin, 'a', false}, {'Usage: fio.rename', fio.rename, 'a'},
    {'atime should be a number', fio.utime, 'x', '1'}, {'Usage: fio.copyfile', fio.copyfile, 'a'},
    {'unknown whence: X', file.seek, file, 0, 'X'}, {'Usage: fio.dirname', fio.dirname},
}) do
    local ok, err = pcall(case[2], case[3], case[4] or nil, case[5])
    show(case[1], ok, err:find(case[1], 1, true) ~= nil)
end
os.exit(0)
