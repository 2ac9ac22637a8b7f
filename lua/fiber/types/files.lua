---@meta
-- The part of the C module that works on files.

---@class fiber.core
local core = {}

---@type table<string, lightuserdata>
core.line_access = {}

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

---@return fiber.Stream? stream
---@return fiber.Error? err
function core.follow_file(path, from_start) end

---@return boolean
function core.is_output_behind(stream) end
