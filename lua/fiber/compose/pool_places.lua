-- The places of a fiber.pool, and the line of callers that wait for one.
local errors = require('fiber.base.errors')
local fiber = require('fiber')
local lowlevel = require('fiber.lowlevel')

---@class fiber.PoolWaiter
---@field wake fiber.Channel
---@field half_time number When it will have used half of the time that it had.
---@field has_place? boolean
---@field older fiber.PoolWaiter
---@field newer fiber.PoolWaiter

---@class fiber.PoolPlaces
---@field waiting integer
---@field users table<fiber.CancelScope, integer> The region of each call that is using a resource,
---and how many of the waiters are inside it.
---@field package size integer
---@field package free integer
---@field package blocked integer The users that have a waiter inside.
---@field package line fiber.PoolWaiter The head of a ring, whose `newer` is the oldest.
local Places = {}
Places.__index = Places

---@param size integer
---@return fiber.PoolPlaces
function Places.new(size)
    local line = {}
    line.older, line.newer = line, line
    return setmetatable(
        {size = size, free = size, waiting = 0, blocked = 0, users = {}, line = line}, Places)
end

---@param self fiber.PoolPlaces
---@param waiter fiber.PoolWaiter
local function leave_line(self, waiter)
    waiter.older.newer, waiter.newer.older = waiter.newer, waiter.older
    self.waiting = self.waiting - 1
end

---A user cannot give its place back while a call inside it waits for another.
---@param self fiber.PoolPlaces
---@param change 1|-1
local function count_enclosing_users(self, change)
    local region = lowlevel.current_scope()
    while region do
        local count = self.users[region]
        if count then
            self.users[region] = count + change
            self.blocked = self.blocked + ((count == 0 or count + change == 0) and change or 0)
        end
        region = region:parent()
    end
end

---@param self fiber.PoolPlaces
---@param waiter fiber.PoolWaiter
local function wait(self, waiter)
    if self.blocked >= self.size then
        errors.raise('Deadlock', 'pool:with: all %d resources are lent to calls that are waiting '
            .. 'for another; pass the resource on instead', self.size)
    end
    waiter.wake:get()
end

---Raises, having taken none, if the caller is cancelled or could never get one.
---@return boolean has_place False if the line was closed.
function Places:take()
    if self.free > 0 then
        self.free = self.free - 1
        return true
    end
    lowlevel.check_can_wait()
    local line, half_time = self.line, fiber.now() + (fiber.time_left() or math.huge) / 2
    local waiter = {wake = fiber.channel(), half_time = half_time, older = line, newer = line}
    lowlevel.name_waits(waiter.wake, 'pool:with')
    waiter.older, line.older.newer, line.older = line.older, waiter, waiter
    self.waiting = self.waiting + 1
    count_enclosing_users(self, 1)
    local ok, err, traceback = lowlevel.try(wait, self, waiter)
    count_enclosing_users(self, -1)
    if not waiter.has_place then
        leave_line(self, waiter)
    elseif not ok then
        self:give_back()
    end
    if not ok then
        lowlevel.rethrow(err, traceback)
    end
    return waiter.has_place == true
end

---In a long line, each caller would get its turn just before its deadline, and ruin a resource
---for nothing. So once the oldest has used half of its time, the newest is served.
function Places:give_back()
    local line = self.line
    if line.newer == line then
        self.free = self.free + 1
        return
    end
    local waiter = line.newer.half_time <= fiber.now() and line.older or line.newer
    leave_line(self, waiter)
    waiter.has_place = true
    waiter.wake:close()
end

---Wakes all waiters.
function Places:close()
    local waiter = self.line.newer
    while waiter ~= self.line do
        waiter.wake:close()
        waiter = waiter.newer
    end
end

return Places
