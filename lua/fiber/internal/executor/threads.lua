-- The executors that send tasks to a pool of threads: its owner's, and each worker's for subtasks.
local base = require('fiber.internal.executor.base')
local code = require('fiber.internal.executor.code')
local core = require('fiber.core')
local errors = require('fiber.internal.errors')
local family = require('fiber.internal.executor.family')
local jobs = require('fiber.internal.executor.job')
local message = require('fiber.internal.executor.message')
local shared = require('fiber.internal.shared')

local thread = core.thread
local ANSWER, END = thread.ANSWER, thread.END

local KIB_PER_THREAD = 256

---@class fiber.ThreadExecutor: fiber.Executor
---@field _port fiber.core.Port
---@field _sent table<lightuserdata, fiber.Job> The jobs that are not answered yet.
---@field _sent_count integer
---@field _daemon_count integer Those of them that are daemons.
---@field _collector? fiber.Fiber Lives while any task is unfinished, and so holds the process.
---@field _is_daemon boolean Whether all of them are, and so the collector.

local threads = {count_cores = thread.count_cores}

---`own` is the pool that this Lua state works for, once `init` has returned.
---@type {global: fiber.ThreadExecutor?, own: fiber.ThreadExecutor?, is_worker: boolean?}
local state = shared('executor_pools', {})

---The collector is a daemon while all the tasks that it waits for are.
---@param self fiber.ThreadExecutor
---@param job fiber.Job
---@param change 1|-1
local function count_sent(self, job, change)
    local total = self._sent_count + change
    local daemon_count = self._daemon_count + (job.is_daemon and change or 0)
    local is_daemon = total > 0 and daemon_count == total
    if is_daemon ~= self._is_daemon and self._collector then
        self._collector:set_daemon(is_daemon)
    end
    self._sent_count, self._daemon_count, self._is_daemon = total, daemon_count, is_daemon
end

local function conclude(self, job, was_read, ...)
    count_sent(self, job, -1)
    jobs.retire(job)
    if self._collector and not (was_read and (...)) then
        -- A report of the failure will name this fiber.
        self._collector:name('executor')
    end
    if was_read then
        return jobs.settle(job, ...)
    end
    return jobs.settle(job, false, ...)
end

---Settles the job whose answer the port has just received.
---@param self fiber.ThreadExecutor
---@param job fiber.Job? A worker also gets the answers for one that broke down before it.
function threads.take_answer(self, job)
    if job then
        return conclude(self, job, pcall(self._port.read_answer, self._port))
    end
end

---@param self fiber.ThreadExecutor
local function take_answers(self)
    local port, sent = self._port, self._sent
    repeat
        local news, job = port:receive(sent)
        if news == ANSWER then
            threads.take_answer(self, job)
        end
    until news == END
end

---For the end of the script, when daemons are dismissed.
---@param self fiber.ThreadExecutor
local function dismiss_daemons(self)
    local daemons = {}
    for _, job in pairs(self._sent) do
        daemons[job] = job.is_daemon or nil
    end
    jobs.cancel_all(daemons)
    core.shield(take_answers, self)
end

---@param self fiber.ThreadExecutor
local function collect(self)
    local ok, err = pcall(take_answers, self)
    if not ok and core.is_cancellation(err) then
        ok, err = pcall(dismiss_daemons, self)
    end
    self._collector = nil
    if not ok then
        core.raise(err)
    elseif self._is_closed then
        self._port:join()
        self._stopped:resolve()
    end
end

---@param self fiber.ThreadExecutor
---@param job fiber.Job
local function cancel(self, job)
    if self._sent[job.handle] == job and self._port:cancel(self._sent, job.handle) then
        count_sent(self, job, -1)
        jobs.retire(job)
    end
end

---The task goes first, so that a thread can work on it during the rest.
---@param self fiber.ThreadExecutor
---@param job fiber.Job
local function send(self, job)
    job.handle, job.request = self._port:submit(job.request), nil
    self._sent[job.handle] = job
    -- Nothing keeps a worker alive, so the pools that it makes must stop when it does.
    job.is_daemon = job.is_daemon or state.is_worker
    count_sent(self, job, 1)
    if self ~= state.own and not self._collector then
        self._collector = core.new(collect, self)
        if self._is_daemon then
            self._collector:set_daemon(true)
        end
    end
end

---@param self fiber.ThreadExecutor
---@param job fiber.Job
local function start(self, job)
    local is_sent, err = pcall(send, self, job)
    if not is_sent then
        jobs.settle(job, false, err)
        jobs.retire(job)
        cancel(self, job)
    end
end

---@param self fiber.ThreadExecutor
---@param job fiber.Job
local function hasten(self, job)
    if self._sent[job.handle] == job then
        self._port:hasten(job.handle)
    end
end

---@param self fiber.ThreadExecutor
local function stop(self)
    self._collector = self._collector or core.new(collect, self)
    self._port:close()
end

---@param self fiber.ThreadExecutor
local function count(self)
    return self._port:count()
end

---@param self fiber.ThreadExecutor
local function is_inside(self)
    if self ~= state.own then
        return false
    elseif self._is_closed then
        errors.misuse('executor: the worker is stopping')
    end
    return true, family.find(self)
end

---@type fiber.ExecutorKind
local THREADS = {
    read_task = code.dump, prepare = message.encode_arguments, prepare_item = message.encode_item,
    is_inside = is_inside, start = start, hasten = hasten, cancel = cancel, stop = stop,
    count = count,
}

local function new(port, size, queue)
    return base.new(THREADS, size, queue,
        {_port = port, _sent = {}, _sent_count = 0, _daemon_count = 0, _is_daemon = false})
end

---@param call string
---@param options {size: integer, queue: integer?, tasks_per_thread: integer?, init: any}
---@param is_global? boolean
---@return fiber.ThreadExecutor
function threads.new(call, options, is_global)
    local init = options.init ~= nil and code.dump(call, 'init', options.init) or nil
    local setup = message.encode_arguments(call, package.path, package.cpath, init, is_global)
    local port = thread.new_pool(options.size, options.tasks_per_thread, setup)
    -- The garbage collector cannot see what threads cost, and would let dropped pools pile up.
    if collectgarbage('isrunning') then
        collectgarbage('step', options.size * KIB_PER_THREAD)
    end
    return new(port, options.size, options.queue)
end

---@param most_threads integer
---@return fiber.Executor
function threads.global(most_threads)
    if not state.global or state.global._is_closed then
        local size = math.min(thread.count_cores(), most_threads)
        state.global = threads.new('executor.global', {size = size}, true)
    end
    return state.global
end

---@return fiber.Executor?
function threads.own_pool()
    return state.own
end

---Makes this Lua state a worker's.
---@param port fiber.core.Port
---@param is_global boolean?
---@return fiber.ThreadExecutor pool
---@return fun() publish Lets current() and global() give it out.
function threads.attach(port, is_global)
    local self = new(port, port:count().size, nil)
    state.is_worker = true
    return self, function()
        state.own, state.global = self, is_global and self or nil
    end
end

return threads
