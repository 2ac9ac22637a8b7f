-- Makes Tarantool's module names work, so that `lua -l fiber.tarantool app.lua` runs its scripts.
local fiber = require('fiber')

local MODULES = {
    clock = 'fiber.internal.tarantool.clock',
    compat = 'fiber.internal.tarantool.compat',
    fio = 'fiber.fio',
    log = 'fiber.internal.tarantool.log',
    socket = 'fiber.socket',
}

for name, module in pairs(MODULES) do
    package.preload[name] = function()
        return (require(module))
    end
end

return fiber
