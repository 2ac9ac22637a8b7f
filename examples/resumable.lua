-- A resumable, driven by hand, suspends inside a callback of string.gsub, which is C code.
-- A coroutine cannot: it fails with "attempt to yield across a C-call boundary".
local resumable = require('fiber.resumable')

-- Hands each placeholder to its driver, and goes on with the answer.
local renderer = resumable.new(function(template)
    return (template:gsub('{(%w+)}', function(name)
        return resumable.suspend(name)
    end))
end)

local ANSWERS = {name = 'Ada', count = '3'}

local wanted = renderer:start('Hello {name}, you have {count} new messages.')
while renderer:status() == 'suspended' do
    print(('suspended in gsub: %s = %s'):format(wanted, ANSWERS[wanted]))
    wanted = renderer:resume(ANSWERS[wanted])
end
print(renderer:result())
