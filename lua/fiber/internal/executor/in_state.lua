-- Running and counting tasks in the caller's Lua state, for `inline` and `fibers`.
local base = require('fiber.internal.executor.base')
local code = require('fiber.internal.executor.code')
local core = require('fiber.core')
local family = require('fiber.internal.executor.family')
local jobs = require('fiber.internal.executor.job')
local vm = require('fiber.internal.vm')

---@class fiber.LocalExecutor: fiber.Executor
---@field _counts fiber.ExecutorStats
---@field _is_stopping? boolean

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
local function is_inside(self)
    local task = family.find(self)
    return task ~= nil, task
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
        self._stopped:resolve()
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
function in_state.accept(self, job)
    local counts = self._counts
    counts.submitted, counts.queued = counts.submitted + 1, counts.queued + 1
    job.handle = QUEUED
end

---For a job that will never run.
---@param self fiber.LocalExecutor
---@param job fiber.Job
---@param reason 'cancelled'|'failed'
function in_state.drop(self, job, reason)
    job.request = nil
    jobs.retire(job)
    recount(self, 'queued', reason)
end

---@param self fiber.LocalExecutor
---@param job fiber.Job
function in_state.cancel(self, job)
    if job.handle == QUEUED then
        in_state.drop(self, job, 'cancelled')
    else
        job.handle:cancel()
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
        and (core.is_cancellation((...)) and core.is_cancelled()
            or is_inline and core.is_interruption((...)))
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
function in_state.run(self, job, is_inline)
    local request = job.request
    family.enter(job)
    job.request, job.handle = nil, job.token
    recount(self, 'queued', 'running')
    return conclude(self, job, is_inline, core.try(family.under, function()
        return code.resolve(request[1])(vm.unpack(request, 2, request.n))
    end, job.handle))
end

---@param self fiber.LocalExecutor
---@param job fiber.Job
local function start_inline(self, job)
    in_state.accept(self, job)
    self._busy = self._busy + 1
    local was_interrupted, err, traceback = in_state.run(self, job, true)
    if was_interrupted and core.is_interruption(err) then
        core.rethrow(err, traceback)
    elseif was_interrupted then
        core.testcancel()
    end
end

---@param start fun(self: any, job: fiber.Job)
---@param cancel fun(self: any, job: fiber.Job)
---@param hasten? fun(self: any, job: fiber.Job)
---@return fiber.ExecutorKind
function in_state.new_kind(start, cancel, hasten)
    return {
        read_task = read_task, prepare = prepare, prepare_item = prepare_item,
        is_inside = is_inside, start = start, hasten = hasten, cancel = cancel,
        stop = stop, count = count,
    }
end

---@param kind fiber.ExecutorKind
---@param size number
---@param queue integer?
---@param fields table Those of the kind.
---@return fiber.Executor
function in_state.new(kind, size, queue, fields)
    fields._counts = {
        size = size, workers = 0, queued = 0, running = 0, submitted = 0, completed = 0,
        failed = 0, cancelled = 0, stolen = 0,
    }
    return base.new(kind, size, queue, fields)
end

local INLINE = in_state.new_kind(start_inline, in_state.cancel)

---@return fiber.Executor
function in_state.new_inline()
    return in_state.new(INLINE, math.huge, nil, {})
end

return in_state
