---@meta
-- The part of the C module that works on files.

---@class fiber.core.IO
local core = {}

---@type lightuserdata, lightuserdata
core.view_line, core.take_line = nil, nil

---@param stream fiber.Stream
---@param timeout? number
---@return string?
function core.read_line(stream, timeout) end

---Numbers by name, in the groups flag, mode, seek and kind.
---@type table<string, table<string, integer>>
core.file_constants = {}

---Runs one of src/io/file_operations.c.
---@param operation string
---@param file? userdata
---@param text? string
---@param other_text? string
---@param number? number
---@param other_number? number
---@return any result
---@return fiber.Error err If there is no result.
function core.file_call(operation, file, text, other_text, number, other_number) end

---@return true? ok
---@return fiber.Error? err
function core.close_file(file) end

---@return integer fd
---@return boolean is_pipe
function core.describe_file(file) end

---@return string? path
---@return fiber.Error? err
function core.get_directory() end

---@return integer previous
function core.swap_umask(mask) end

---@param new_offset? integer
---@return integer? inode
---@return integer offset
---@return string head
---@return string tail
function core.place_in_file(stream, sample_size, new_offset) end

---@return integer? size
---@return fiber.Error? err
function core.size_of_file(path) end

---@return fiber.Stream?
function core.open_inotify() end

---@return integer watch
function core.inotify_watch(fd, path, mask_or_watch) end

---@param supplier {[1]: fiber.Cond, [2]: fun(): any}
---@return fiber.Stream? stream
---@return fiber.Error? err
function core.open_supplied(supplier) end

---@param bytes? string
---@param is_alerted? boolean
---@return boolean? wants_more
---@return integer? taken
function core.supply(stream, bytes, is_alerted) end
