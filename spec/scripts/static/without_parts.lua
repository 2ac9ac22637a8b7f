-- For scripts/check-static: a host that links no optional module is told how to get it.
local ok, err = pcall(require, 'fiber.http')
assert(not ok and err:find('fiber-ev-http', 1, true), err)
