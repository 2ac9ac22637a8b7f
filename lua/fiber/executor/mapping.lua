-- `map` and `imap`, and the workers of a mapping as the tasks of an executor.
local check = require('fiber.base.check')
local code = require('fiber.executor.code')
local engine = require('fiber.compose.mapping')
local errors = require('fiber.base.errors')
local fiber = require('fiber')
local jobs = require('fiber.executor.job')
local lowlevel = require('fiber.lowlevel')
local remote_crew = require('fiber.executor.remote_crew')
local tasks = require('fiber.executor.task')
local vm = require('fiber.base.vm')

local mapping = {}

-- For `imap`: on an executor with no `size`, and the default `window` at least.
local UNSIZED_WORKERS, LEAST_WINDOW, WIDEST_WINDOW = 64, 256, 1000000000

---@class fiber.ExecutorCrew: fiber.Crew
---@field executor fiber.Executor
---@field jobs table<fiber.Job, fiber.Job> Those that their executor is not yet rid of.
---@field [any] any
local Crew = {}
Crew.__index = Crew

---Also gets the failure of a worker's clean-up, once that is cancelled.
---@param job fiber.Job|table
local function deliver(job, ok, err, traceback)
    local position = job.position
    if not ok and type(err) == 'table' and rawget(err, 'is_from_worker') then
        position, err = err.position, err.error
    end
    if job.marks then
        job.owner.crew.marks[job.marks] = true
    end
    job.owner:end_worker(position, ok, err, traceback)
end

---@param job fiber.Job|table
local function on_retired(job)
    local crew = job.owner.crew
    crew.jobs[job] = nil
    if crew.is_idle and not next(crew.jobs) then
        lowlevel.resolve(crew.is_idle)
    end
end

---@param owner fiber.Mapping
---@param quota number
function Crew:start(owner, quota)
    ---@type fiber.Job|table
    local job = jobs.new(self.executor, nil, deliver)
    job.owner, job.on_retired, job.on_late_failure = owner, on_retired, deliver
    job.is_of_map = self.is_of_map
    -- An inline worker runs in the driver, which gives no result out meanwhile.
    quota = (self.executor._counts_tasks or self.executor._kind.run_in_caller) and 1 or quota
    job.request, self.has_groups = self.prepare(owner, job, quota), self.has_groups or quota > 1
    self.jobs[job] = job
    local ok, err, traceback = lowlevel.try(jobs.submit, self.call, job)
    if not ok then
        self.jobs[job] = job.handle and job
        lowlevel.rethrow(err, traceback)
    end
end

function Crew:before_wait()
    for job in next, self.jobs do
        jobs.hasten(job)
    end
end

---@param is_complete boolean
function Crew:stop(is_complete)
    self.is_idle = lowlevel.future()
    -- If one worker has done the items of another, that may still be queued behind other tasks.
    if not is_complete or self.has_groups then
        jobs.cancel_all(self.jobs)
    end
    if next(self.jobs) then
        self.is_idle:await()
    end
    for marks in next, self.marks do
        lowlevel.mark(marks)
    end
    if self.args then
        self.args:close()
    end
end

local function work_locally(owner, job, quota, task, args, between_items)
    owner:work(job, quota, engine.bind(code.resolve(task), args), between_items)
end

---@param executor fiber.Executor
---@param call string
---@param fn fiber.Task
---@param args fiber.Packed?
---@param workers integer
---@param has_results boolean
---@return fiber.ExecutorCrew
function mapping.new_crew(executor, call, fn, args, workers, has_results)
    local kind = executor._kind
    local task = kind.read_task(call, 'fn', fn)
    if executor._is_closed and not (executor._is_own or tasks.find(executor)) then
        errors.misuse('%s: the executor is closed', call)
    end
    local crew = setmetatable({call = call, executor = executor, jobs = {}, marks = {}}, Crew)
    if kind.run_in_caller then
        crew.most_running = 1
    elseif executor._tickets then
        -- No result goes out while the driver waits for room.
        crew.most_running = math.min(workers, executor._tickets:size())
    elseif workers >= executor._size then
        -- The pool itself bounds them, and queued workers keep it going while the driver is busy.
        crew.most_running = 2 * workers
    end
    if kind.is_remote then
        remote_crew.equip(crew, task, args, has_results)
    else
        -- An inline task has no fiber of its own, whose storage could be cleared.
        local between_items = kind.run_in_caller and fiber.testcancel or lowlevel.next_task
        function crew.prepare(owner, job, quota)
            return kind.prepare(call, work_locally, owner, job, quota, task, args, between_items)
        end
    end
    return crew
