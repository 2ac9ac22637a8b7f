-- The calls of fiber.fio that take many steps. Half of one is neither done nor cancelled, so once
-- it has begun it runs to its end. As in Tarantool, most of their failures are strings.
local arguments = require('fiber.fio.arguments')
local calls = require('fiber.fio.calls')
local native = require('fiber.core').io
local fiber = require('fiber')
local lowlevel = require('fiber.lowlevel')
local names = require('fiber.fio.names')
local system = require('fiber.io.system')

local trees = {}

local errno, modes = native.constants.errno, native.constants.mode
local PIECE = 1024 * 1024
local MOST_FAILURES = 100
-- A mode's bits below the first are its permissions; below the second, set-id and sticky too.
local PAST_PERMISSIONS, PAST_SPECIAL_BITS = tonumber('1000', 8), tonumber('10000', 8)

local explain = native.explain_errno

local function is_directory(path)
    local status = calls.stat(path)
    return status ~= nil and status:is_dir()
end

local function is_same(status, other)
    return other ~= nil and status.dev == other.dev and status.inode == other.inode
end

local function run_to_end(fn, ...)
    fiber.testcancel()
    return fiber.shield(fn, ...)
end

---Calls `walk(failures, ...)`, which goes on past a failure and adds that to the list.
local function walk_to_end(walk, ...)
    local failures = {}
    run_to_end(walk, failures, ...)
    if #failures == 0 then
        return true
    end
    return false, table.concat(failures, '; ')
end

