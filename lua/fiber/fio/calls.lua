-- The calls of fiber.fio that are one system call each.
local arguments = require('fiber.fio.arguments')
local constants = require('fiber.core').io.constants
local fiber = require('fiber')
local new_handle = require('fiber.fio.handle')
local system = require('fiber.io.system')
local to_status = require('fiber.fio.status')

local calls = {}

local path_of, integer, to_flag = arguments.loose_path, arguments.integer, arguments.to_flag
local LARGEST_MODE, LARGEST_ID = 2 ^ 16 - 1, 2 ^ 32 - 1

---The message of a failure is Tarantool's, which names no file.
---@return any result
---@return fiber.Error? err
local function hint_at(path, result, err)
    if result then
        return result
    end
    err.hint = path
    return nil, err
end

local function call(operation, path, ...)
    return hint_at(path, system.with_descriptors(system.call, operation, path, ...))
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

local function has_flag(flags, name)
    return flags % (2 * constants.flag[name]) >= constants.flag[name]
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
    local file, err = call((has_flag(flags, 'O_CREAT') or has_flag(flags, 'O_TRUNC')) and 'create'
        or 'open', path, flags, mode)
    if err and err.errno == constants.errno.EINPROGRESS then
        file, err = call('open_pipe', path, flags, mode)
    end
    if not file then
        return nil, err
    end
    return new_handle(file, flags)
end

---@param finish function Makes the call's results from the operation's.
---@return fun(path: string): any, fiber.Error?
local function with_path(operation, finish, name)
    local usage = ('fio.%s(%s)'):format(operation, name or 'pathname')
    return function(path)
        return finish(call(operation, path_of(usage, path, name)))
    end
end

---@type fun(path: string): fiber.fio.Status?, fiber.Error?
calls.stat = with_path('stat', to_status)
---@type fun(path: string): fiber.fio.Status?, fiber.Error?
calls.lstat = with_path('lstat', to_status)
calls.rmdir = with_path('rmdir', to_flag)
calls.unlink = with_path('unlink', to_flag)
calls.readlink = with_path('readlink', function(...) return ... end)
calls.glob = with_path('glob', to_list, 'pattern')

---@return fun(from: string, to: string): boolean, fiber.Error?
local function with_two_paths(operation, usage)
    return function(from, to)
        return to_flag(call(operation, path_of(usage, from), path_of(usage, to, 'the new path')))
    end
end

calls.rename = with_two_paths('rename', 'fio.rename(oldpath, newpath)')
calls.link = with_two_paths('link', 'fio.link(target, linkpath)')
calls.symlink = with_two_paths('symlink', 'fio.symlink(target, linkpath)')

---@return fun(path: string, number?: integer): boolean, fiber.Error?
local function with_number(operation, name, default, least, most)
    local usage = (default and 'fio.%s(pathname[, %s])' or 'fio.%s(pathname, %s)')
        :format(operation, name)
    return function(path, number)
        return to_flag(call(operation, path_of(usage, path),
            integer(usage, name, number or default, least, most)))
    end
end

calls.mkdir = with_number('mkdir', 'mode', tonumber('777', 8), 0, LARGEST_MODE)
calls.chmod = with_number('chmod', 'mode', nil, 0, LARGEST_MODE)
calls.truncate = with_number('truncate', 'newlen', 0)

local function find_id(usage, name, account)
    if type(account) == 'string' and not tonumber(account) then
        return call('find_' .. name, arguments.path(usage, account, name))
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
    local user_id, user_err = find_id(usage, 'owner', owner)
    local group_id, group_err = find_id(usage, 'group', group)
    if not (user_id and group_id) then
        return nil, user_err or group_err
    end
    return to_flag(call('chown', path, user_id, group_id))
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
    return to_flag(call('utime', path, atime,
        check_time('mtime', mtime == nil and atime or mtime)))
end

---The names in a directory, in no order, without '.' and '..'.
---@param path string
---@return string[]? names
---@return string? message
function calls.listdir(path)
    local text, err = call('listdir', arguments.path('fio.listdir(path)', path))
    if not text then
        return nil, ("can't listdir %s: %s"):format(path, tostring(err))
    end
    return (to_list(text:gsub('%f[^%z]%.%.?%z', '')))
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

---For the whole process.
---@param path string
---@return boolean ok
---@return fiber.Error? err
function calls.chdir(path)
    return to_flag(hint_at(path, system.now('chdir', arguments.path('fio.chdir(path)', path))))
end

---@return string? path
---@return fiber.Error? err
function calls.cwd()
    return system.now('cwd')
end

---Sets the mask if one is given, for the whole process.
---@param mask? integer
---@return integer previous
function calls.umask(mask)
    -- Only setting it tells it. A file that another thread makes meanwhile is at worst private.
    local before = system.now('umask',
        integer('fio.umask([mask])', 'mask', mask or tonumber('77', 8), 0, LARGEST_MODE))
    if not mask then
        system.now('umask', before)
    end
    return before
end

return calls