end

---@param self fiber.Mapping
---@param results any[]
local function gather_results(self, results)
    local position, result = self:next()
    while position do
        results[position] = result
        position, result = self:next()
    end
end

---@param executor fiber.Executor
---@param unsized integer
local function count_workers(executor, unsized)
    return executor._size < math.huge and executor._size or unsized
end

---@param call string
---@param executor fiber.Executor
---@return any[]
function mapping.map(call, executor, list, fn)
    check.list(call, 'list', list)
    local workers, results = count_workers(executor, #list), {}
    local crew = mapping.new_crew(executor, call, fn, nil, workers, true)
    crew.is_of_map = true
    local self = engine.new(call, list, crew, workers, #list + 1, true)
    self:run(gather_results, self, results)
    return results
end

---A loop over `imap` may be left at any time, and LuaJIT's `for` does not say so. So the work hangs
---from this fiber, which the region around the call of `imap` cancels.
---@param self fiber.Mapping
---@param has_ended fiber.Future
local function keep(self, has_ended)
    self.region:run(function()
        lowlevel.resolve(self.has_begun)
        lowlevel.try(has_ended.await, has_ended)
        self:fail(0, errors.cancelled())
        self:stop()
    end)
    lowlevel.resolve(self.has_stopped)
end

---@param call string
---@param executor fiber.Executor
---@return fun(): integer?, any
---@return nil, nil
---@return table closer For the `for` of Lua 5.4.
function mapping.imap(call, executor, source, fn, options)
    if not check.is_channel(source) and type(source) ~= 'function' then
        check.fail(call, 'source', 'a channel or an iterator function', source)
    end
    local workers = count_workers(executor, UNSIZED_WORKERS)
    local window = check.options(call, options, {window = true}).window
    window = window ~= nil and check.count(call, 'window', window, 1, WIDEST_WINDOW)
    workers = window and executor._size == math.huge and window or workers
    local self = engine.new(call, source, mapping.new_crew(executor, call, fn, nil, workers, true),
        workers, window or math.max(LEAST_WINDOW, 2 * workers), true)
    local has_ended = lowlevel.future()
    self.is_asked, self.region = false, lowlevel.cancel_scope()
    self.has_begun, self.has_stopped = lowlevel.future(), lowlevel.future()
    lowlevel.background(keep, self, has_ended):set_daemon(true)

    local function finish()
        lowlevel.resolve(has_ended)
    end

    local advance, is_waiting = self.advance, false

    local function ask(slot)
        self.has_begun:await()
        self.is_asked = not self.is_stopped
        advance(self, slot)
    end

    -- Items are taken only meanwhile, so that none is once the loop has been left.
    function self.advance(_, slot)
        if is_waiting then
            errors.misuse('%s: the iterator is already waiting for its next result', call)
        elseif self.is_stopped and self.given == self.taken and not self.has_more then
            return
        end
        is_waiting = true
        local ok, err, traceback = lowlevel.try(ask, slot)
        is_waiting, self.is_asked = false, false
        if not ok or self.results[slot] == nil then
            finish()
            fiber.shield(self.has_stopped.await, self.has_stopped)
        end
        if not ok then
            lowlevel.rethrow(err, traceback)
        end
    end

    -- Only the iterator holds this, so they are collected together.
    local loop = {self, vm.on_collect(finish)}

    local function next_result()
        return loop[1]:next()
    end

    return engine.counting(next_result), nil, nil, setmetatable({}, {__close = finish})
end

return mapping