---Iterates over a directory's names, until there are too many failures.
local function entries_of(failures, directory)
    local entries, message = calls.listdir(directory)
    local position = 0
    failures[#failures + 1] = message
    return function()
        position = position + 1
        return entries and #failures < MOST_FAILURES and entries[position] or nil
    end
end

local function make_tree(path, mode)
    local made, failure = {}, nil
    for after in path:gmatch('[^/]+()') do
        local directory = path:sub(1, after - 1)
        local ok, err = calls.mkdir(directory, mode)
        local status, unseen = calls.stat(directory)
        if not (status and status:is_dir()) then
            local cause = err and err.errno == errno.EEXIST and explain(errno.EEXIST) or err
            failure = ('Error creating directory %s: %s')
                :format(system.anchor(directory), tostring(cause or unseen))
            break
        -- The next one could not be made in a directory that is read-only.
        elseif ok and status.mode % PAST_PERMISSIONS < modes.S_IRWXU then
            made[#made + 1] = {directory, status.mode % PAST_SPECIAL_BITS}
            calls.chmod(directory,
                arguments.bits('fio.mktree', 'mode', {made[#made][2], 'S_IRWXU'}))
        end
    end
    for position = #made, 1, -1 do
        local _, err = calls.chmod(made[position][1], made[position][2])
        failure = failure or err and tostring(err)
    end
    if failure then
        return false, failure
    end
    return true
end

---Makes a directory, and those above it that are missing.
---@param path string
---@param mode? integer
---@return boolean ok
---@return string? message
function trees.mktree(path, mode)
    if arguments.path('fio.mktree(path[, mode])', path) == '' then
        return false, 'Error creating directory : ' .. explain(errno.ENOENT)
    end
    return run_to_end(make_tree, path, mode)
end

local function remove_tree(failures, path, is_tree)
    local failures_before = #failures
    if is_tree then
        for name in entries_of(failures, path) do
            local status = calls.lstat(names.pathjoin(path, name))
            remove_tree(failures, names.pathjoin(path, name), status and status:is_dir())
        end
    end
    if #failures == failures_before then
        local _, err = (is_tree and calls.rmdir or calls.unlink)(path)
        if err and err.errno ~= errno.ENOENT then
            failures[#failures + 1] = ('failed to remove %s: %s'):format(path, tostring(err))
        end
    end
end

---Removes a directory with all that is in it. Follows no symbolic link.
---@param path string
---@return boolean? ok
---@return string? message
function trees.rmtree(path)
    -- Resolved once, since the path may lead through what is removed, or through a link that moves.
    local whole, err = system.call('realpath', arguments.path('fio.rmtree(path)', path))
    if not (whole and is_directory(whole)) then
        return nil, ("can't listdir %s: %s")
            :format(whole or path, tostring(err or ('fio: ' .. explain(errno.ENOTDIR))))
    end
    -- With a final slash, lstat would follow a link.
    local status = calls.lstat(path:match('^.*[^/]') or path)
    if status and status:is_link() then
        return false, ('failed to remove %s: fio: %s'):format(path, explain(errno.ENOTDIR))
    end
    return walk_to_end(remove_tree, whole, true)
end

---Puts the handles that it opens in `files`. Returns the failure, if there is one.
local function copy_contents(files, from, to, status)
    local err, data
    files.source, err = calls.open(from)
    if files.source then
        files.target, err =
            calls.open(to, {'O_WRONLY', 'O_CREAT', 'O_TRUNC'}, status.mode % PAST_PERMISSIONS)
    end
    while not err and data ~= '' do
        data, err = files.source:read(PIECE)
        err = err or data ~= '' and select(2, files.target:write(data)) or nil
    end
    local copy = not err and files.target:stat()
    if copy and copy:is_reg() then
        -- A set-id bit would lend out the rights of whoever has made the copy.
        local has_same_owner = copy.uid == status.uid and copy.gid == status.gid
        local mode = status.mode % (has_same_owner and PAST_SPECIAL_BITS or PAST_PERMISSIONS)
        if copy.mode % PAST_SPECIAL_BITS ~= mode then
            err = select(2, system.call('chmod', rawget(files.target, '_file'), mode))
        end
    end
    return err or select(2, files.target:close())
end

local function close_all(files)
    for _, file in pairs(files) do
        file:close()
    end
end

---Returns the failure, if there is one.
---@param status fiber.fio.Status Of `from`.
---@param takes_any_target boolean If so, `to` may be a pipe or a device.
local function copy_file(from, to, status, takes_any_target)
    local target = calls.stat(to)
    local is_special = target ~= nil and not target:is_reg()
    if status:is_dir() then
        return 'fio: ' .. explain(errno.EISDIR)
    elseif not status:is_reg() then
        return 'the source is not a regular file'
    elseif is_same(status, target) then
        return 'they are the same file'
    elseif is_special and not takes_any_target then
        return 'the target is not a regular file'
    end
    local files = {}
    -- A pipe or a terminal may never take the bytes, so that copy can be cancelled.
    if is_special then
        return lowlevel.finally(close_all, files, copy_contents, files, from, to, status)
    end
    return run_to_end(lowlevel.finally, close_all, files, copy_contents, files, from, to, status)
end

local function blame_copy(from, to, err)
    return err and ('failed to copy %s to %s: %s'):format(from, to, tostring(err))
end

---@param from string
---@param to string A file, or the directory for it.
---@return boolean ok
---@return string? message
function trees.copyfile(from, to)
    arguments.path('fio.copyfile(from, to)', from, 'from')
    if is_directory(arguments.path('fio.copyfile(from, to)', to, 'to')) then
        to = names.pathjoin(to, names.basename(from))
    end
    local status, err = calls.stat(from)
    local message = blame_copy(from, to, status and copy_file(from, to, status, true) or err)
    if message then
        return false, message
    end
    return true
end

---Returns a message, if it fails.
local function copy_link(from, to)
    local target, err = calls.readlink(from)
    if target then
        err = select(2, calls.symlink(target, to))
    end
    return err and err.errno == errno.EEXIST
        and "can't create symlink in place of existing file " .. to or blame_copy(from, to, err)
end

---@param status fiber.fio.Status Of `from`.
---@param root? fiber.fio.Status That of the copy, which may lie inside what is copied.
local function copy_tree(failures, from, to, status, root)
    -- It gets its own mode only once it is filled, as that may be read-only.
    local is_new, err = calls.mkdir(to, modes.S_IRWXU)
    if not is_new and not is_directory(to) then
        failures[#failures + 1] = blame_copy(from, to, err)
        return
    end
    root = root or calls.stat(to)
    for name in entries_of(failures, from) do
        local source, target = names.pathjoin(from, name), names.pathjoin(to, name)
        local entry, failure = calls.lstat(source)
        if entry and entry:is_link() then
            failures[#failures + 1] = copy_link(source, target)
        elseif not (entry and entry:is_dir()) then
            failures[#failures + 1] = blame_copy(source, target,
                entry and copy_file(source, target, entry, false) or failure)
        elseif not is_same(entry, root) then
            copy_tree(failures, source, target, entry, root)
        end
    end
    if is_new then
        failures[#failures + 1] =
            blame_copy(from, to, (select(2, calls.chmod(to, status.mode % PAST_SPECIAL_BITS))))
    end
end

local function copy_root(failures, from, to, status)
    local ok, message = trees.mktree(names.dirname(to))
    failures[1] = message
    return ok and copy_tree(failures, from, to, status)
end

---Copies the directories, regular files and symbolic links in `from` to `to`, which it makes.
---@param from string
---@param to string
---@return boolean ok
---@return string? message
function trees.copytree(from, to)
    arguments.path('fio.copytree(from, to)', to, 'to')
    local status, err = calls.stat(arguments.path('fio.copytree(from, to)', from, 'from'))
    if not status then
        return false, err and err.errno ~= errno.ENOENT and blame_copy(from, to, err)
            or ('Directory %s does not exist'):format(from)
    elseif not status:is_dir() then
        return false, explain(errno.ENOTDIR)
    end
    return walk_to_end(copy_root, from, to, status)
end

return trees
