-- Runs the transfers of one client.
--
-- There is no fiber in the background. Of the fibers that wait for a transfer, one is the leader:
-- it waits for the driver's descriptor, advances all transfers and wakes the owners of those that
-- end. Whoever leaves while there is no leader wakes the oldest follower to take over.
local core = require('fiber.core')
local curl = require('fiber.curl')
local errors = require('fiber.internal.errors')
local failure = require('fiber.internal.http.failure')
local interruptible = require('fiber.internal.interruptible')

---@class fiber.http.Pool
---@field private _kept_connections integer
---@field private _connection_limit integer
---@field private _driver? fiber.curl.Driver Made by the first request.
---@field private _running table<integer, fiber.Cond> Signalled when that transfer ends.
---@field private _last_id integer
---@field private _leader? integer
---@field private _vacancy fiber.Cond
---@field private _calls fiber.Calls
---@field private _is_closed boolean
local Pool = {}

local metatable = {__index = Pool}

local CLOSED = 'the HTTP client is closed'

---@private
---@return fiber.Error?
function Pool:_lead(id)
    local driver, running = assert(self._driver), self._running
    self._leader = id
    while true do
        -- wait_fd neither switches nor notices a cancellation while there is always work.
        core.yield()
        local ready, err = core.wait_fd(driver, 'r')
        if not ready then
            return err
        end
        core.testcancel()
        local ok, message, code = driver:advance()
        for ended in driver.take_ended, driver do
            running[ended]:signal()
            running[ended] = nil
        end
        if not running[id] then
            return nil
        elseif not ok then
            return failure.new(code, message)
        end
    end
end

---@private
---@return fiber.Error?
function Pool:_await(id)
    while self._running[id] do
        -- The pool may have been closed since this fiber was woken.
        core.testcancel()
        if not self._leader then
            return self:_lead(id)
        end
        core.select({{wait = self._running[id]}, {wait = self._vacancy}})
    end
end

---@private
---@return fiber.Error?
function Pool:_open()
    if self._is_closed then
        return failure.new(failure.ABORTED, CLOSED)
    elseif not self._driver then
        local driver, message, errno =
            curl.new_driver(self._kept_connections, self._connection_limit)
        if not driver then
            local err = errors.new('SystemError', 'fiber.http: %s', message)
            err.errno = errno
            return err
        end
        self._driver = driver
    end
end

---@private
---@param transfer fiber.curl.Transfer
---@param id integer
---@return fiber.curl.Outcome?
---@return fiber.Error?
function Pool:_run(transfer, id)
    local err = self:_open()
    if err then
        return nil, err
    end
    local ok, message, code = self._driver:start(transfer, id)
    if not ok then
        return nil, failure.new(code, message)
    end
    self._running[id] = core.cond()
    local has_returned
    has_returned, err = interruptible.call(self._calls, function() return self:_await(id) end)
    if err or not has_returned then
        return nil, err or failure.new(failure.ABORTED, CLOSED)
    end
    return transfer:outcome()
end

---Runs a transfer to its end, and closes it on every way out.
---@param transfer fiber.curl.Transfer
---@return fiber.curl.Outcome?
---@return fiber.Error?
function Pool:perform(transfer)
    local id = self._last_id + 1
    self._last_id = id
    local ok, outcome, err = core.try(self._run, self, transfer, id)
    transfer:close()
    self._running[id] = nil
    if self._leader == id then
        self._leader = nil
    end
    if not self._leader then
        self._vacancy:signal()
    end
    if not ok then
        core.rethrow(outcome, err)
    end
    return outcome, err
end

function Pool:close()
    self._is_closed = true
    interruptible.interrupt(self._calls)
    if self._driver then
        self._driver:close()
    end
end

---@param kept_connections integer
---@param connection_limit integer 0 for none.
---@return fiber.http.Pool
return function(kept_connections, connection_limit)
    return setmetatable({
        _kept_connections = kept_connections,
        _connection_limit = connection_limit,
        _running = {},
        _last_id = 0,
        _vacancy = core.cond(),
        _calls = {},
        _is_closed = false,
    }, metatable)
end
