-- Tarantool's `fio`: files and directories, with waits that suspend only the fiber.
local arguments = require('fiber.internal.fio.arguments')
local calls = require('fiber.internal.fio.calls')
local names = require('fiber.internal.fio.names')
local trees = require('fiber.internal.fio.trees')

local constants = arguments.constants

---@param get_status fun(path: string): fiber.fio.Status?
---@param test? string A method of the status.
---@return fun(path: string): boolean
local function predicate(get_status, test)
    return function(path)
        local status = get_status(path)
        return status ~= nil and (test == nil or status[test](status))
    end
end

---@class fiber.fio
local fio = {
    open = calls.open,
    stat = calls.stat,
    lstat = calls.lstat,
    mkdir = calls.mkdir,
    rmdir = calls.rmdir,
    listdir = calls.listdir,
    glob = calls.glob,
    tempdir = calls.tempdir,
    unlink = calls.unlink,
    rename = calls.rename,
    link = calls.link,
    symlink = calls.symlink,
    readlink = calls.readlink,
    truncate = calls.truncate,
    chmod = calls.chmod,
    chown = calls.chown,
    utime = calls.utime,
    sync = calls.sync,
    cwd = calls.cwd,
    chdir = calls.chdir,
    umask = calls.umask,

    mktree = trees.mktree,
    rmtree = trees.rmtree,
    copyfile = trees.copyfile,
    copytree = trees.copytree,

    pathjoin = names.pathjoin,
    basename = names.basename,
    dirname = names.dirname,
    abspath = names.abspath,

    path = {
        exists = predicate(calls.stat),
        lexists = predicate(calls.lstat),
        is_file = predicate(calls.stat, 'is_reg'),
        is_dir = predicate(calls.stat, 'is_dir'),
        is_link = predicate(calls.lstat, 'is_link'),
    },
    c = {flag = constants.flag, mode = constants.mode, seek = constants.seek},
}

return fio
