-- The executors that run tasks in the caller's Lua state: inline, and on fibers.
local base = require('fiber.internal.executor.base')
local code = require('fiber.internal.executor.code')
local core = require('fiber.core')
local failures = require('fiber.internal.failures')
local family = require('fiber.internal.executor.family')
local jobs = require('fiber.internal.executor.job')
local vm = require('fiber.internal.vm')

---@class fiber.LocalExecutor: fiber.Executor
---@field _counts fiber.ExecutorStats
---@field _is_stopping? boolean
---@field _line table<integer, fiber.Job> From `_first` to `_last`, with cancelled ones left in.
---@field _first integer
---@field _last integer

local in_state = {}

-- A job's handle is this while it is queued, and then its token.
local QUEUED = true

local function read_task(call, name, fn)
    code.check(call, name, fn)
    return fn
end

local function prepare(_, fn, ...)
    return vm.pack(fn, ...)
end

---@param self fiber.LocalExecutor
local function count(self)
    local copy = {}
    for name, value in pairs(self._counts) do
        copy[name] = value
    end
    return copy
end

---@param self fiber.LocalExecutor
local function notice_stop(self)
    if self._is_stopping and self._counts.queued + self._counts.running == 0 then
        self._stopped:open()
    end
end

---Moves one task from one count to another.
---@param self fiber.LocalExecutor
local function recount(self, from, to)
    local counts = self._counts
    counts[from], counts[to] = counts[from] - 1, counts[to] + 1
    notice_stop(self)
end

---@param self fiber.LocalExecutor
local function stop(self)
    self._is_stopping = true
    notice_stop(self)
end

---@param self fiber.LocalExecutor
---@param job fiber.Job
local function enqueue(self, job)
    local counts = self._counts
    counts.submitted, counts.queued = counts.submitted + 1, counts.queued + 1
    job.handle = QUEUED
end

---@param self fiber.LocalExecutor
---@param job fiber.Job
local function cancel(self, job)
    if job.handle == QUEUED then
        job.request = nil
        jobs.retire(job)
        recount(self, 'queued', 'cancelled')
    else
        core.cancel_token(job.handle)
    end
end

---@param self fiber.LocalExecutor
---@param job fiber.Job
---@param ok boolean
---@return boolean was_interrupted Whether a cancellation of the whole fiber ended it.
local function conclude(self, job, ok, ...)
    local was_interrupted = not ok and failures.is_own_cancellation((...))
    local was_cancelled = job.is_settled or was_interrupted
    family.leave(job)
    if was_cancelled then
        jobs.cancel_all(job.subtasks)
    end
    jobs.settle(job, ok, ...)
    jobs.retire(job)
    recount(self, 'running', was_cancelled and 'cancelled' or ok and 'completed' or 'failed')
    return was_interrupted
end

---Runs a job, whose place is counted in `_busy`, in the running fiber.
---@param self fiber.LocalExecutor
---@param job fiber.Job
local function run(self, job)
    local request = job.request
    job.request, job.handle = nil, core.new_token()
    recount(self, 'queued', 'running')
    family.enter(job)
    return conclude(self, job, core.try(core.under_token, function()
        return code.resolve(request[1])(vm.unpack(request, 2, request.n))
    end, job.handle))
end

---@param self fiber.LocalExecutor
---@param job fiber.Job
local function start_inline(self, job)
    enqueue(self, job)
    self._busy = self._busy + 1
    if run(self, job) then
        core.testcancel()
    end
end

---If a place is free, gives it to the next job and returns that.
---@param self fiber.LocalExecutor
---@return fiber.Job?
local function take(self)
    while self._busy < self._size and self._first <= self._last do
        local job = self._line[self._first]
        self._line[self._first], self._first = nil, self._first + 1
        if not job.is_settled then
            self._busy = self._busy + 1
            return job
        end
    end
end

---@param self fiber.LocalExecutor
---@param job fiber.Job
local function put_first(self, job)
    self._first = self._first - 1
    self._line[self._first] = job
end

local staff

---A fiber runs jobs for as long as there are any, so an idle pool has no fibers.
---@param self fiber.LocalExecutor
---@param job fiber.Job?
local function work(self, job)
    while job do
        if job.is_settled then
            self._busy = self._busy - 1
        else
            core.self():set_daemon(job.is_daemon)
            run(self, job)
        end
        -- A task that has cancelled its whole fiber must not spoil the next.
        job = not core.is_cancelled() and take(self) or nil
    end
    self._counts.workers = self._counts.workers - 1
    staff(self)
end

---Starts a fiber for each job that has a place. If there is no fiber to be had, those at work will
---do; with none, the job fails.
---@param self fiber.LocalExecutor
function staff(self)
    for job in take, self do
        local has_started, err = pcall(core.new, work, self, job)
        if has_started then
            self._counts.workers = self._counts.workers + 1
        else
            self._busy = self._busy - 1
            if self._busy > 0 and not job.lenders then
                return put_first(self, job)
            end
            jobs.settle(job, false, err)
            jobs.retire(job)
            recount(self, 'queued', 'failed')
        end
    end
end

---@param self fiber.LocalExecutor
---@param job fiber.Job
local function start_on_fiber(self, job)
    enqueue(self, job)
    if job.lenders then
        -- So that what has begun ends before more begins.
        put_first(self, job)
    else
        self._last = self._last + 1
        self._line[self._last] = job
    end
    staff(self)
end

local function new_kind(start)
    return {
        read_task = read_task, prepare = prepare, find_lenders = base.find_own_task,
        start = start, cancel = cancel, stop = stop, count = count,
    }
end

local INLINE, FIBERS = new_kind(start_inline), new_kind(start_on_fiber)

local function new(kind, size, queue)
    return base.new(kind, size, queue, {
        _line = {}, _first = 1, _last = 0,
        _counts = {
            size = size, workers = 0, queued = 0, running = 0, submitted = 0, completed = 0,
            failed = 0, cancelled = 0, stolen = 0,
        },
    })
end

---@return fiber.Executor
function in_state.new_inline()
    return new(INLINE, math.huge, nil)
end

---@param size integer?
---@param queue integer?
---@return fiber.Executor
function in_state.new_fibers(size, queue)
    return new(FIBERS, size or math.huge, queue)
end

return in_state
