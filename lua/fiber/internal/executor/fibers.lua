-- The executor that gives its queued jobs to a bounded number of fibers.
local core = require('fiber.core')
local family = require('fiber.internal.executor.family')
local in_state = require('fiber.internal.executor.in_state')
local jobs = require('fiber.internal.executor.job')

---@class fiber.FiberExecutor: fiber.LocalExecutor
---@field _line table<integer, fiber.Job> From `_first` to `_last`, with gaps.
---@field _first integer
---@field _last integer

---@param self fiber.FiberExecutor
---@param job fiber.Job
---@param slot integer
local function join_line(self, job, slot)
    self._line[slot], job.slot = job, slot
end

---@param self fiber.FiberExecutor
---@param job fiber.Job
local function leave_line(self, job)
    self._line[job.slot], job.slot = nil, nil
end

---@param self fiber.FiberExecutor
---@param job fiber.Job
local function put_first(self, job)
    self._first = self._first - 1
    join_line(self, job, self._first)
end

---If a place is free, gives it to the next job and returns that.
---@param self fiber.FiberExecutor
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

---For the end of the script, when daemons are dismissed.
---@param self fiber.FiberExecutor
local function drop_daemons(self)
    for _, job in pairs(self._line) do
        if job.is_daemon then
            jobs.cancel(job)
        end
    end
end

local staff

---A fiber runs jobs for as long as there are any, so an idle pool has no fibers.
---@param self fiber.FiberExecutor
---@param job fiber.Job?
local function work(self, job)
    while job do
        if job.is_settled then
            self._busy = self._busy - 1
        else
            job.worker = core.self()
            job.worker:set_daemon(job.is_daemon)
            in_state.run(self, job, false)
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
---@param self fiber.FiberExecutor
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
            in_state.drop(self, job, 'failed')
        end
    end
end

---@param self fiber.FiberExecutor
---@param job fiber.Job
local function start(self, job)
    in_state.accept(self, job)
    self._last = self._last + 1
    join_line(self, job, self._last)
    staff(self)
end

---@param self fiber.FiberExecutor
---@param job fiber.Job
local function cancel(self, job)
    if job.slot then
        leave_line(self, job)
    end
    in_state.cancel(self, job)
end

---It goes first, so that what has begun ends before more begins.
---@param self fiber.FiberExecutor
---@param job fiber.Job
local function hasten(self, job)
    if job.slot and job.lenders then
        leave_line(self, job)
        put_first(self, job)
    end
    staff(self)
end

---@param self fiber.FiberExecutor
local function holds_up_others(self)
    for _, job in pairs(self._line) do
        if not job.is_daemon then
            return true
        end
    end
    return false
end

-- Before daemons are dismissed, their jobs make way for others, which may still need those daemons.
require('fiber.lowlevel').on_idle(function()
    local is_held_up = {}
    for _, job in ipairs(family.list()) do
        ---@cast job fiber.Job
        local self = job.executor --[[@as fiber.FiberExecutor]]
        if job.worker and job.is_daemon and not job.is_settled then
            if is_held_up[self] == nil then
                is_held_up[self] = holds_up_others(self)
                if is_held_up[self] then
                    drop_daemons(self)
                end
            end
            if is_held_up[self] then
                job.worker:set_daemon(false)
                jobs.cancel(job)
            end
        end
    end
end)

local FIBERS = in_state.new_kind(start, cancel, hasten)

---@param size integer?
---@param queue integer?
---@return fiber.Executor
return function(size, queue)
    return in_state.new(FIBERS, size or math.huge, queue,
        {_line = {}, _first = 1, _last = 0})
end
