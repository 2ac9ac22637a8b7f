-- The interface that all executors have.
local check = require('fiber.base.check')
local errors = require('fiber.base.errors')
local exclusively = require('fiber.executor.exclusively')
local fiber = require('fiber')
local jobs = require('fiber.executor.job')
local lowlevel = require('fiber.lowlevel')
local mapping = require('fiber.executor.mapping')
local submit_in_scope = require('fiber.executor.scoped')
local tasks = require('fiber.executor.task')

---What differs from one kind to another. `accept` to `drop_daemons` are called exclusively.
---@class fiber.ExecutorKind
---@field read_task fun(call: string, name: string, fn: any): any Raises for one that it cannot run.
---@field prepare fun(call: string, task: any, ...: any): any Makes a request.
---@field accept fun(self: any, job: fiber.Job)
---@field hasten? fun(self: any, job: fiber.Job) Hears of a wait for an unsettled subtask.
---@field cancel fun(self: any, job: fiber.Job)
---@field stop fun(self: any) Resolves `_stopped` once all that was accepted has ended.
---@field cancel_all? fun(self: any, is_final: boolean) For lowlevel.on_cancel_all.
---@field drop_daemons? fun(self: any) For lowlevel.on_idle.
---@field count fun(self: any): integer, ... The figures that `stats` names.
---@field is_remote? boolean
---@field run_in_caller? fun(self: any, job: fiber.Job)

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
---@field _running table<fiber.RunningTask, true> Its tasks in this Lua state.
---@field _busy integer The places that those hold.
---@field _tickets? fiber.Channel Has a message for each job that counts towards the bound.
---@field _is_own? boolean Whether this Lua state is one of its workers.
---@field _counts_tasks? boolean If so, each item of a mapping is a task of its own.
---@field _is_closed boolean
---@field _maps integer The calls of `map` under way. They were accepted whole, so a close waits.
---@field _stopped fiber.Future
---@field _is_changing boolean
---@field _put_off table[]
local Executor = {}

local metatable = {__index = Executor, __name = 'fiber.executor'}

---@param job fiber.Job
---@param ok boolean
local function deliver_to_future(job, ok, ...)
    lowlevel.pass_marks(job.future, job.marks)
    if ok then
        return lowlevel.resolve(job.future, ...)
    end
    local err, traceback = ...
    lowlevel.reject(job.future, err, traceback, job.is_accounted_for == true)
end

---@param call string
---@param self fiber.Executor
---@return fiber.Job
local function new_job(call, self, fn, ...)
    local request = self._kind.prepare(call, self._kind.read_task(call, 'fn', fn), ...)
    local job = jobs.new(self, request, deliver_to_future)
    job.future = lowlevel.future(jobs.cancel, job, jobs.hasten)
    return job
end

---Has `fn(...)` run. Waits only while the `queue` bound is reached.
---@param fn fiber.Task
---@param ... any
---@return fiber.Future
function Executor:submit(fn, ...)
    check.self('executor:submit', self, metatable, 'fiber.executor')
    local job = new_job('executor:submit', self, fn, ...)
    jobs.submit('executor:submit', job)
    return job.future
end

---@param self fiber.Executor
local function stop(self)
    if not self._stopped:is_done() and self._maps == 0 then
        self._kind.stop(self)
    end
    self._is_closed = true
    if self._tickets then
        self._tickets:close()
    end
end

---@param self fiber.Executor
local function end_map(self)
    self._maps = self._maps - 1
    if self._is_closed and self._maps == 0 then
        exclusively(self, stop)
    end
end

---Calls `fn` with each item, and waits for all. The first failure cancels the rest and is raised.
---@param list any[]
---@param fn fiber.Task
---@return any[] results The first result for each item, at the item's position.
function Executor:map(list, fn)
    check.self('executor:map', self, metatable, 'fiber.executor')
    self._maps = self._maps + 1
    return lowlevel.finally(end_map, self, mapping.map, 'executor:map', self, list, fn)
end

---For `for i, result in ...`: the first result of `fn` for each item, in the order of `source`.
---A failure is raised after the results that come before it.
---@param source fiber.Channel|fun(): any
---@param fn fiber.Task
---@param options? {window: integer?} The most items that are taken and not yet given back.
---@return fun(): integer?, any
---@return any ...
function Executor:imap(source, fn, options)
    check.self('executor:imap', self, metatable, 'fiber.executor')
    return mapping.imap('executor:imap', self, source, fn, options)
end

---For the stages of a scope.
Executor._new_crew = mapping.new_crew

---For scope:submit.
---@param scope fiber.Scope
---@param fn fiber.Task
---@return fiber.Future
function Executor:_submit_in(scope, fn, ...)
    return submit_in_scope(scope, new_job('scope:submit', self, fn, ...))
end

---@return fiber.ExecutorStats
function Executor:stats()
    check.self('executor:stats', self, metatable, 'fiber.executor')
    local workers, queued, running, completed, failed, cancelled, stolen = self._kind.count(self)
    return {
        size = self._size, workers = workers, queued = queued, running = running, stolen = stolen,
        completed = completed, failed = failed, cancelled = cancelled,
        submitted = queued + running + completed + failed + cancelled,
    }
end

---Refuses new tasks, and waits until those that were accepted have ended.
function Executor:close()
    check.self('executor:close', self, metatable, 'fiber.executor')
    if self._is_own or tasks.find(self) then
        errors.misuse('executor:close: a task cannot close the executor that runs it')
    end
    exclusively(self, stop)
    self._stopped:await()
end

metatable.__close = Executor.close

---@type table<fiber.Executor, true>
local executors = setmetatable({}, {__mode = 'k'})

local function tell_all(event)
    return function(detail)
        for executor in pairs(executors) do
            if executor._kind[event] then
                exclusively(executor, executor._kind[event], detail)
            end
        end
    end
end

lowlevel.on_idle(tell_all('drop_daemons'))
lowlevel.on_cancel_all(tell_all('cancel_all'))

local base = {}

---@param kind fiber.ExecutorKind
---@param size number
---@param queue integer?
---@param fields table Those of the kind.
---@return any executor
function base.new(kind, size, queue, fields)
    fields._kind, fields._size, fields._running, fields._busy = kind, size, {}, 0
    fields._tickets = queue and size < math.huge and fiber.channel(size + queue) or nil
    fields._is_closed, fields._stopped, fields._maps = false, lowlevel.future(), 0
    fields._is_changing, fields._put_off = false, {}
    if fields._tickets then
        lowlevel.name_waits(fields._tickets, 'executor:submit')
    end
    executors[fields] = kind.cancel_all and true
    return setmetatable(fields, metatable)
end

return base
