-- The workers of a mapping on a pool of threads, at both ends.
--
-- Items and results cross one by one, in two shared channels, so that no item waits behind another
-- while a thread is free. A worker is one task for as many items as are at hand.
local code = require('fiber.executor.code')
local lowlevel = require('fiber.lowlevel')
local message = require('fiber.executor.message')
local thread = require('fiber.executor.native')
local vm = require('fiber.base.vm')

local get_at, put_at = thread.get_at, thread.put_at

local UNBOUNDED = 2147483647

local remote_crew = {}

---A thread's copies of the further arguments, by the channel in which they came.
---@type table<fiber.Channel, fiber.Packed>
local copies = {}

function remote_crew.forget_ended()
    for channel in pairs(copies) do
        copies[channel] = not channel:is_closed() and copies[channel] or nil
    end
end

local function work(worker, quota, dump, items, results, bell, has_results, args)
    local fn = code.load(dump)
    if args and not copies[args] then
        remote_crew.forget_ended()
        copies[args] = select(2, get_at(args, true))
    end
    local extra = copies[args]
    for count = 1, quota do
        lowlevel.next_task()
        local position, item = get_at(items)
        if not position then
            return
        end
        worker.position = position
        local result, detail
        if extra then
            result, detail = fn(item, vm.unpack(extra, 1, extra.n))
        else
            result, detail = fn(item)
        end
        if not result and lowlevel.has_failed(true, result, detail) then
            lowlevel.rethrow(detail)
        end
        local was_empty, excess, culprit = put_at(results, has_results and result, position)
        -- The end of the task tells of its last result.
        if was_empty and count < quota then
            bell:put(true, 0)
        elseif was_empty == nil then
            message.refuse('executor', 'result', 1, excess, culprit, result)
        end
        worker.position = nil
    end
end

---The task. After a failure no later item may begin. Its error tells which item has failed.
function remote_crew.work(quota, dump, items, results, ...)
    local worker = {}
    local ok, err, traceback = lowlevel.try(work, worker, quota, dump, items, results, ...)
    if not ok then
        items:close()
        repeat until not get_at(items)
        err = {is_from_worker = true, position = worker.position,
            error = message.make_portable(err)}
        lowlevel.rethrow(err, traceback)
    end
end

---@class fiber.RemoteCrew: fiber.Crew
---@field [any] any

---@param self fiber.RemoteCrew
local function send(self, position, item)
    local was_empty, excess, culprit = put_at(self.items, item, position)
    if was_empty == nil then
        message.refuse(self.call, 'item', position, excess, culprit, item)
    end
end

---@param self fiber.RemoteCrew
---@param mapping fiber.Mapping
local function collect(self, mapping)
    local position, result = get_at(self.results)
    while position do
        mapping:finish(position, result)
        position, result = get_at(self.results)
    end
end

---Makes `crew` one whose workers are on threads.
---@param crew table
---@param dump string
---@param args fiber.Packed?
---@param has_results boolean
function remote_crew.equip(crew, dump, args, has_results)
    local items, results = thread.new_shared_channel(UNBOUNDED),
        thread.new_shared_channel(UNBOUNDED)
    local bell, copy = thread.new_shared_channel(1), args and thread.new_shared_channel(1)
    crew.items, crew.results, crew.bell, crew.args = items, results, bell, copy
    crew.send, crew.collect = send, collect
    if args and copy then
        local was_empty, excess, culprit = put_at(copy, args, 0)
        if was_empty == nil then
            message.refuse(crew.call, 'argument', 1, excess, culprit, vm.unpack(args, 1, args.n))
        end
    end
    function crew.prepare(_, _, quota)
        return message.encode_request(crew.call, 'fiber.executor.remote_crew.work', quota, dump,
            items, results, bell,
            has_results, copy)
    end
end

return remote_crew
