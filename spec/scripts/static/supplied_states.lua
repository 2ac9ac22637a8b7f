-- For scripts/check-static: states that the host supplies get the modules from the archive too.
local threads = require('fiber').executor.threads({size = 1})
local _, role = threads:submit(function()
    require('fiber.socket')
    return rawget(_G, 'ROLE')
end):await()
assert(role == 'worker', tostring(role))
threads:close()
