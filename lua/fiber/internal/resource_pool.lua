-- fiber.pool
--
-- A finalizer may use the pool between any two instructions. So the places and the idle resources
-- change in single steps, and a call that has ended leaves each counter as it found it.
local check = require('fiber.internal.check')
local errors = require('fiber.internal.errors')
local fiber = require('fiber.internal.basics')
local lowlevel = require('fiber.lowlevel')
local vm = require('fiber.internal.vm')

local OPTIONS = {size = true, open = true, close = true}

---@class fiber.PoolOptions
---@field size integer The most resources that are open at once.
---@field open fun(): any, any Returns a resource, or `nil, err`.
---@field close? fun(resource: any) By default the resource's own `close`, if it has one.

---@class fiber.PoolStats
---@field size integer
---@field open integer `idle` plus `in_use`.
---@field idle integer
---@field in_use integer
---@field waiting integer Callers that have no place yet.

---Resources, such as connections, each of which is lent to one caller at a time.
---@class fiber.Pool
---@field package _size integer
---@field package _open fun(): any, any
---@field package _close fun(resource: any)
---@field package _places fiber.Channel One message for each caller that has a place. It opens a
---resource only if none is idle, and keeps its place until that is idle or closed.
---@field package _idle any[]
---@field package _in_use integer
---@field package _waiting integer
---@field package _is_closed boolean
local Pool = {}

local metatable = {__index = Pool, __name = 'fiber.pool'}

local function close_by_method(resource)
    local has_index, close = pcall(function() return resource.close end)
    if has_index and close then
        close(resource)
    end
end

---The caller's own outcome matters more than a failure to close, so that is only reported.
local function close_resource(self, resource)
    local ok, err, traceback = lowlevel.try(fiber.shield, self._close, resource)
    if ok then
        return
    elseif lowlevel.is_interruption(err) then
        lowlevel.rethrow(err, traceback)
    end
    lowlevel.report(err, nil, traceback)
end

local function close_idle(self)
    for resource in vm.pop, self._idle do
        close_resource(self, resource)
    end
end

---A stream returns its failures, and after one the peer may yet answer.
local function is_broken_off(result, err)
    return not result and errors.is_error(err) and (err.type == 'TimedOut' or err.may_have_arrived)
end

---A cancellation leaves an exchange half done, even if the user has caught it.
local function judge(region, ...)
    return not (region:is_cancelled() or region:has_cancelled_part() or is_broken_off(...)), ...
end

local function use(region, fn, resource, ...)
    return judge(region, fn(resource, ...))
end

---`outcome` is the error, if `fn` raised; or else whether the resource is fit for use.
local function take_back(self, resource, has_returned, outcome, ...)
    self._in_use = self._in_use - 1
    if not has_returned then
        close_resource(self, resource)
        lowlevel.rethrow(outcome, ...)
    elseif not outcome then
        close_resource(self, resource)
    else
        vm.append(self._idle, resource)
        -- Afterwards, or a finalizer could close the pool between the test and the append.
        if self._is_closed then
            close_idle(self)
        end
    end
    return ...
end

local function results_or_raise(ok, ...)
    if not ok then
        lowlevel.rethrow(...)
    end
    return ...
end

local function run_watched(fn, resource, ...)
    local region = lowlevel.cancel_scope()
    return results_or_raise(region:run(use, region, fn, resource, ...))
end

local function check_open(self)
    if self._is_closed then
        errors.raise('Closed', 'pool:with: the pool is closed')
    end
end

local function lend(self, fn, ...)
    check_open(self)
    -- A caller that is cancelled by now would only spoil a resource.
    fiber.testcancel()
    local resource, err = vm.pop(self._idle), nil
    if resource == nil then
        resource, err = self._open()
    end
    if not resource then
        return nil, err or errors.new('IllegalParams', 'pool:with: open returned no resource')
    end
    self._in_use = self._in_use + 1
    return take_back(self, resource, lowlevel.try(run_watched, fn, resource, ...))
end

local function take_place(self)
    local places = self._places
    self._waiting = self._waiting + 1
    local ok, result, traceback = lowlevel.try(places.put, places, true)
    self._waiting = self._waiting - 1
    results_or_raise(ok, result, traceback)
end

local function free_place(self, ...)
    -- Closing may have emptied it, and a `get` that fails is a cancellation point.
    if not self._places:is_empty() then
        self._places:get(0)
    end
    return results_or_raise(...)
end

---Calls `fn(resource, ...)`. Callers get their turns in order of arrival. If `fn` raises or is
---cancelled, the resource is closed.
---@param fn function
---@param ... any
---@return any ... What `fn` returned; or `nil, err`, if `open` returned that.
function Pool:with(fn, ...)
    check.self('pool:with', self, metatable, 'pool')
    check.type('pool:with', 'fn', fn, 'function')
    check_open(self)
    take_place(self)
    return free_place(self, lowlevel.try(lend, self, fn, ...))
end

---@return fiber.PoolStats
function Pool:stats()
    check.self('pool:stats', self, metatable, 'pool')
    local idle, in_use = #self._idle, self._in_use
    return {
        size = self._size, open = idle + in_use, idle = idle, in_use = in_use,
        waiting = self._waiting,
    }
end

---Closes the idle resources now, and each of the rest when its user is done. Callers that wait, and
---later ones, get a `Closed` error.
---@return true
function Pool:close()
    check.self('pool:close', self, metatable, 'pool')
    self._is_closed = true
    self._places:close()
    close_idle(self)
    return true
end

metatable.__close = Pool.close

---Opens nothing until it is needed.
---@param options fiber.PoolOptions
---@return fiber.Pool
return function(options)
    local call = 'fiber.pool'
    check.type(call, 'options', options, 'table')
    check.options(call, options, OPTIONS)
    local size = check.count(call, 'size', options.size, 1, 2 ^ 31 - 1)
    local close = options.close == nil and close_by_method or options.close
    check.type(call, 'open', options.open, 'function')
    check.type(call, 'close', close, 'function')
    local places = fiber.channel(size)
    lowlevel.name_waits(places, 'pool:with')
    return setmetatable({
        _size = size, _open = options.open, _close = close, _places = places, _idle = {},
        _in_use = 0, _waiting = 0, _is_closed = false,
    }, metatable)
end
