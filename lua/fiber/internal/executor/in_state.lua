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
---@field _line table<integer, fiber.Job> From `_first` to `_last`, with gaps.
---@field _first integer
---@field _last integer
---@field _held integer Queued jobs that are no daemon's.
---@field _has_had_daemons? boolean
---@field _none_held? fiber.core.Latch Set while a fiber holds the process for those jobs.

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

local function prepare_item(call, fn, item)
    return prepare(call, fn, item)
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
    if job.is_daemon then
        self._has_had_daemons = true
    else
        self._held = self._held + 1
    end
end

---@param self fiber.LocalExecutor
---@param job fiber.Job
---@param state 'running'|'cancelled'|'failed'
local function dequeue(self, job, state)
    self._held = self._held - (job.is_daemon and 0 or 1)
    if self._held == 0 and self._none_held then
        self._none_held:open()
        self._none_held = nil
    end
    recount(self, 'queued', state)
end

---@param self fiber.LocalExecutor
---@param job fiber.Job
local function leave_line(self, job)
    if job.slot then
        self._line[job.slot], job.slot = nil, nil
    end
end

---@param self fiber.LocalExecutor
---@param job fiber.Job
local function cancel(self, job)
    if job.handle == QUEUED then
        job.request = nil
        leave_line(self, job)
        jobs.retire(job)
        dequeue(self, job, 'cancelled')
    else
        core.cancel_token(job.handle)
    end
end

---@param self fiber.LocalExecutor
---@param job fiber.Job
---@param is_inline boolean
---@param ok boolean
---@return boolean was_interrupted Whether its error is meant to unwind more than the task.
---@return any ... That error, and its traceback.
local function conclude(self, job, is_inline, ok, ...)
    local was_interrupted = not ok
        and (failures.is_own_cancellation((...)) or is_inline and failures.is_interruption((...)))
    job.is_accounted_for = was_interrupted
    local was_cancelled = job.is_settled or was_interrupted
    family.leave(job)
    if was_cancelled then
        jobs.cancel_all(job.subtasks)
    end
    jobs.settle(job, ok, ...)
    jobs.retire(job)
    recount(self, 'running', was_cancelled and 'cancelled' or ok and 'completed' or 'failed')
    return was_interrupted, ...
end

---Runs a job, whose place is counted in `_busy`, in the running fiber.
---@param self fiber.LocalExecutor
---@param job fiber.Job
---@param is_inline boolean
local function run(self, job, is_inline)
    local request = job.request
    job.request, job.handle = nil, core.new_token()
    dequeue(self, job, 'running')
    family.enter(job)
    return conclude(self, job, is_inline, core.try(core.under_token, function()
        return code.resolve(request[1])(vm.unpack(request, 2, request.n))
    end, job.handle))
end

---@param self fiber.LocalExecutor
---@param job fiber.Job
local function start_inline(self, job)
    enqueue(self, job)
    self._busy = self._busy + 1
    local was_interrupted, err, traceback = run(self, job, true)
    if was_interrupted and failures.is_interruption(err) then
        core.rethrow(err, traceback)
    elseif was_interrupted then
        core.testcancel()
    end
end

---If a place is free, gives it to the next job and returns that.
---@param self fiber.LocalExecutor
---@return fiber.Job?
local function take(self)
    while self._busy < self._size and self._first <= self._last do
        local job = self._line[self._first]
        self._first = self._first + 1
        if job then
            leave_line(self, job)
            self._busy = self._busy + 1
            return job
        end
    end
end

---@param self fiber.LocalExecutor
---@param job fiber.Job
local function put_first(self, job)
    self._first = self._first - 1
    self._line[self._first], job.slot = job, self._first
end

---For the end of the script, when daemons are dismissed.
---@param self fiber.LocalExecutor
local function drop_daemons(self)
    for _, job in pairs(self._line) do
        if job.is_daemon then
            jobs.cancel(job)
        end
    end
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
            run(self, job, false)
        end
        -- A task that has cancelled its whole fiber must not spoil the next.
        job = not core.is_cancelled() and take(self) or nil
    end
    self._counts.workers = self._counts.workers - 1
    if core.is_cancelled() and core.inspect(core.self()).is_dismissed then
        drop_daemons(self)
    end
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
            dequeue(self, job, 'failed')
        end
    end
end

---Daemons may have all the places, and their fibers do not keep the process alive for the queue.
---@param self fiber.LocalExecutor
local function hold_process(self)
    local none_held = core.latch()
    if pcall(core.new, none_held.wait, none_held) then
        self._none_held = none_held
    end
end

---@param self fiber.LocalExecutor
---@param job fiber.Job
local function start_on_fiber(self, job)
    enqueue(self, job)
    self._last = self._last + 1
    self._line[self._last], job.slot = job, self._last
    staff(self)
    if job.slot and not job.is_daemon and self._has_had_daemons and not self._none_held then
        hold_process(self)
    end
end

---It goes first, so that what has begun ends before more begins.
---@param self fiber.LocalExecutor
---@param job fiber.Job
local function hasten(self, job)
    if job.slot and job.lenders then
        leave_line(self, job)
        put_first(self, job)
    end
    staff(self)
end

local function new_kind(start)
    return {
        read_task = read_task, prepare = prepare, prepare_item = prepare_item,
        find_parents = base.find_own_task, start = start, hasten = hasten, cancel = cancel,
        stop = stop, count = count,
    }
end

local INLINE, FIBERS = new_kind(start_inline), new_kind(start_on_fiber)

local function new(kind, size, queue)
    return base.new(kind, size, queue, {
        _line = {}, _first = 1, _last = 0, _held = 0,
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
