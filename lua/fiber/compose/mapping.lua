-- One function over many items: the engine of a scope's stages, and of `map` and `imap`.
--
-- One fiber drives it. That takes items, starts workers and gives the results out; the workers only
-- call the function, on item after item for as long as any are queued. So a quick item costs no
-- switch. To keep them supplied, the driver takes about LEAD_TIME of work in advance. Slow items
-- are thus not taken before a worker is free.
local check = require('fiber.base.check')
local errors = require('fiber.base.errors')
local fiber = require('fiber')
local lowlevel = require('fiber.lowlevel')
local vm = require('fiber.base.vm')

-- On a busy machine a thread waits milliseconds for a core. If that passed for slow work, the lead
-- would shrink until each item paid for such a wait.
local LEAD_TIME, LONGEST_LEAD = 0.025, 256
-- So many items go singly before the pace is trusted.
local TRIAL_ITEMS = 16

-- Later than any position, and an integer where the VM has those.
local NEVER = math.floor(2 ^ 53)

-- Stands for a result of nil.
local NIL = {}

---Where the workers run.
---@class fiber.Crew
---@field start fun(self: fiber.Crew, mapping: fiber.Mapping, quota: number) A worker for that many
---items at most. May wait. `mapping:end_worker` is called at its end.
---@field bell? fiber.Channel For one that needs a shared channel.
---@field send? fun(self: fiber.Crew, position: integer, item: any) In place of the mapping's queue.
---@field collect? fun(self: fiber.Crew, mapping: fiber.Mapping) Calls `finish` for new results.
---@field most_running? integer How many workers may be started at once, if not as many as asked.
---@field before_wait? fun(self: fiber.Crew)
---@field stop? fun(self: fiber.Crew, is_complete: boolean) Ends the workers, and waits for them.

---Items are numbered from 1. Those up to `given` have gone out, and the rest up to `taken` are in
---the rings `items` and `results`, or with a worker.
---@class fiber.Mapping
---@field crew fiber.Crew
---@field region? fiber.CancelScope Where its fibers hang.
---@field failure? fiber.Failure
---@field on_failure? fun()
---@field is_asked boolean Whether items may be taken now.
---@field [any] any
local Mapping = {}
Mapping.__index = Mapping

function Mapping:ring()
    if not self.is_rung then
        self.is_rung = true
        -- A thread may have rung already, and a put that fails raises in a cancelled fiber.
        pcall(self.bell.put, self.bell, true, 0)
    end
end

---Of several failures the first counts; or, if they are raised in their turn, the earliest item's.
---@param position integer
---@param err any
---@param traceback string?
function Mapping:fail(position, err, traceback)
    if position < self.failed_at and not (self.failure and self.on_failure) then
        self.failure = {error = err, traceback = traceback, fiber = fiber.self()}
        self.failed_at = position
        self:ring()
        if self.on_failure then
            self.on_failure()
        end
    end
end

---@param position integer
---@param result any
function Mapping:finish(position, result)
    local finished = self.finished + 1
    self.finished = finished
    if result == nil then
        result = NIL
    end
    self.results[(self.is_ordered and position or finished) % self.window] = result
end

---The body of a worker in this Lua state.
---@param worker {position: integer?} Notes the item in hand.
---@param quota number
---@param fn function
---@param between_items fun()
function Mapping:work(worker, quota, fn, between_items)
    local items, results, window, is_ordered = self.items, self.results, self.window,
        self.is_ordered
    self.is_starting = false
    for _ = 1, quota do
        between_items()
        local position = self.started + 1
        if position > self.taken or position > self.failed_at then
            return
        end
        local slot = position % window
        local item = items[slot]
        self.started, worker.position, items[slot] = position, position, false
        -- If this item waits, the driver starts a worker for the next.
        if not self.is_rung and position < self.taken then
            self:ring()
        end
        local result, detail = fn(item)
        if not result then
            if lowlevel.has_failed(true, result, detail) then
                return self:fail(position, detail)
            end
            result = result == nil and NIL or result
        end
        local finished = self.finished + 1
        self.finished, worker.position = finished, nil
        results[is_ordered and slot or finished % window] = result
        if not self.is_rung then
            self:ring()
        end
    end
end

---@param position integer? That of the item in hand, if it has failed with one.
---@param ok boolean
---@param err any
---@param traceback string?
function Mapping:end_worker(position, ok, err, traceback)
    self.running, self.is_starting = self.running - 1, false
    if not ok and not (self.is_stopped and lowlevel.is_cancellation(err)) then
        self:fail(position or self.given + 1, err, traceback)
    end
    self:ring()
end

---@param self fiber.Mapping
local function add(self, item)
    local position = self.taken + 1
    if self.crew.send then
        self.crew:send(position, item)
    else
        self.items[position % self.window] = item
    end
    self.taken = position
end

