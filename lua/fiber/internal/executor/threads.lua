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

---@class fiber.ThreadExecutor: fiber.Executor
---@field _port fiber.core.Port
---@field _sent table<lightuserdata, fiber.Job> The jobs that are not answered yet.
---@field _sent_count integer
---@field _daemon_count integer Those of them that are daemons.
---@field _collector? fiber.Fiber Lives while any task is unfinished, and so holds the process.
---@field _is_stopping? boolean

local threads = {count_cores = thread.count_cores}

---`own` is the pool that this Lua state works for, once `init` has returned.
---@type {global: fiber.ThreadExecutor?, own: fiber.ThreadExecutor?, is_worker: boolean?}
local state = shared('executor_pools', {})

---@param self fiber.ThreadExecutor
---@param job fiber.Job
---@param change 1|-1
local function count_sent(self, job, change)
    local had_daemons = self._daemon_count > 0
    self._sent[job.handle] = change > 0 and job or nil
    self._sent_count = self._sent_count + change
    if job.is_daemon then
        self._daemon_count = self._daemon_count + change
    end
    if (had_daemons or job.is_daemon) and self._collector and self._sent_count > 0 then
        self._collector:set_daemon(self._daemon_count == self._sent_count)
    end
end

---@param self fiber.ThreadExecutor
---@param job fiber.Job
local function forget(self, job)
    count_sent(self, job, -1)
    job.handle = nil
    jobs.retire(job)
end

local function settle_with_answer(job, was_read, ...)
    if was_read then
        return jobs.settle(job, ...)
    end
    jobs.settle(job, false, ...)
end

---Settles the job whose answer the port has just received.
---@param self fiber.ThreadExecutor
---@param task lightuserdata
function threads.take_answer(self, task)
    local job, port = self._sent[task], self._port
    -- A worker also gets the answers that were meant for one that broke down before it.
    if job then
        forget(self, job)
        settle_with_answer(job, pcall(port.read_answer, port))
    end
end

---@param self fiber.ThreadExecutor
local function take_answers(self)
    local port = self._port
    repeat
        local news, task = port:receive()
        if news == ANSWER then
            threads.take_answer(self, task)
        end
    until news == END
end

---@param self fiber.ThreadExecutor
local function collect(self)
    if not pcall(take_answers, self) then
        -- The script has ended, and daemons are dismissed.
        for _, job in pairs(self._sent) do
            if job.is_daemon then
                jobs.cancel(job)
            end
        end
        core.shield(take_answers, self)
    end
    self._collector = nil
    if self._is_stopping then
        self._port:join()
        self._stopped:open()
    end
end

---@param self fiber.ThreadExecutor
local function ensure_collector(self)
    self._collector = self._collector or core.new(collect, self)
end

---@param self fiber.ThreadExecutor
---@param job fiber.Job
local function send(self, job)
    job.handle, job.request = self._port:submit(job.request), nil
    count_sent(self, job, 1)
end

---@param self fiber.ThreadExecutor
---@param job fiber.Job
local function collect_and_send(self, job)
    ensure_collector(self)
    -- Nothing keeps a worker alive, so the pools that it makes must stop when it does.
    job.is_daemon = job.is_daemon or state.is_worker
    send(self, job)
end

---@param self fiber.ThreadExecutor
---@param job fiber.Job
local function send_and_help(self, job)
    send(self, job)
    self._port:nudge()
end

local function new_kind(start, find_lenders)
    local kind = {read_task = code.dump, find_lenders = find_lenders}

    function kind.prepare(call, dump, ...)
        return message.encode(call, 'argument', dump, ...)
    end

    function kind.start(self, job)
        local has_started, err = pcall(start, self, job)
        if not has_started then
            jobs.settle(job, false, err)
            jobs.retire(job)
        end
    end

    function kind.cancel(self, job)
        if self._port:cancel(job.handle) then
            forget(self, job)
        end
    end

    function kind.stop(self)
        ensure_collector(self)
        self._is_stopping = true
        self._port:close()
    end

    function kind.count(self)
        return self._port:count()
    end

    return kind
end

local OWNER = new_kind(collect_and_send, function() return nil end)

local WORKER = new_kind(send_and_help, function(self)
    if self._is_closed then
        errors.misuse('executor: the worker is stopping')
    end
    -- A fiber that a task has started does not tell which task that was.
    return base.find_own_task(self) or family.list(self)
end)

local function new(kind, port, size, queue)
    return base.new(kind, size, queue,
        {_port = port, _sent = {}, _sent_count = 0, _daemon_count = 0})
end

---@param call string
---@param options {size: integer, queue: integer?, tasks_per_thread: integer?, init: any}
---@param is_global? boolean
---@return fiber.ThreadExecutor
function threads.new(call, options, is_global)
    local init = options.init ~= nil and code.dump(call, 'init', options.init) or nil
    local setup = message.encode(call, 'path', package.path, package.cpath, init, is_global)
    local port = thread.new_pool(options.size, options.tasks_per_thread, setup)
    return new(OWNER, port, options.size, options.queue)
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
    local self = new(WORKER, port, port:count().size, nil)
    state.is_worker = true
    return self, function()
        state.own, state.global = self, is_global and self or nil
    end
end

return threads
