-- fiber.shared_channel. Its methods are in src/lua/thread/shared_channel.c.
local check = require('fiber.base.check')
local thread = require('fiber.executor.native')
require('fiber.executor.message')

local MOST_CAPACITY = 2147483647

---@param capacity integer?
---@return fiber.Channel
return function(capacity)
    local size = check.to_number(capacity == nil and 0 or capacity)
    if not size or size < 0 or size > MOST_CAPACITY then
        check.fail('fiber.shared_channel', 'capacity', 'a number from 0 to ' .. MOST_CAPACITY,
            capacity)
    end
    return thread.new_shared_channel(math.floor(size --[[@as number]]))
end