---How many items may be taken now. While a slow item holds up the results, the others go on until
---the window is full; while the reader does, they do not.
---@param self fiber.Mapping
---@return integer
local function count_room(self)
    if not self.has_more or self.failure or not self.is_asked then
        return 0
    end
    local is_held_up = self.results[(self.given + 1) % self.window] == nil
    local ahead = self.taken - (is_held_up and self.finished or self.given)
    return math.min(self.most_running + self.lead - ahead, self.window - (self.taken - self.given))
end

---@param self fiber.Mapping
local function call_iterator(self)
    local iterator = self.iterator
    while count_room(self) > 0 do
        lowlevel.next_task()
        local item, detail = iterator()
        if lowlevel.has_failed(true, item, detail) then
            return self:fail(self.taken + 1, detail)
        end
        self.has_more = item ~= nil
        if self.has_more then
            add(self, item)
        end
        self:ring()
    end
end

---An iterator may wait, so it is called on a fiber of its own.
---@param self fiber.Mapping
local function pull(self)
    local ok, err, traceback = lowlevel.try(call_iterator, self)
    self.is_pulling = false
    if not ok and not (lowlevel.is_cancellation(err) and lowlevel.is_cancelled()) then
        self:fail(self.taken + 1, err, traceback)
    end
end

---Another stage's channel holds no more than this one can take at once. A queue of slow items
---would have to be worked off after `stop`, and would outlast the grace.
function Mapping:fit_input()
    if self.is_after_stage then
        lowlevel.resize_if_idle(self.channel, math.min(self.most_running + self.lead, LONGEST_LEAD))
    end
end

---@param self fiber.Mapping
local function take_from_channel(self, room)
    local channel, window, items = self.channel, self.window, not self.crew.send and self.items
    local recv = channel.recv
    for position = self.taken + 1, self.taken + room do
        local has_item, item = recv(channel, 0)
        if not has_item then
            self.has_more = item == 'timeout'
            return self:fit_input()
        elseif items then
            items[position % window], self.taken = item, position
        else
            add(self, item)
        end
    end
end

---@param self fiber.Mapping
local function take_from_list(self, room)
    for position = self.taken + 1, math.min(self.taken + room, self.length) do
        add(self, self.list[position])
    end
    self.has_more = self.taken < self.length
end

---An item that cannot be sent fails in its turn.
---@param self fiber.Mapping
---@param take function
local function take_with(self, take, ...)
    if not self.crew.send then
        return take(self, ...)
    end
    local ok, err, traceback = lowlevel.try(take, self, ...)
    if not ok and (lowlevel.is_cancellation(err) or lowlevel.is_interruption(err)) then
        lowlevel.rethrow(err, traceback)
    elseif not ok then
        self:fail(self.taken + 1, err, traceback)
    end
end

---Slow items that end together would seem quick, so a short time counts only with a full round.
---@param self fiber.Mapping
local function set_pace(self)
    local done = self.finished - self.paced_count
    local now = done > 0 and fiber.now()
    if now and (done >= self.most_running or now - self.paced_at > LEAD_TIME) then
        local fitting = done * LEAD_TIME / math.max(now - self.paced_at, 1e-9)
        self.lead = math.floor(math.max(0,
            math.min(fitting, 2 * self.lead + 1, self.finished - TRIAL_ITEMS, LONGEST_LEAD)))
        self.paced_at, self.paced_count = now, self.finished
    end
end

---@param self fiber.Mapping
local function needs_worker(self)
    local unfinished = math.min(self.taken, self.failed_at - 1) - self.finished
    if self.running >= math.min(self.most_running, unfinished) then
        return false
    end
    -- In this Lua state one worker does for quick items, until it is found waiting in one.
    return self.crew.send or self.started < self.taken and not (self.is_starting and self.lead > 0)
end

---A start may wait for room, and workers that end meanwhile leave results that are not counted yet.
---So those are not replaced until the next round.
---@param self fiber.Mapping
local function start_workers(self)
    for _ = self.running + 1, self.most_running do
        if not needs_worker(self) then
            return
        end
        self.running, self.is_starting = self.running + 1, true
        self.crew:start(self, self.lead + 1)
    end
end

---Does all that needs no wait.
---@param self fiber.Mapping
local function catch_up(self)
    if self.is_rung or self.crew.bell then
        self.bell:get(0)
        self.is_rung = false
    end
    if self.crew.collect then
        self.crew:collect(self)
    end
    set_pace(self)
    local room = count_room(self)
    if room > 0 and not self.iterator then
        take_with(self, self.channel and take_from_channel or take_from_list, room)
    elseif room > 0 and not self.is_pulling then
        self.region:spawn(pull, self)
        self.is_pulling = true
    end
    start_workers(self)
    self.refill_at = self.given + math.max(1, math.floor(self.lead / 2))
end

