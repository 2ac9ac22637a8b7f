-- fiber.pool
--
-- A caller first gets one of `size` places, and then an idle resource or a new one. It keeps the
-- place until that resource is idle or closed.
local check = require('fiber.base.check')
local errors = require('fiber.base.errors')
local fiber = require('fiber')
local lowlevel = require('fiber.lowlevel')
local Places = require('fiber.compose.pool_places')
local vm = require('fiber.base.vm')

local OPTIONS =
    {size = true, open = true, close = true, check = true, max_idle = true, max_age = true}

-- How long an `open` may go on after its caller has left.
local SECONDS_TO_FINISH_OPENING = 10

---@class fiber.PoolOptions
---@field size integer The most resources that are open at once.
---@field open fun(): any, any Returns a resource, or `nil, err`.
---@field close? fun(resource: any) By default the resource's own `close`, if it has one.
---@field check? fun(resource: any): any Whether an idle resource is fit to be lent.
---@field max_idle? number Seconds after which an idle resource is closed.
---@field max_age? number Seconds after which a resource is not lent again.

---@class fiber.PoolStats
---@field size integer
---@field open integer `idle` plus `in_use`.
---@field idle integer
---@field in_use integer
---@field waiting integer Callers that have no place yet.

---@class fiber.PoolEntry
---@field resource any
---@field has_input? fun(resource: any): any For a socket.
---@field retires_at number
---@field expires_at? number While it is idle.
---@field is_fit? boolean These two tell how its last use ended.
---@field is_broken? boolean

---Resources, such as connections, each of which is lent to one caller at a time.
---@class fiber.Pool
---@field package _options fiber.PoolOptions
---@field package _places fiber.PoolPlaces
---@field package _idle fiber.PoolEntry[] The one that was used last is last.
---@field package _in_use integer
---@field package _sweeper? fiber.Fiber
---@field package _is_closed boolean
local Pool = {}

local metatable = {__index = Pool, __name = 'fiber.pool'}

local function method_of(resource, name)
    local has_index, method = pcall(function() return resource[name] end)
    return has_index and method or nil
end

local function close_by_method(resource)
    local close = method_of(resource, 'close')
    return close and close(resource)
end

local function has_stream_input(stream)
    return stream:readable(0)
end

local function has_luasocket_input(socket)
    return socket:getfd() < 0 or socket:dirty() or fiber.wait_fd(socket, 'r', 0)
end

---An idle connection with input has been closed by its peer, or holds a reply to nobody.
---@param self fiber.Pool
---@return fiber.PoolEntry
local function new_entry(self, resource)
    local has_input
    if method_of(resource, 'readable')
        and type(select(2, pcall(resource.peer, resource))) == 'table' then
        has_input = has_stream_input
    elseif method_of(resource, 'dirty') and method_of(resource, 'getfd') then
        has_input = has_luasocket_input
    end
    local retires_at = fiber.now() + self._options.max_age
    return {resource = resource, has_input = has_input, retires_at = retires_at}
end

---The caller's own outcome matters more than a failure to close, so that is only reported.
---@param self fiber.Pool
---@param entry fiber.PoolEntry
local function close_entry(self, entry)
    local ok, err, traceback = lowlevel.try(fiber.shield, self._options.close, entry.resource)
    if not ok and lowlevel.is_interruption(err) then
        lowlevel.rethrow(err, traceback)
    elseif not ok and lowlevel.is_cancellation(err) then
        -- Under a shield, so the caller is abandoned, and none of the user's code runs in it.
        pcall(fiber.new, fiber.shield, self._options.close, entry.resource)
    elseif not ok then
        lowlevel.report(err, nil, traceback, true)
    end
end

---@param self fiber.Pool
local function close_idle(self)
    local idle = self._idle
    self._idle = {}
    for entry in vm.pop, idle do
        close_entry(self, entry)
    end
end

---Closes idle resources as they expire, for as long as there are any.
---@param self fiber.Pool
local function sweep(self)
    while self._idle[1] do
        local first = 1
        for position, entry in ipairs(self._idle) do
            first = entry.expires_at < self._idle[first].expires_at and position or first
        end
        local delay = self._idle[first].expires_at - fiber.now()
        if delay > 0 then
            fiber.sleep(delay)
        else
            close_entry(self, table.remove(self._idle, first))
        end
    end
end

---@param self fiber.Pool
---@param entry fiber.PoolEntry
local function make_idle(self, entry)
    entry.expires_at = math.min(entry.retires_at, fiber.now() + self._options.max_idle)
    vm.append(self._idle, entry)
    -- Afterwards, or a finalizer could close the pool between the test and the append.
    if self._is_closed then
        close_idle(self)
    elseif entry.expires_at < math.huge and not (self._sweeper and self._sweeper:status() ~= 'dead')
    then
        self._sweeper = fiber.new(sweep, self)
        self._sweeper:set_daemon(true)
    end
end

---A cancellation leaves an exchange half done, even if the user has caught it.
---@param entry fiber.PoolEntry
---@param region fiber.CancelScope
---@param ... any What lowlevel.try gave.
local function judge(entry, region, ...)
    entry.is_broken = lowlevel.has_mark('broken')
    entry.is_fit = not (lowlevel.has_failed(...) or entry.is_broken
        or lowlevel.has_mark('cut_short') or region:is_cancelled() or region:has_cancelled_part())
    return ...
end

local function call_and_judge(entry, region, fn, ...)
    return judge(entry, region, lowlevel.try(fn, entry.resource, ...))
