-- The executors whose tasks stay in the caller's Lua state: `inline` and `fibers`.
local base = require('fiber.executor.base')
local code = require('fiber.executor.code')
local exclusively = require('fiber.executor.exclusively')
local fiber = require('fiber')
local jobs = require('fiber.executor.job')
local lowlevel = require('fiber.lowlevel')
local tasks = require('fiber.executor.task')
local vm = require('fiber.base.vm')

---A job's `handle` is its slot in the line while it is queued, and RUNNING after that.
---@class fiber.LocalExecutor: fiber.Executor
---@field _counts fiber.ExecutorStats
---@field _line table<integer, fiber.Job> From `_first` to `_last`, with gaps.
---@field _first integer
---@field _last integer
---@field _starting integer Workers that have yet to look at the line.

local RUNNING = true

local function prepare(_, fn, ...)
    return {context = lowlevel.capture_context(), n = select('#', ...) + 1, fn, ...}
end

---@param self fiber.LocalExecutor
local function count(self)
    local counts = self._counts
    return counts.workers, counts.queued, counts.running, counts.completed, counts.failed,
        counts.cancelled, 0
end

---@param self fiber.LocalExecutor
local function stop(self)
    if self._counts.queued + self._counts.running == 0 then
        lowlevel.resolve(self._stopped)
    end
end

---@param self fiber.LocalExecutor
---@param job fiber.Job
---@param from 'queued'|'running'
---@param to 'completed'|'failed'|'cancelled'
local function retire(self, job, from, to)
    self._counts[from], self._counts[to] = self._counts[from] - 1, self._counts[to] + 1
    jobs.retire(job)
    if self._is_closed and self._maps == 0 then
        stop(self)
    end
end

---@param self fiber.LocalExecutor
---@param job fiber.Job
local function begin(self, job)
    job.handle, self._counts.running = RUNNING, self._counts.running + 1
    tasks.begin(self, job)
end

---@param self fiber.LocalExecutor
---@param job fiber.Job
local function finish(self, job, ending)
    if job.handle == RUNNING then
        tasks.finish(self, job)
        retire(self, job, 'running', ending)
    end
    if ending == 'cancelled' then
        jobs.cancel_all(job.subtasks)
    end
end

---@param job fiber.Job
---@return boolean must_unwind Whether its error is meant for more than the task.
---@return any ... That error, and its traceback.
local function conclude(job, ok, ...)
    local must_unwind = not ok and (lowlevel.is_interruption((...))
        or lowlevel.is_cancellation((...)) and lowlevel.is_cancelled())
    local ending = (job.is_settled or must_unwind) and 'cancelled' or ok and 'completed' or 'failed'
    job.is_accounted_for, job.marks = must_unwind, job.worker and lowlevel.take_marks()
    jobs.settle(job, ok, ...)
    exclusively(job.executor, finish, job, ending)
    return must_unwind, ...
end

local function call(request)
    if request.context ~= lowlevel.capture_context() then
        return lowlevel.with_context(request.context, call, request)
    end
    return code.resolve(request[1])(vm.unpack(request, 2, request.n))
end

---@param job fiber.Job
local function run_in_caller(_, job)
    if job.is_settled then
        return
    end
    job.scope = lowlevel.cancel_scope(job)
    local must_unwind, err, traceback = conclude(job, tasks.call(job, call, job.request))
    if must_unwind then
        lowlevel.rethrow(err, traceback)
    end
end

---@param self fiber.LocalExecutor
---@return fiber.Job
local function first_in_line(self)
    while not self._line[self._first] do
        self._first = self._first + 1
    end
    return self._line[self._first]
end

local work

---Starts a worker for each queued job that has a place. If there is no fiber to be had, those at
---work will do; if none will come free, the job fails.
---@param self fiber.LocalExecutor
local function staff(self)
    local counts = self._counts
    while self._starting < counts.queued and self._busy + self._starting < self._size do
        local has_started, err = pcall(fiber.new, work, self)
        local job = first_in_line(self)
        if has_started then
            self._starting, counts.workers = self._starting + 1, counts.workers + 1
        elseif self._starting > 0 or self._busy > 0 and not job.waiters then
            return
        else
            self._line[job.handle] = nil
            jobs.settle(job, false, err)
            retire(self, job, 'queued', 'failed')
        end
    end