---@param self fiber.Mapping
local function wait(self)
    if self.crew.before_wait then
        self.crew:before_wait()
    end
    if not self.channel or count_room(self) <= 0 then
        self.bell:get()
    else
        local index, has_item, item = fiber.select(self.cases)
        self.has_more = index == 1 or has_item
        if index == 2 and has_item then
            take_with(self, add, item)
        end
    end
    self.is_rung = false
end

---Returns once `slot` has its result, or all have gone out.
---@param slot integer
function Mapping:advance(slot)
    while true do
        fiber.testcancel()
        catch_up(self)
        if self.failure and (self.failed_at <= self.given + 1 or self.on_failure) then
            lowlevel.rethrow(self.failure.error, self.failure.traceback)
        elseif self.results[slot] ~= nil or self.given == self.taken and not self.has_more then
            return
        end
        wait(self)
    end
end

---Waits for the next result, and raises a failure in its turn.
---@return integer? position Nil at the end.
---@return any result
function Mapping:next()
    local results, position = self.results, self.given + 1
    local slot = position % self.window
    local result = results[slot]
    if result == nil or position > self.refill_at then
        self:advance(slot)
        result = results[slot]
        if result == nil then
            return nil
        end
    end
    results[slot], self.given = nil, position
    if result == NIL then
        return position, nil
    end
    return position, result
end

---Cancels the work that is left, and waits for its clean-up. Call it directly under `region`.
function Mapping:stop()
    local is_complete = self.given == self.taken and not self.has_more
    self.is_stopped, self.is_asked = true, false
    if not is_complete then
        self.region:cancel()
    end
    if self.crew.stop then
        fiber.shield(self.crew.stop, self.crew, is_complete)
    end
    self.region:join()
end

---@param self fiber.Mapping
---@param fn function
local function drive(self, fn, ...)
    local ok, err, traceback = lowlevel.try(fn, ...)
    self:stop()
    if not ok and not (self.failure and lowlevel.is_cancellation(err)) then
        lowlevel.rethrow(err, traceback)
    end
end

---Calls `fn(...)`, which drives it, and leaves nothing running. A failure ends `fn` at once, and is
---raised.
---@param fn function
function Mapping:run(fn, ...)
    local region = lowlevel.cancel_scope()
    self.region, self.on_failure = region, function() region:cancel() end
    local has_returned, err = region:run(drive, self, fn, ...)
    if self.failure then
        lowlevel.rethrow(self.failure.error, self.failure.traceback)
    elseif not has_returned then
        lowlevel.rethrow(err)
    end
end

local mapping = {}

---@type table<function, true>
local is_counting = setmetatable({}, {__mode = 'k'})

---Marks an iterator that gives a position and then its value, so that it can be a stage's input.
---@generic F: function
---@param iterator F
---@return F
function mapping.counting(iterator)
    is_counting[iterator] = true
    return iterator
end

-- These go with a state, which only a `for` loop passes on.
local NEEDS_STATE = {
    [next] = true, [ipairs({})] = true, [fiber.channel():each()] = true,
    [fiber.channel(1):each()] = true,
}

---@param call string
---@param iterator function
---@return function
function mapping.of_values(call, iterator)
    if NEEDS_STATE[iterator] then
        errors.misuse('%s: pairs, ipairs and each() are for loops; give the list or the channel '
            .. 'itself to a map or an each', call)
    end
    return is_counting[iterator] and function()
        local position, result
        repeat
            position, result = iterator()
        until result ~= nil or not position
        return result
    end or iterator
end

---@param fn function
---@param args? fiber.Packed
---@return function
function mapping.bind(fn, args)
    return args and function(item) return fn(item, vm.unpack(args, 1, args.n)) end or fn
end

---@param call string
---@param input any A channel, an iterator or a list.
---@param crew fiber.Crew
---@param workers integer
---@param window integer The most items that are taken and not given out.
---@param is_ordered boolean
---@return fiber.Mapping
function mapping.new(call, input, crew, workers, window, is_ordered)
    local self = setmetatable({
        crew = crew, most_running = crew.most_running or workers, window = window,
        is_ordered = is_ordered, bell = crew.bell or fiber.channel(1), items = {}, results = {},
        taken = 0, started = 0, finished = 0, given = 0, running = 0, failed_at = NEVER,
        lead = 0, refill_at = 0, paced_count = 0, paced_at = fiber.now(),
        has_more = true, is_asked = true, is_rung = false, is_starting = false,
    }, Mapping)
    if check.is_channel(input) then
        self.channel, self.cases = input, {{get = self.bell}, {get = input}}
    elseif type(input) == 'function' then
        self.iterator = mapping.of_values(call, input)
    elseif type(input) == 'table' then
        -- A stage reads its list later, when the caller may have changed it.
        self.list, self.length = {}, check.list(call, 'input', input)
        for position = 1, self.length do
            self.list[position] = input[position]
        end
    else
        check.fail(call, 'input', 'a channel, a list or an iterator function', input)
    end
    if not crew.bell then
        lowlevel.name_waits(self.bell, call)
    end
    return self
end

return mapping