end

---Calls `fn` with the resource, and closes that unless it is left `is_fit`.
---@param self fiber.Pool
---@param entry fiber.PoolEntry
---@return any ... As lowlevel.try.
local function use(self, entry, fn, ...)
    local region = lowlevel.cancel_scope()
    local function end_use()
        self._places.users[region], self._in_use = nil, self._in_use - 1
        if not entry.is_fit then
            close_entry(self, entry)
        end
        -- A driver's object hides its socket, and whatever broke one has probably broken all.
        if entry.is_broken then
            close_idle(self)
        end
    end
    self._places.users[region], self._in_use, entry.is_fit = 0, self._in_use + 1, false
    return select(2,
        lowlevel.finally(end_use, nil, region.run, region, call_and_judge, entry, region, fn, ...))
end

local function ask_check(resource, self)
    return self._options.check(resource) or error('unfit', 0)
end

---@param self fiber.Pool
---@return fiber.PoolEntry?
local function take_idle(self)
    while self._idle[1] do
        local entry = vm.pop(self._idle)
        if entry.expires_at <= fiber.now()
            or entry.has_input and select(2, pcall(entry.has_input, entry.resource)) then
            close_entry(self, entry)
        elseif not self._options.check then
            return entry
        else
            local ok, err, traceback = use(self, entry, ask_check, self)
            if entry.is_fit then
                return entry
            elseif not ok and lowlevel.is_interruption(err) then
                lowlevel.rethrow(err, traceback)
            end
        end
        fiber.testcancel()
    end
end

---Finishes an `open` whose caller has left, and has the place until then.
---@param self fiber.Pool
---@param opening fiber.Future
local function adopt(self, opening)
    pcall(opening.await, opening, SECONDS_TO_FINISH_OPENING)
    opening:cancel()
    local ok, resource, detail = fiber.shield(opening.await, opening)
    if ok and resource then
        make_idle(self, new_entry(self, resource))
    end
    self._places:give_back()
    local has_failed, err = lowlevel.has_failed(ok, resource, detail)
    if has_failed and not lowlevel.is_cancellation(err) then
        lowlevel.report(err, nil, opening:traceback(), true)
    end
end

local function open_as_daemon(self)
    fiber.self():set_daemon(true)
    return self._options.open()
end

---If each `open` ended at its caller's deadline, a pool whose callers are late would never get a
---resource again. So under a deadline it has a fiber of its own.
---@param self fiber.Pool
---@param caller {has_place: boolean}
---@return any resource
---@return any err
local function open(self, caller)
    if not (fiber.time_left() and lowlevel.can_wait()) then
        return self._options.open()
    end
    local opening = fiber.async(open_as_daemon, self)
    local has_ended, ok, resource, err = lowlevel.try(opening.await, opening)
    if not has_ended then
        fiber.new(adopt, self, opening):set_daemon(true)
        caller.has_place = false
        lowlevel.rethrow(ok, resource)
    elseif not ok then
        lowlevel.rethrow(resource, opening:traceback())
    end
    return resource, err
end

local function check_open(self)
    if self._is_closed then
        errors.raise('Closed', 'pool:with: the pool is closed')
    end
end

local function take_back(self, entry, ok, ...)
    if entry.is_fit then
        make_idle(self, entry)
    end
    if not ok then
        lowlevel.rethrow(...)
    end
    return ...
end

local function lend(self, caller, fn, ...)
    check_open(self)
    -- A caller that is cancelled by now would only spoil a resource.
    fiber.testcancel()
    local entry = take_idle(self)
    if not entry then
        local resource, err = open(self, caller)
        if not resource then
            return nil, err or errors.new('IllegalParams', 'pool:with: open returned no resource')
        end
        entry = new_entry(self, resource)
    end
    return take_back(self, entry, use(self, entry, fn, ...))
end

local function leave(caller)
    if caller.has_place then
        caller.places:give_back()
    end
end

---Calls `fn(resource, ...)`. If that fails or is cut short, the resource is closed.
---@param fn function
---@param ... any
---@return any ... What `fn` returned; or `nil, err`, if `open` returned that.
function Pool:with(fn, ...)
    check.self('pool:with', self, metatable, 'pool')
    check.type('pool:with', 'fn', fn, 'function')
    check_open(self)
    local caller = {places = self._places, has_place = false}
    caller.has_place = self._places:take()
    return lowlevel.finally(leave, caller, lend, self, caller, fn, ...)
end

---@return fiber.PoolStats
function Pool:stats()
    check.self('pool:stats', self, metatable, 'pool')
    local idle, in_use = #self._idle, self._in_use
    return {
        size = self._options.size, open = idle + in_use, idle = idle, in_use = in_use,
        waiting = self._places.waiting,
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
    if self._sweeper and self._sweeper:status() ~= 'dead' then
        self._sweeper:wakeup()
    end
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
    check.type(call, 'open', options.open, 'function')
    check.optional(call, 'close', options.close, 'function')
    check.optional(call, 'check', options.check, 'function')
    return setmetatable({
        _options = {
            size = size, open = options.open, close = options.close or close_by_method,
            check = options.check,
            max_idle = check.timeout(call, 'max_idle', options.max_idle) or math.huge,
            max_age = check.timeout(call, 'max_age', options.max_age) or math.huge,
        },
        _places = Places.new(size), _idle = {}, _in_use = 0, _is_closed = false,
    }, metatable)
end
