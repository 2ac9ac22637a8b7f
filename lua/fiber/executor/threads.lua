-- The executor over one end of a thread pool: its owner's, or a worker's, which sends subtasks.
local activity = require('fiber.executor.activity')
local base = require('fiber.executor.base')
local code = require('fiber.executor.code')
local exclusively = require('fiber.executor.exclusively')
local fiber = require('fiber')
local jobs = require('fiber.executor.job')
local lowlevel = require('fiber.lowlevel')
local message = require('fiber.executor.message')
local thread = require('fiber.executor.native')

local NOTHING, ANSWER, END, REPORT = thread.NOTHING, thread.ANSWER, thread.END, thread.REPORT
-- How long an exit waits for a task that comes to no cancellation point.
local SECONDS_TO_HEAR = 1

---@class fiber.ThreadExecutor: fiber.Executor
---@field _end fiber.core.PoolEnd
---@field _sent table<lightuserdata, fiber.Job> The jobs that are not answered yet, by `handle`.
---@field _sent_by table<boolean, integer> How many those are, by `is_daemon`.
---@field _is_exiting? boolean
---@field _collector? fiber.Fiber Lives while any task is unfinished, and so holds the process.

local threads = {}

---The collector is a daemon while all the jobs that it waits for are.
---@param self fiber.ThreadExecutor
---@param job fiber.Job
---@param change 1|-1
local function count_sent(self, job, change)
    local sent_by = self._sent_by
    sent_by[job.is_daemon] = sent_by[job.is_daemon] + change
    if self._collector and (job.is_daemon or sent_by[true] > 0) then
        self._collector:set_daemon(sent_by[true] > 0 and sent_by[false] == 0)
    end
end

---@param self fiber.ThreadExecutor
---@param handle lightuserdata Of a job for which no answer is expected any more.
---@return fiber.Job
local function retire_sent(self, handle)
    local job = self._sent[handle]
    self._sent[handle] = nil
    count_sent(self, job, -1)
    jobs.retire(job)
    return job
end

local function settle(job, was_read, ...)
    if was_read then
        return jobs.settle(job, ...)
    end
    return jobs.settle(job, false, ...)
end

local function report(_, err, traceback, name, is_harmless)
    fiber.self():name(name)
    lowlevel.report(err, nil, traceback, is_harmless)
end

---Polls the pool, and settles the job if the news is an answer.
---@param self fiber.ThreadExecutor
---@param flag boolean? A worker has room for a task; the owner is in a hurry.
---@return integer news
---@return lightuserdata handle
function threads.poll(self, flag)
    local news, handle, marks = self._end:poll(flag)
    -- A worker also gets the answers for the one that broke down before it.
    if news == ANSWER and self._sent[handle] then
        local job = retire_sent(self, handle)
        job.marks = marks
        settle(job, pcall(self._end.read_answer, self._end))
    elseif news == REPORT then
        -- `on_error` may wait, and must not hold up the answers.
        fiber.new(report, self._end:read_answer())
    elseif news == END and self._collector then
        self._collector, activity.busy[self] = nil, nil
        if self._is_closed and self._maps == 0 then
            lowlevel.resolve(self._stopped)
        end
    end
    return news, handle
end

---@param self fiber.ThreadExecutor
---@param is_hurried boolean?
local function take_answers(self, is_hurried)
    repeat
        local news = exclusively(self, threads.poll, is_hurried)
        local is_late = news == NOTHING
            and not self._end:wait(is_hurried and self._is_exiting and SECONDS_TO_HEAR or nil)
    until news == END or is_late and self._end:give_up()
end

---@param self fiber.ThreadExecutor
local function cancel_sent(self)
    jobs.cancel_all(self._sent)
end

local start_collector

---When nothing can wake the running tasks, they are cancelled, and those behind get a turn.
---@param self fiber.ThreadExecutor
---@return boolean? has_new_collector
local function make_way(self)
    local stuck, has_queued = {}, false
    for handle, job in next, self._sent do
        local is_wanted = not job.is_daemon and self._end:is_queued(handle)
        stuck[job] = not (is_wanted or job.is_settled) and job or nil
        has_queued = has_queued or is_wanted
    end
    if not (has_queued and next(stuck)) then
        return cancel_sent(self)
    end
    jobs.cancel_all(stuck)
    self._collector = nil
    start_collector(self)
    return true
end

---With no collector left, as after a fork, the jobs that were sent would be awaited for ever.
---@param self fiber.ThreadExecutor
local function fail_sent(self, err)
    local handle = next(self._sent)
    while handle do
        jobs.settle(retire_sent(self, handle), false, err)
        handle = next(self._sent)
    end
end

---Only a shutdown can cancel its wait.
---@param self fiber.ThreadExecutor
local function collect(self)
    fiber.self():name('executor')
    local ok, err = pcall(take_answers, self)
    if not ok and lowlevel.is_cancellation(err) then
        if exclusively(self, make_way) then
            return
        end
        ok, err = pcall(fiber.shield, take_answers, self, true)
    end
    if self._collector == fiber.self() then
        self._collector, activity.busy[self] = nil, nil
    end
    if not ok and next(self._sent) and not lowlevel.is_cancellation(err) then
        exclusively(self, fail_sent, err)
    elseif not ok then
        error(err, 0)
    end
end

---@param self fiber.ThreadExecutor
function start_collector(self)
    if not self._collector and not self._is_own then
        self._collector = fiber.new(collect, self)
        activity.busy[self] = true
    end
end

---@param self fiber.ThreadExecutor
---@param job fiber.Job
local function send(self, job)
    start_collector(self)
    job.handle, job.request = self._end:submit(job.request), nil
    self._sent[job.handle] = job
    count_sent(self, job, 1)
end

---@type fiber.ExecutorKind
local THREADS = {
    is_remote = true,
    read_task = code.dump,
    prepare = message.encode_request,
    accept = function(self, job)
        local is_sent, err = pcall(send, self, job)
        if not is_sent then
            jobs.settle(job, false, err)
            jobs.retire(job)
        end
    end,
    hasten = function(self, job) self._end:hasten(job.handle) end,
    cancel = function(self, job) self._end:cancel(job.handle) end,
    count = function(self) return self._end:count() end,
    cancel_all = function(self, is_final)
        self._is_exiting = is_final
        cancel_sent(self)
    end,
    stop = function(self)
        start_collector(self)
        self._end:close()
    end,
}

---@param pool_end fiber.core.PoolEnd
---@param size integer
---@param queue integer?
---@param counts_tasks boolean? Whether it has `tasks_per_thread`.
---@return fiber.ThreadExecutor
function threads.new(pool_end, size, queue, counts_tasks)
    return base.new(THREADS, size, queue,
        {_end = pool_end, _sent = {}, _sent_by = {[true] = 0, [false] = 0},
            _counts_tasks = counts_tasks})
end

return threads
