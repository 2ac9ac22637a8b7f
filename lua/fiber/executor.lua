-- Executors: one interface for running tasks in the caller, on fibers or on OS threads.
local check = require('fiber.internal.check')
local family = require('fiber.internal.executor.family')
local in_state = require('fiber.internal.executor.in_state')
local new_fibers = require('fiber.internal.executor.fibers')
local threads = require('fiber.internal.executor.threads')
require('fiber')

local MOST_THREADS, MOST_COUNTED = 1024, 1000000000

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
        count = math.ceil(threads.count_cores() * (factor or 1))
    end
    if not count or count < 1 or count > MOST_THREADS or count % 1 ~= 0 then
        local expected = "a whole number from 1 to %d, or a multiple of the cores such as 'x2'"
        check.fail(call, 'size', expected:format(MOST_THREADS) .. ' within that range', size)
    end
    return math.floor(count --[[@as number]])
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
    return new_fibers(read_limit(call, 'size', options.size, 1),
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
    options = check.options(call, options,
        {size = true, queue = true, init = true, tasks_per_thread = true})
    return threads.new(call, {
        size = count_threads(call, options.size),
        queue = read_limit(call, 'queue', options.queue, 0),
        tasks_per_thread = read_limit(call, 'tasks_per_thread', options.tasks_per_thread, 1),
        init = options.init,
    })
end

---The shared pool, with one thread per core.
---@return fiber.Executor
function executor.global()
    return threads.global(MOST_THREADS)
end

---The executor that runs the calling task; nil outside one.
---@return fiber.Executor?
function executor.current()
    return family.current_executor() or threads.own_pool()
end

return executor