end

---The next job for the calling worker, or nil if that is to end.
---@param self fiber.LocalExecutor
---@param is_new boolean
---@return fiber.Job?
local function take(self, is_new)
    local counts = self._counts
    self._starting = self._starting - (is_new and 1 or 0)
    -- A task that has cancelled its whole fiber must not spoil the next.
    if counts.queued == 0 or self._busy >= self._size or lowlevel.is_cancelled() then
        counts.workers = counts.workers - 1
        return staff(self)
    end
    local job = first_in_line(self)
    job.scope, job.worker = lowlevel.cancel_scope(job), fiber.self()
    self._line[job.handle], counts.queued = nil, counts.queued - 1
    begin(self, job)
    return job
end

---A fiber runs jobs for as long as there are any, so an idle pool has no fibers.
---@param self fiber.LocalExecutor
function work(self)
    local job = exclusively(self, take, true)
    while job do
        job.worker:set_daemon(job.is_daemon)
        conclude(job, tasks.call(job, call, job.request))
        lowlevel.clear_storage()
        job = exclusively(self, take, false)
    end
end

---@param self fiber.LocalExecutor
---@param job fiber.Job
local function enqueue(self, job)
    self._line[self._last + 1] = job
    job.handle, self._last, self._counts.queued = self._last + 1, self._last + 1,
        self._counts.queued + 1
    staff(self)
end

---It goes first, so that what has begun ends before more begins.
---@param self fiber.LocalExecutor
---@param job fiber.Job
local function hasten(self, job)
    if job.handle ~= RUNNING and job.waiters and job.handle ~= self._first then
        self._line[self._first - 1], self._line[job.handle] = job, nil
        job.handle, self._first = self._first - 1, self._first - 1
    end
    staff(self)
end

---@param self fiber.LocalExecutor
---@param job fiber.Job
local function cancel(self, job)
    if job.handle == RUNNING then
        return job.scope:cancel()
    end
    self._line[job.handle] = nil
    retire(self, job, 'queued', 'cancelled')
end

---@param self fiber.LocalExecutor
local function drop_queued(self)
    jobs.cancel_all(self._line)
end

---Drops the queued jobs of daemons. If others are queued, the daemons' running jobs make way for
---them now, as they may still need those daemons.
---@param self fiber.LocalExecutor
local function drop_daemons(self)
    local unwanted, holds_up_others = {}, false
    for _, job in pairs(self._line) do
        unwanted[job] = job.is_daemon and job or nil
        holds_up_others = holds_up_others or not job.is_daemon
    end
    for job in pairs(holds_up_others and self._running or {}) do
        ---@cast job fiber.Job
        if job.is_daemon and not job.is_settled then
            unwanted[job] = job
            job.worker:set_daemon(false)
        end
    end
    jobs.cancel_all(unwanted)
end

---@return fiber.Executor
local function new(kind, size, queue)
    kind.read_task, kind.prepare, kind.cancel = code.check, prepare, cancel
    kind.hasten, kind.stop, kind.count = hasten, stop, count
    return base.new(kind, size, queue, {
        _counts = {workers = 0, queued = 0, running = 0, completed = 0, failed = 0, cancelled = 0},
        _line = {}, _first = 1, _last = 0, _starting = 0,
    })
end

local in_state = {}

---@return fiber.Executor
function in_state.new_inline()
    return new({accept = begin, run_in_caller = run_in_caller}, math.huge)
end

---@param size integer?
---@param queue integer?
---@return fiber.Executor
function in_state.new_fibers(size, queue)
    return new({accept = enqueue, drop_daemons = drop_daemons, cancel_all = drop_queued},
        size or math.huge, queue)
end

return in_state
