-- The calls of fiber.fio that are one system call each.
local arguments = require('fiber.internal.fio.arguments')
local core = require('fiber.core')
local fiber = require('fiber')
local new_handle = require('fiber.internal.fio.handle')
local to_status = require('fiber.internal.fio.status')
local with_descriptors = require('fiber.internal.with_descriptors')

local calls = {}

local path_of, integer = arguments.loose_path, arguments.integer
local LARGEST_MODE, LARGEST_ID = 2 ^ 16 - 1, 2 ^ 32 - 1

---@return any result
---@return fiber.Error? err
local function call(operation, path, ...)
    local result, err = with_descriptors(core.file_call, operation, nil, path, ...)
    if result then
        return result
    end
    -- The message is Tarantool's, which names no file.
    err.hint = path
    return nil, err
end

local function to_flag(result, ...)
    return result or false, ...
end

local function to_list(text, err)
    if not text then
        return nil, err
    end
    local list = {}
    for name in text:gmatch('%Z+') do
        list[#list + 1] = name
    end
    return list
end

---@param path string
---@param flags? string|integer|(string|integer)[] Of fio.c.flag. 'O_RDONLY' by default.
---@param mode? string|integer|(string|integer)[] Of fio.c.mode, for a new file. 0666 by default.
---@return fiber.fio.Handle? handle
---@return fiber.Error? err
function calls.open(path, flags, mode)
    arguments.path('fio.open(path[, flags[, mode]])', path)
    flags = arguments.bits('fio.open', 'flag', flags)
    mode = arguments.bits('fio.open', 'mode', mode or tonumber('666', 8))
    local file, err = call('open', path, nil, flags, mode)
    if err and err.errno == core.socket_constants.errno.EINPROGRESS then
        file, err = call('open_pipe', path, nil, flags, mode)
    end
    if not file then
        return nil, err
    end
    return new_handle(file, flags)
end

---@param path string
---@return fiber.fio.Status? status
---@return fiber.Error? err
function calls.stat(path)
    return to_status(call('stat', path_of('fio.stat(pathname)', path)))
end

---As stat, but of a symbolic link itself.
---@param path string
---@return fiber.fio.Status? status
---@return fiber.Error? err
function calls.lstat(path)
    return to_status(call('lstat', path_of('fio.lstat(pathname)', path)))
end

---@param path string
---@param mode? integer 0777 by default.
---@return boolean ok
---@return fiber.Error? err
function calls.mkdir(path, mode)
    local usage = 'fio.mkdir(pathname[, mode])'
    return to_flag(call('mkdir', path_of(usage, path), nil,
        integer(usage, 'mode', mode or tonumber('777', 8), 0, LARGEST_MODE)))
end

---@param path string
---@return boolean ok
---@return fiber.Error? err
function calls.rmdir(path)
    return to_flag(call('rmdir', path_of('fio.rmdir(pathname)', path)))
end

---@param path string
---@return boolean ok
---@return fiber.Error? err
function calls.unlink(path)
    return to_flag(call('unlink', path_of('fio.unlink(pathname)', path)))
end

---@return fun(from: string, to: string): boolean, fiber.Error?
local function with_two_paths(operation, usage)
    return function(from, to)
        return to_flag(call(operation, path_of(usage, from), path_of(usage, to, 'the new path')))
    end
end

calls.rename = with_two_paths('rename', 'fio.rename(oldpath, newpath)')
calls.link = with_two_paths('link', 'fio.link(target, linkpath)')
calls.symlink = with_two_paths('symlink', 'fio.symlink(target, linkpath)')

---@param path string
---@return string? target
---@return fiber.Error? err
function calls.readlink(path)
    return call('readlink', path_of('fio.readlink(pathname)', path))
end

---@param path string
---@param size? integer 0 by default.
---@return boolean ok
---@return fiber.Error? err
function calls.truncate(path, size)
    local usage = 'fio.truncate(pathname[, newlen])'
    return to_flag(call('truncate', path_of(usage, path), nil, integer(usage, 'newlen', size or 0)))
end

---@param path string
---@param mode integer
---@return boolean ok
---@return fiber.Error? err
function calls.chmod(path, mode)
    local usage = 'fio.chmod(pathname, mode)'
    return to_flag(call('chmod', path_of(usage, path), nil,
        integer(usage, 'mode', mode, 0, LARGEST_MODE)))
end

local function find_id(usage, name, account, operation)
    if type(account) == 'string' and not tonumber(account) then
        return call(operation, arguments.path(usage, account, name))
    end
    return integer(usage, name, account, -1, LARGEST_ID)
end

---@param path string
---@param owner string|integer A name or an id; -1 leaves it as it is.
---@param group string|integer
---@return boolean? ok Nil if a name is unknown.
---@return fiber.Error? err
function calls.chown(path, owner, group)
    local usage = 'fio.chown(pathname, owner, group)'
    path = path_of(usage, path)
    local user_id, user_err = find_id(usage, 'owner', owner, 'find_user')
    local group_id, group_err = find_id(usage, 'group', group, 'find_group')
    if not (user_id and group_id) then
        return nil, user_err or group_err
    end
    return to_flag(call('chown', path, nil, user_id, group_id))
end

local function check_time(name, time)
    if type(time) ~= 'number' or time ~= time or math.abs(time) > arguments.LARGEST then
        error(('fio.utime: %s should be a number'):format(name), 0)
    end
    return time
end

---@param path string
---@param atime? number Now by default.
---@param mtime? number `atime` by default.
---@return boolean ok
---@return fiber.Error? err
function calls.utime(path, atime, mtime)
    arguments.path('fio.utime(filepath[, atime[, mtime]])', path)
    atime = check_time('atime', atime == nil and fiber.time() or atime)
    return to_flag(call('utime', path, nil, atime,
        check_time('mtime', mtime == nil and atime or mtime)))
end

---The names in a directory, in no order, without '.' and '..'.
---@param path string
---@return string[]? names
---@return string? message
function calls.listdir(path)
    local names, err = to_list(call('listdir', arguments.path('fio.listdir(path)', path)))
    if not names then
        return nil, ("can't listdir %s: %s"):format(path, tostring(err))
    end
    return names
end

---The paths that match a shell pattern, sorted.
---@param pattern string
---@return string[]? paths
---@return fiber.Error? err
function calls.glob(pattern)
    return to_list(call('glob', path_of('fio.glob(pattern)', pattern, 'pattern')))
end

---Makes a new directory in $TMPDIR or /tmp.
---@return string? path
---@return fiber.Error? err
function calls.tempdir()
    local parent = os.getenv('TMPDIR') or ''
    return call('tempdir', (parent ~= '' and parent or '/tmp') .. '/XXXXXX')
end

---@return boolean ok
---@return fiber.Error? err
function calls.sync()
    return to_flag(call('sync'))
end

---@return string? path
---@return fiber.Error? err
function calls.cwd()
    return core.get_directory()
end

---For the whole process.
---@param path string
---@return boolean ok
---@return fiber.Error? err
function calls.chdir(path)
    return to_flag(core.set_directory(arguments.path('fio.chdir(path)', path)))
end

---Sets the mask if one is given, for the whole process.
---@param mask? integer
---@return integer previous
function calls.umask(mask)
    if mask ~= nil then
        mask = integer('fio.umask([mask])', 'mask', mask, 0, LARGEST_MODE)
    end
    return core.swap_umask(mask)
end

return calls
