-- What fio.stat returns.
local kinds = require('fiber.core').io.constants.kind
local kind_of = require('fiber.io.system').kind_of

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
---@field [string] fun(self: fiber.fio.Status): boolean Such as `is_dir`.
local Status = {}

local metatable = require('fiber.base.modules').let_cross('fiber.fio.status', {__index = Status})

for name, kind in pairs({
    is_reg = 'S_IFREG', is_dir = 'S_IFDIR', is_chr = 'S_IFCHR', is_blk = 'S_IFBLK',
    is_fifo = 'S_IFIFO', is_link = 'S_IFLNK', is_sock = 'S_IFSOCK',
}) do
    Status[name] = function(self)
        if type(self) ~= 'table' or type(self.mode) ~= 'number' then
            error(('usage: stat:%s()'):format(name), 0)
        end
        return kind_of(self) == kinds[kind]
    end
end

---Gives the methods to a result of the C module. Passes a failure through.
---@return fiber.fio.Status? status
---@return fiber.Error? err
return function(fields, ...)
    return fields and setmetatable(fields, metatable), ...
end
