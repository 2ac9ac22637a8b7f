---@meta
-- The part of the C module that is there for Tarantool's `socket` and `errno`.

---@class fiber.core
local core = {}

---@return table<string, table<string, integer>> groups Numbers by name.
function core.raw_constants() end

---@param number? integer
---@return integer before
function core.swap_errno(number) end

---@param number integer
---@return string
function core.explain_errno(number) end

---The calls of src/lua/io/raw_socket.c. Each fails with nil and an errno.
---@return table<string, fun(...: any): any, any>
function core.raw_socket_calls() end
