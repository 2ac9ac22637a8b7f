-- What fio.stat returns.
local kinds = require('fiber.core').io.file_constants.kind

---@class fiber.fio.Status
---@field dev integer
---@field inode integer
---@field mode integer
---@field nlink integer
---@field uid integer
---@field gid integer
---@field rdev integer
---@field size integer
---@field blksize integer
---@field blocks integer
---@field atime number
---@field mtime number
---@field ctime number
local Status = {}

local metatable = {__index = Status}

local PERMISSIONS = tonumber('10000', 8)

---@return fun(self: fiber.fio.Status): boolean
local function test(name, kind)
    return function(self)
        if type(self) ~= 'table' or type(self.mode) ~= 'number' then
            error(('usage: stat:%s()'):format(name), 0)
        end
        return self.mode - self.mode % PERMISSIONS == kind
    end
end

Status.is_reg = test('is_reg', kinds.S_IFREG)
Status.is_dir = test('is_dir', kinds.S_IFDIR)
Status.is_chr = test('is_chr', kinds.S_IFCHR)
Status.is_blk = test('is_blk', kinds.S_IFBLK)
Status.is_fifo = test('is_fifo', kinds.S_IFIFO)
Status.is_link = test('is_link', kinds.S_IFLNK)
Status.is_sock = test('is_sock', kinds.S_IFSOCK)

---Gives the methods to a result of the C module. Passes a failure through.
---@return fiber.fio.Status? status
---@return fiber.Error? err
return function(fields, ...)
    return fields and setmetatable(fields, metatable), ...
end
