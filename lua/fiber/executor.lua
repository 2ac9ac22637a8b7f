-- Executors: one interface for running tasks in the caller, on fibers or on OS threads.
local check = require('fiber.base.check')
local code = require('fiber.executor.code')
local in_state = require('fiber.executor.in_state')
local message = require('fiber.executor.message')
local tasks = require('fiber.executor.task')
local thread = require('fiber.executor.native')
local threads = require('fiber.executor.threads')
local vm = require('fiber.base.vm')

local MOST_THREADS, MOST_COUNTED = 1024, 1000000000
local KIB_PER_THREAD = 256

local pools = require('fiber.executor.activity').pools

---@class fiber.executor
local executor = {}

---A limit, or nil if there is none.
local function read_limit(call, name, value, least)
    if value == nil or value == math.huge then
        return nil
    end
    return check.count(call, name, value, least, MOST_COUNTED)
end

local function count_threads(call, size)
    local factor = type(size) == 'string' and tonumber(size:match('^%s*[xX]([%d.]+)%s*$') or '')
    local count = check.to_number(size)
    if size == nil or factor then
        count = math.ceil(thread.count_cores() * (factor or 1))
    end
    if not count or count < 1 or count > MOST_THREADS or count % 1 ~= 0 then
        local expected = "a whole number from 1 to %d, or a multiple of the cores such as 'x2'"
        check.fail(call, 'size', expected:format(MOST_THREADS) .. ' within that range', size)
    end
    return math.floor(count --[[@as number]])
end

---@param options fiber.ThreadPoolOptions
local function new_thread_pool(call, options, is_global)
    local size = count_threads(call, options.size)
    local queue = read_limit(call, 'queue', options.queue, 0)
    local tasks_per_thread = read_limit(call, 'tasks_per_thread', options.tasks_per_thread, 1)
    local init = options.init ~= nil and code.dump(call, 'init', options.init) or nil
    local setup = message.encode_request(call, package.path, package.cpath, size, init, is_global,
        tasks_per_thread ~= nil)
    local pool_end = thread.new_pool(size, tasks_per_thread, setup)
    -- The collector cannot see what threads cost, and would let dropped pools pile up.
    if collectgarbage and collectgarbage('isrunning') then
        vm.charge_collector(size * KIB_PER_THREAD)
    end
    return threads.new(pool_end, size, queue, tasks_per_thread ~= nil)
end

---Runs each task at once, in the caller.
---@return fiber.Executor
function executor.inline()
    return in_state.new_inline()
end

---@class fiber.FiberPoolOptions
---@field size? integer The most tasks that run at once. No limit by default.
---@field queue? integer The most that wait for their turn before `submit` waits too.

---Runs tasks on fibers of this Lua state.
---@param options? fiber.FiberPoolOptions
---@return fiber.Executor
function executor.fibers(options)
    local call = 'executor.fibers'
    options = check.options(call, options, {size = true, queue = true})
    return in_state.new_fibers(read_limit(call, 'size', options.size, 1),
        read_limit(call, 'queue', options.queue, 0))
end

---@class fiber.ThreadPoolOptions
---@field size? integer|string The most threads, or 'x2' for twice the cores. 'x1' by default.
---@field queue? integer The most tasks that wait for their turn before `submit` waits too.
---@field init? fiber.Task Called in each new thread, before its first task.
---@field tasks_per_thread? integer After so many, a thread makes way for a new one.

---Runs tasks on OS threads, each with a Lua state of its own. They start when they are needed.
---@param options? fiber.ThreadPoolOptions
---@return fiber.Executor
function executor.threads(options)
    local call = 'executor.threads'
    return new_thread_pool(call, check.options(call, options,
        {size = true, queue = true, init = true, tasks_per_thread = true}))
end

---The shared pool, with one thread per core.
---@return fiber.Executor
function executor.global()
    if not pools.global or pools.global._is_closed then
        local size = math.min(thread.count_cores(), MOST_THREADS)
        pools.global = new_thread_pool('executor.global', {size = size}, true)
    end
    return pools.global
end

---The executor that runs the calling task; nil outside one.
---@return fiber.Executor?
function executor.current()
    local task = tasks.current()
    return task and task.executor or pools.own
end

return require('fiber.base.modules').publish('fiber.executor', executor)
