-- channel:batch, for local and shared channels.
local check = require('fiber.base.check')
local errors = require('fiber.base.errors')
local fiber = require('fiber')
local lowlevel = require('fiber.lowlevel')
local vm = require('fiber.base.vm')

local IS_CHANNEL = {['fiber.channel'] = true, ['fiber.shared_channel'] = true}

-- By channel. An interruption must be raised, so what its call had taken is the next batch. If
-- that never comes, the messages are reported as a future's failure is.
local interrupted = setmetatable({}, {__mode = 'k'})

local function fill(channel, list, most, seconds)
    local deadline = seconds > 0 and fiber.now() + seconds
    while list.n < most do
        local has_come, message = channel:recv(0)
        if not has_come and deadline then
            has_come, message = channel:recv(math.max(deadline - fiber.now(), 0))
        end
        if not has_come then
            return
        end
        list.n, list[list.n + 1] = list.n + 1, message
    end
end

---@param self fiber.Channel
---@param n integer
---@param seconds? number
---@return fiber.Packed?
return function(self, n, seconds)
    local metatable = type(self) == 'userdata' and getmetatable(self)
    if not (metatable and IS_CHANNEL[metatable.__name]) then
        errors.misuse("channel:batch: self must be a channel, got %s (%s)", check.describe(self),
            "call a method with ':', not '.'")
    end
    n = check.count('channel:batch', 'n', n, 1)
    seconds = check.timeout('channel:batch', 'seconds', seconds) or 0
    local left = vm.take(interrupted, self)
    if left then
        return select(2, left:await()).results
    end
    local has_come, first = self:recv()
    if not has_come then
        return nil
    end
    local list = {first, n = 1}
    -- Whatever ends the wait, the caller gets the messages. A cancellation shows at the next point.
    local ok, err, traceback = lowlevel.try(fill, self, list, n, seconds)
    if not ok and lowlevel.is_interruption(err) then
        local loss = errors.new('FiberError',
            'channel:batch was interrupted, and the %d messages that it had taken are lost', list.n)
        interrupted[self] = lowlevel.future()
        lowlevel.reject(interrupted[self], rawset(loss, 'results', list))
        lowlevel.rethrow(err, traceback)
    end
    return list
end
