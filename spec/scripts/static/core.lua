-- For scripts/check-static: the modules, and thread pools, come from the archive.
assert(package.path == '' and package.cpath == '')
local fiber = require('fiber')

local OPTIONAL = {
    ['fiber.http'] = true, ['fiber.httpd'] = true, ['fiber.tls'] = true, ['fiber.websocket'] = true,
}
local public = {}
for name in pairs(package.preload) do
    public[#public + 1] = not OPTIONAL[name] and name:match('^fiber%.%w+$') or nil
end
assert(#public >= 8)
for _, name in ipairs(public) do
    -- That one adapts another library.
    assert(name == 'fiber.luasocket' or require(name))
end

local ch, sum = fiber.channel(4), 0
fiber.new(function() for i = 1, 1000 do ch:put(i) end end)
for _ = 1, 1000 do sum = sum + ch:get() end
assert(sum == 500500)

-- An error names the caller's line, and not one inside the archive.
local _, err = pcall(function() fiber.semaphore('many') end)
assert(err.trace[1].file:find('core%.lua$'), err.trace[1].file)

local threads = fiber.executor.threads({size = 2})
local _, product = threads:submit(function(a, b)
    return select(2, require('fiber').async(function() return a * b end):await())
end, 6, 7):await()
assert(product == 42, product)
threads:close()
