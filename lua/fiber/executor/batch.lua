-- The tasks of one `map` or `imap`, which fail together.
local jobs = require('fiber.executor.job')
local lowlevel = require('fiber.lowlevel')

---@class fiber.TaskBatch
---@field added integer
---@field unsettled table<integer, fiber.Job> By position, as are the results.
---@field unsettled_count integer
---@field results table<integer, any>
---@field first_missing number The first position that will never have a result.
---@field failure? {error: any, traceback: string?} The first one.
---@field feeding? fiber.CancelScope Around the wait for the next item. A failure cancels it.
---@field package call string
---@field package executor fiber.Executor
---@field package task any
---@field package deliver function
---@field package is_enough? fun(): boolean
---@field package progress? fiber.Future
local Batch = {}
Batch.__index = Batch

---Cancels the tasks that are left, unless a failure has done so already.
---@param err any
---@param traceback string?
function Batch:fail(err, traceback)
    if not self.failure then
        self.failure = {error = err, traceback = traceback}
        jobs.cancel_all(self.unsettled)
        if self.feeding then
            self.feeding:cancel()
        end
    end
end

---Submits a task for the next item.
---@param item any
---@return fiber.Job
function Batch:add(item)
    local position, executor = self.added + 1, self.executor
    local request = executor._kind.prepare(self.call, position, self.task, item)
    local job = jobs.new(executor, request, self.deliver)
    job.position, self.unsettled[position] = position, job
    self.added, self.unsettled_count = position, self.unsettled_count + 1
    jobs.submit(self.call, job)
    return job
end

---A future that is done once `is_enough()` holds. It replaces the one before.
---@param is_enough fun(): boolean
---@return fiber.Future
function Batch:until_true(is_enough)
    self.progress, self.is_enough = lowlevel.future(), is_enough
    if is_enough() then
        lowlevel.resolve(self.progress)
    end
    return self.progress
end

---Calls `fn`. If that raises, the batch fails with it, or with what made it fail before.
---@param fn function
function Batch:guard(fn)
    local ok, err, traceback = lowlevel.try(fn)
    if not ok then
        self:fail(err, traceback)
        self:raise_failure()
    end
end

function Batch:raise_failure()
    if self.failure then
        lowlevel.rethrow(self.failure.error, self.failure.traceback)
    end
end

---@param call string
---@param executor fiber.Executor
---@param fn fiber.Task
---@return fiber.TaskBatch
function Batch.new(call, executor, fn)
    local self = setmetatable({
        call = call, executor = executor, task = executor._kind.read_task(call, 'fn', fn),
        added = 0, unsettled = {}, unsettled_count = 0, results = {}, first_missing = math.huge,
    }, Batch)
    function self.deliver(job, ok, value, detail)
        self.unsettled[job.position], self.unsettled_count = nil, self.unsettled_count - 1
        local has_failed, err, traceback = lowlevel.has_failed(ok, value, detail)
        if not has_failed then
            self.results[job.position] = value
        else
            self.first_missing = math.min(self.first_missing, job.position)
            self:fail(err, traceback)
        end
        if self.is_enough and self.is_enough() then
            lowlevel.resolve(self.progress)
        end
    end
    return self
end

return Batch
