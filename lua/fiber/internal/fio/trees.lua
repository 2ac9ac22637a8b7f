-- The calls of fiber.fio that take many steps, between which they can be cancelled. As in
-- Tarantool, most of their failures are strings.
local arguments = require('fiber.internal.fio.arguments')
local calls = require('fiber.internal.fio.calls')
local core = require('fiber.core')
local lowlevel = require('fiber.lowlevel')
local names = require('fiber.internal.fio.names')

local trees = {}

local errno = arguments.constants.errno
local PIECE = 1024 * 1024

local function error_of(number)
    return (select(2, core.file_error(number)))
end

local function explain(number)
    return (error_of(number).message:gsub('^fio: ', ''))
end

local function is_directory(path)
    local status = calls.stat(path)
    return status ~= nil and status:is_dir()
end

local function is_same(status, other)
    return other ~= nil and status.dev == other.dev and status.inode == other.inode
end

-- The empty path names nothing, while its abspath is the working directory.
local function resolve(path)
    if path == '' then
        return nil, error_of(errno.ENOENT)
    end
    return names.abspath(path)
end

---Makes a directory, and those above it that are missing.
---@param path string
---@param mode? integer
---@return boolean ok
---@return string? message
function trees.mktree(path, mode)
    local whole, failure = names.abspath(arguments.path('fio.mktree(path[, mode])', path))
    if not whole then
        return false, ('Error creating directory %s: %s'):format(path, tostring(failure))
    end
    for after in whole:gmatch('[^/]+()') do
        local directory = whole:sub(1, after - 1)
        local ok, err = calls.mkdir(directory, mode)
        if not ok and not is_directory(directory) then
            local cause = err and err.errno == errno.EEXIST and explain(errno.EEXIST) or err
            return false, ('Error creating directory %s: %s'):format(directory, tostring(cause))
        end
    end
    return true
end

local function remove_tree(directory)
    local entries, message = calls.listdir(directory)
    if not entries then
        return nil, message
    end
    for _, name in ipairs(entries) do
        local path = names.pathjoin(directory, name)
        local status = calls.lstat(path)
        if status then
            local ok, err = (status:is_dir() and remove_tree or calls.unlink)(path)
            if not ok then
                return nil, err
            end
        end
    end
    local ok, err = calls.rmdir(directory)
    if not ok then
        return false, ('failed to remove %s: %s'):format(directory, tostring(err))
    end
    return true
end

---Removes a directory with all that is in it. Follows no symbolic link.
---@param path string
---@return boolean? ok
---@return string|fiber.Error? err
function trees.rmtree(path)
    local whole, err = resolve(arguments.path('fio.rmtree(path)', path))
    if not whole then
        return nil, ("can't listdir %s: %s"):format(path, tostring(err))
    end
    local status = calls.lstat(whole)
    if status and status:is_link() and is_directory(whole) then
        return false, ('failed to remove %s: %s'):format(whole, tostring(error_of(errno.ENOTDIR)))
    end
    return remove_tree(whole)
end

---Puts the handles that it opens in `files`. Returns the failure, if there is one.
local function copy_contents(files, from, to)
    local status, err = calls.stat(from)
    if not status then
        return err
    elseif status:is_dir() then
        return error_of(errno.EISDIR)
    elseif is_same(status, (calls.stat(to))) then
        return 'they are the same file'
    end
    files.source, err = calls.open(from)
    if files.source then
        files.target, err = calls.open(to, {'O_WRONLY', 'O_CREAT', 'O_TRUNC'},
            status.mode % tonumber('1000', 8))
    end
    -- A device may have no end.
    ---@type any
    local data = status:is_reg() and 'more' or ''
    while not err and data ~= '' do
        data, err = files.source:read(PIECE)
        err = err or data ~= '' and select(2, files.target:write(data)) or nil
    end
    return err or select(2, files.target:close())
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
    local files = {}
    local ok, err, traceback = lowlevel.try(copy_contents, files, from, to)
    for _, file in pairs(files) do
        file:close()
    end
    if not ok then
        lowlevel.rethrow(err, traceback)
    elseif err then
        return false, ('failed to copy %s to %s: %s'):format(from, to, tostring(err))
    end
    return true
end

local function copy_link(from, to)
    local target, err = calls.readlink(from)
    if not target then
        return false, err
    elseif not calls.symlink(target, to) then
        return false, "can't create symlink in place of existing file " .. to
    end
    return true
end

---@param copy? fiber.fio.Status The root of the copy, which may lie inside what is copied.
local function copy_tree(from, to, copy)
    local entries, err = calls.listdir(from)
    if not entries then
        return false, err
    end
    local ok
    ok, err = trees.mktree(to)
    copy = copy or calls.stat(to)
    for position = 1, ok and #entries or 0 do
        local source = names.pathjoin(from, entries[position])
        local status = calls.lstat(source)
        local copier = status and not is_same(status, copy) and (status:is_dir() and copy_tree
            or status:is_reg() and trees.copyfile or status:is_link() and copy_link)
        if copier then
            ok, err = copier(source, names.pathjoin(to, entries[position]), copy)
        end
        if not ok then
            break
        end
    end
    if not ok then
        return false, err
    end
    return true
end

---Copies the directories, regular files and symbolic links in `from` to `to`, which it makes.
---@param from string
---@param to string
---@return boolean ok
---@return string|fiber.Error? err
function trees.copytree(from, to)
    arguments.path('fio.copytree(from, to)', to, 'to')
    local status = calls.stat(arguments.path('fio.copytree(from, to)', from, 'from'))
    if not status then
        return false, ('Directory %s does not exist'):format(from)
    elseif not status:is_dir() then
        return false, explain(errno.ENOTDIR)
    end
    return copy_tree(from, to)
end

return trees
