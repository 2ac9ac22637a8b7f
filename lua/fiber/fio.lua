-- Tarantool's `fio`: files and directories, with waits that suspend only the fiber.
local calls = require('fiber.internal.fio.calls')
local constants = require('fiber.core').file_constants
local names = require('fiber.internal.fio.names')
local no_more = require('fiber.internal.io.arguments').no_more
local trees = require('fiber.internal.fio.trees')

---@param get_status fun(path: string): fiber.fio.Status?
---@param test? string A method of the status.
---@return fun(path: string, ...: nil): boolean
local function predicate(get_status, test)
    return function(path, ...)
        no_more('fio.path', ...)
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

-- How many arguments each takes. Tarantool's own tests give `stat` two.
for count, group in pairs({
    [0] = 'tempdir sync cwd',
    'lstat rmdir listdir glob unlink readlink chdir umask rmtree dirname abspath',
    'stat mkdir rename link symlink truncate chmod mktree copyfile copytree basename',
    'open chown utime',
}) do
    for name in group:gmatch('%S+') do
        ---@type any, string
        local fn, call = fio[name], 'fio.' .. name
        rawset(fio, name, function(...)
            no_more(call, select(count + 1, ...))
            return fn(...)
        end)
    end
end

return fio
