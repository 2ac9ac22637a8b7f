-- Tarantool's `fio`: files and directories, with waits that suspend only the fiber.
local calls = require('fiber.fio.calls')
local constants = require('fiber.core').io.constants
local names = require('fiber.fio.names')
local no_more = require('fiber.base.check').no_more
local trees = require('fiber.fio.trees')

---`fn`, raising if it is given more than `count` arguments.
---@generic F: function
---@param count integer
---@param fn F
---@return F
local function taking(count, fn)
    return function(...)
        no_more('fio', select(count + 1, ...))
        return fn(...)
    end
end

---@param get_status fun(path: string): fiber.fio.Status?
---@param test? string A method of the status.
---@return fun(path: string): boolean
local function predicate(get_status, test)
    return taking(1, function(path)
        local status = get_status(path)
        return status ~= nil and (test == nil or status[test](status))
    end)
end

---@class fiber.fio
local fio = {
    open = taking(3, calls.open),
    -- Tarantool's own tests give it two.
    stat = taking(2, calls.stat),
    lstat = taking(1, calls.lstat),
    mkdir = taking(2, calls.mkdir),
    rmdir = taking(1, calls.rmdir),
    listdir = taking(1, calls.listdir),
    glob = taking(1, calls.glob),
    tempdir = taking(0, calls.tempdir),
    unlink = taking(1, calls.unlink),
    rename = taking(2, calls.rename),
    link = taking(2, calls.link),
    symlink = taking(2, calls.symlink),
    readlink = taking(1, calls.readlink),
    truncate = taking(2, calls.truncate),
    chmod = taking(2, calls.chmod),
    chown = taking(3, calls.chown),
    utime = taking(3, calls.utime),
    sync = taking(0, calls.sync),
    cwd = taking(0, calls.cwd),
    chdir = taking(1, calls.chdir),
    umask = taking(1, calls.umask),

    mktree = taking(2, trees.mktree),
    rmtree = taking(1, trees.rmtree),
    copyfile = taking(2, trees.copyfile),
    copytree = taking(2, trees.copytree),

    pathjoin = names.pathjoin,
    basename = taking(2, names.basename),
    dirname = taking(1, names.dirname),
    abspath = taking(1, names.abspath),

    path = {
        exists = predicate(calls.stat),
        lexists = predicate(calls.lstat),
        is_file = predicate(calls.stat, 'is_reg'),
        is_dir = predicate(calls.stat, 'is_dir'),
        is_link = predicate(calls.lstat, 'is_link'),
    },
    c = {flag = constants.flag, mode = constants.mode, seek = constants.seek},
}

return require('fiber.base.modules').publish('fiber.fio', fio)
