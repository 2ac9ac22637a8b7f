-- scope:source, scope:map and scope:each.
local check = require('fiber.base.check')
local errors = require('fiber.base.errors')
local fiber = require('fiber')
local lowlevel = require('fiber.lowlevel')
local mapping = require('fiber.compose.mapping')
local vm = require('fiber.base.vm')

local stages = {}

local CAPACITY, LONGEST_RUN = 64, 1000000000
local MOST_WORKERS, UNSIZED_WORKERS, LEAST_WINDOW = 1000000, 1024, 1024

---For each stage's channel, whether it is the input of another, which may have had no turn yet.
---@type table<fiber.Channel, boolean>
local is_input = setmetatable({}, {__mode = 'k'})

---@return fiber.Channel
local function new_output()
    local output = fiber.channel(CAPACITY)
    is_input[output] = false
    return output
end

---@param output fiber.Channel
local function is_unread(output)
    return not (is_input[output] or lowlevel.was_read(output))
end

---The body of a stage that has a channel, in the background of its scope.
---@param call string
---@param region fiber.CancelScope The scope's.
---@param output fiber.Channel
---@param fill fun(output: fiber.Channel, ...: any)
local function produce(call, region, output, fill, ...)
    local ok, err, traceback = lowlevel.try(fill, output, ...)
    if ok then
        output:close()
        if not is_unread(output) then
            return
        end
        -- Whether anything reads it shows when the scope ends.
        ok, err, traceback = lowlevel.try(output.get, fiber.channel())
    end
    if not ok and lowlevel.is_cancellation(err) and is_unread(output)
        and not region:is_cancelled() then
        errors.misuse('%s: nothing has read its channel; the last stage must be scope:each', call)
    end
    lowlevel.rethrow(err, traceback)
end

---@param output fiber.Channel
---@param iterator function
---@param stop fiber.Channel?
---@param in_hand any[] Has the item that is being put.
local function pass_items(output, iterator, stop, in_hand)
    while true do
        lowlevel.next_task()
        if stop and stop:is_closed() then
            return
        end
        local item, detail = iterator()
        if not item and lowlevel.has_failed(true, item, detail) then
            lowlevel.rethrow(detail)
        end
        in_hand[1] = item
        if item == nil or not output:put(item) then
            return
        end
        in_hand[1] = nil
    end
end

---@param stop fiber.Channel
---@param taking fiber.CancelScope
local function cancel_at_stop(stop, taking)
    stop:recv()
    taking:cancel()
end

---@param output fiber.Channel
---@param iterator function
---@param stop fiber.Channel?
local function fill_from_iterator(output, iterator, stop)
    local taking, in_hand = lowlevel.cancel_scope(), {}
    if stop then
        lowlevel.background(cancel_at_stop, stop, taking)
    end
    if not taking:run(pass_items, output, iterator, stop, in_hand) and in_hand[1] ~= nil then
        output:put(in_hand[1])
    end
end

---@param scope fiber.Scope
---@param region fiber.CancelScope
---@param iterator fun(): any
---@param options? {stop: fiber.Channel?}
---@return fiber.Channel
function stages.source(scope, region, iterator, options)
    local call = 'scope:source'
    check.type(call, 'iterator', iterator, 'function')
    iterator = mapping.of_values(call, iterator)
    local stop = check.options(call, options, {stop = true}).stop
    if stop ~= nil and not check.is_channel(stop) then
        check.fail(call, 'stop', 'a channel', stop)
    end
    local output = new_output()
    scope:background(produce, call, region, output, fill_from_iterator, iterator, stop)
    return output
end

---@param self fiber.Mapping
---@param fn function
local function work(self, fn)
    local worker = {}
    local ok, err, traceback =
        lowlevel.try(self.work, self, worker, LONGEST_RUN, fn, lowlevel.next_task)
    self:end_worker(worker.position,
        ok or lowlevel.is_cancellation(err) and self.region:is_cancelled(),
        err, traceback)
end

---@param self fiber.Mapping
---@param output fiber.Channel?
local function pass_results(self, output)
    repeat
        local position, result = self:next()
    until not position or output and result ~= nil and not output:put(result)
end

---@param output fiber.Channel?
---@param self fiber.Mapping
local function fill_from_mapping(output, self)
    self:run(pass_results, self, output)
end

local function refuse_keys(call, name, list)
    if type(list) == 'table' and list[1] == nil and list.n ~= 0 and next(list) ~= nil then
        errors.misuse('%s: %s is a table with keys, and no list', call, name)
    end
end

local OPTIONS = {workers = true, ordered = true, executor = true, args = true}

---@class fiber.StageOptions
---@field workers? integer How many items are worked on at once.
---@field ordered? boolean Whether results keep the order of the input.
---@field executor? fiber.Executor Where the function runs.
---@field args? any[] More arguments for it.

---@param call string
---@param options fiber.StageOptions?
---@param has_results boolean
---@return fiber.Mapping
local function new_mapping(call, input, fn, options, has_results)
    options = check.options(call, options, OPTIONS)
    local executor, args, workers = options.executor, options.args, options.workers
    check.optional(call, 'ordered', options.ordered, 'boolean')
    refuse_keys(call, 'input', input)
    if executor ~= nil then
        check.executor(call, executor)
    end
    if args ~= nil then
        refuse_keys(call, 'args', args)
        args = vm.pack(vm.unpack(args, 1, check.list(call, 'args', args)))
    end
    local size = executor and executor:stats().size or 1
    workers = workers ~= nil and check.count(call, 'workers', workers, 1, MOST_WORKERS)
        or size < math.huge and size or UNSIZED_WORKERS
    local crew
    if executor then
        crew = executor:_new_crew(call, fn, args, workers, has_results)
    else
        check.type(call, 'fn', fn, 'function')
        fn = mapping.bind(fn, args)
        crew = {start = function(_, self) self.region:spawn(work, self, fn) end}
    end
    local self = mapping.new(call, input, crew, workers, math.max(LEAST_WINDOW, 4 * workers),
        has_results and options.ordered ~= false)
    if is_input[input] ~= nil then
        is_input[input], self.is_after_stage = true, true
        self:fit_input()
    end
    return self
end

---@param scope fiber.Scope
---@param region fiber.CancelScope
---@return fiber.Channel
function stages.map(scope, region, input, fn, options)
    local self, output = new_mapping('scope:map', input, fn, options, true), new_output()
    scope:background(produce, 'scope:map', region, output, fill_from_mapping, self)
    return output
end

---@param scope fiber.Scope
---@return fiber.Future
function stages.each(scope, input, fn, options)
    return scope:spawn(fill_from_mapping, nil, new_mapping('scope:each', input, fn, options, false))
end

return stages
