-- The script for host.c, which provides walk().
-- luacheck: read globals walk
local fiber = require('fiber')

local letters = fiber.channel()

fiber.create(function()
    walk('courier', 2)
    letters:put('come at once')
end)

fiber.create(function()
    print('  guard reads: ' .. letters:get())
    walk('guard', 1)
end)
