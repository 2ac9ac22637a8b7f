-- channel:batch and batches, for local and shared channels.
local check = require('fiber.base.check')
local errors = require('fiber.base.errors')
local fiber = require('fiber')
local lowlevel = require('fiber.lowlevel')
local mapping = require('fiber.compose.mapping')
local vm = require('fiber.base.vm')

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

---@param call string
---@return integer n
---@return number seconds
local function read_arguments(call, self, n, seconds)
    if not check.is_channel(self) then
        errors.misuse("%s: self must be a channel, got %s (%s)", call, check.describe(self),
            "call a method with ':', not '.'")
    end
    return check.count(call, 'n', n, 1), check.timeout(call, 'seconds', seconds) or 0
end

---@param self fiber.Channel
---@return fiber.Packed?
local function take_batch(self, n, seconds)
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

local batch = {}

---@param self fiber.Channel
---@param n integer
---@param seconds? number
---@return fiber.Packed?
function batch.one(self, n, seconds)
    return take_batch(self, read_arguments('channel:batch', self, n, seconds))
end

---@param self fiber.Channel
---@param n integer
---@param seconds? number
---@return fun(): integer?, fiber.Packed?
function batch.all(self, n, seconds)
    n, seconds = read_arguments('channel:batches', self, n, seconds)
    local count = 0
    return mapping.counting(function()
        local list = take_batch(self, n, seconds)
        count = count + 1
        return list and count, list
    end)
end

return batch
