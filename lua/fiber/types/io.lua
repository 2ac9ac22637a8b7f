---@meta
-- The part of the C module that does I/O.

---@class fiber.core
local core = {}

---Numbers by name, in the groups family, type, protocol, flags, level, option and errno.
---@type table<string, table<string, integer>>
core.socket_constants = {}

---@return fiber.Address[]? addresses Nothing if it takes a lookup.
function core.parse_address(host, service, family, type, protocol, flags) end

---@return fiber.Address[]? addresses
---@return fiber.Error? err
function core.look_up(host, service, family, type, protocol, flags, timeout) end
