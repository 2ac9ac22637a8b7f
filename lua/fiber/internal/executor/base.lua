-- The interface that all executors have.
local check = require('fiber.internal.check')
local core = require('fiber.core')
local errors = require('fiber.internal.errors')
local future = require('fiber.internal.future')
local jobs = require('fiber.internal.executor.job')
local shared = require('fiber.internal.shared')

---What differs from one kind of executor to another.
---@class fiber.ExecutorKind
---@field read_task fun(call: string, name: string, fn: any): any Raises for one that it cannot run.
---@field prepare fun(call: string, task: any, ...: any): any Makes a job's request.
---@field prepare_item fun(call: string, task: any, item: any, position: integer): any For `map`.
---@field is_inside fun(self: any): boolean, fiber.RunningTask? Whether it runs the caller.
---@field start fun(self: any, job: fiber.Job)
---@field hasten? fun(self: any, job: fiber.Job) Hears of a wait for an unsettled subtask.
---@field cancel fun(self: any, job: fiber.Job)
---@field stop fun(self: any) Opens `_stopped` once all that was accepted has ended.
---@field count fun(self: any): fiber.ExecutorStats

---@class fiber.ExecutorStats
---@field size number The most tasks that run at once.
---@field workers integer The threads or fibers that it has now.
---@field queued integer
---@field running integer
---@field submitted integer The sum of `queued`, `running` and the next three.
---@field completed integer Tasks that returned.
---@field failed integer Tasks that raised.
---@field cancelled integer
---@field stolen integer Subtasks that one thread took from another's queue.

---Fields that begin with an underscore are for the modules beside this one.
---@class fiber.Executor
---@field _kind fiber.ExecutorKind
---@field _size number
---@field _busy integer The places that its tasks hold in this Lua state.
---@field _tickets? fiber.Channel Has a message for each job that counts towards the bound.
---@field _is_closed boolean
---@field _stopped fiber.Promise
local Executor = {}

local metatable = shared('executor_metatable', {__index = Executor, __name = 'fiber.executor'})

-- How far `map` runs ahead of the workers. This bounds its memory, however long the list is.
local MAP_LEAD = 1024

---@param job fiber.Job
---@param ok boolean
local function deliver_to_future(job, ok, ...)
    job.future = job.future or future.new()
    if ok then
        return future.resolve(job.future, ...)
    end
    local err, traceback = ...
    future.reject(job.future, err, traceback, job.is_accounted_for == true)
end

---Has `fn(...)` run. Waits only while the `queue` bound is reached.
---@param fn fiber.Task
---@param ... any
---@return fiber.Future
function Executor:submit(fn, ...)
    local call = 'executor:submit'
    check.self(call, self, metatable, 'fiber.executor')
    local kind = self._kind
    local request = kind.prepare(call, kind.read_task(call, 'fn', fn), ...)
    local job = jobs.new(self, request, deliver_to_future)
    jobs.start(call, job)
    -- Made last, while a thread is at work on the task, unless that has an outcome already.
    if not job.future then
        job.future = future.new(jobs.cancel, job, job.is_subtask and jobs.hasten or nil)
    end
    return job.future
end

---Calls `fn` with each item, and waits for all. The first failure cancels the rest and is raised.
---@param list any[]
---@param fn fiber.Task
---@return any[] results The first result for each item, at the item's position.
function Executor:map(list, fn)
    local call = 'executor:map'
    check.self(call, self, metatable, 'fiber.executor')
    check.type(call, 'list', list, 'table')
    local kind, window = self._kind, self._size + MAP_LEAD
    local task = kind.read_task(call, 'fn', fn)
    local results, unsettled, count, failure = {}, {}, 0, nil
    local enough, is_enough = 0, nil

    local function deliver(job, ok, value, traceback)
        unsettled[job], count = nil, count - 1
        if ok then
            results[job.position] = value
        elseif not failure then
            failure = {value, traceback}
            jobs.cancel_all(unsettled)
        end
        if is_enough and count <= enough then
            is_enough:resolve()
        end
    end

    local function wait_until_at_most(most)
        if count > most then
            enough, is_enough = most, future.promise()
            is_enough:await()
        end
    end

    local ok, err, traceback = core.try(function()
        for position = 1, #list do
            local request = kind.prepare_item(call, task, list[position], position)
            local job = jobs.new(self, request, deliver, position)
            unsettled[job], count = true, count + 1
            jobs.start(call, job)
            jobs.hasten(job)
            if count >= window then
                wait_until_at_most(window - MAP_LEAD / 2)
            end
            if failure then
                return
            end
        end
        wait_until_at_most(0)
    end)
    if not ok then
        failure = failure or {err, traceback}
        jobs.cancel_all(unsettled)
    end
    if failure then
        core.rethrow(failure[1], failure[2])
    end
    return results
end

---@return fiber.ExecutorStats
function Executor:stats()
    check.self('executor:stats', self, metatable, 'fiber.executor')
    return self._kind.count(self)
end

---Refuses new tasks, and waits until those that were accepted have ended.
function Executor:close()
    check.self('executor:close', self, metatable, 'fiber.executor')
    if self._kind.is_inside(self) then
        errors.misuse('executor:close: a task cannot close the executor that runs it')
    end
    if not self._stopped:is_done() then
        self._kind.stop(self)
    end
    self._is_closed = true
    if self._tickets then
        self._tickets:close()
    end
    self._stopped:await()
end

metatable.__close = Executor.close

local base = {}

---@param kind fiber.ExecutorKind
---@param size number
---@param queue integer?
---@param fields table Those of the kind.
---@return any executor
function base.new(kind, size, queue, fields)
    fields._kind, fields._size, fields._busy, fields._is_closed = kind, size, 0, false
    fields._tickets = queue and size < math.huge and core.channel(size + queue) or nil
    fields._stopped = future.promise()
    return setmetatable(fields, metatable)
end

return base
