-- What a worker's main fiber does: it gives each task a fiber, and takes the answers to subtasks.
local code = require('fiber.internal.executor.code')
local core = require('fiber.core')
local family = require('fiber.internal.executor.family')
local jobs = require('fiber.internal.executor.job')
local message = require('fiber.internal.executor.message')
local threads = require('fiber.internal.executor.threads')
require('fiber')

local thread = core.thread
local ANSWER, TASK, END = thread.ANSWER, thread.TASK, thread.END

local function call(dump, ...)
    return code.load(dump)(...)
end

---@param pool fiber.ThreadExecutor
---@param handle lightuserdata
local function run_task(pool, handle)
    local port, task = pool._port, {executor = pool, token = nil, loans = 0}
    family.enter(task)
    local ok, answer, traceback = core.try(family.under, function()
        return message.encode_results(call(port:begin(handle)))
    end, task.token)
    if not ok then
        local is_encoded, bytes = pcall(message.encode_failure, answer, traceback)
        answer = is_encoded and bytes or nil
    end
    local was_cancelled = port:answer(handle, ok, answer)
    family.leave(task)
    if was_cancelled then
        jobs.cancel_all(task.subtasks)
    end
end

---@param pool fiber.ThreadExecutor
---@param handle lightuserdata
local function start_task(pool, handle)
    pool._busy = pool._busy + 1
    local has_started, err = pcall(core.create, run_task, pool, handle)
    if not has_started then
        pool._busy = pool._busy - 1
        pool._port:answer(handle, false, message.encode_failure(err))
    end
end

---Runs `init` on a fiber, so that the pool can still be heard to stop.
---@param port fiber.core.Port
---@param init string
---@return boolean is_ready
---@return string? failure
local function set_up(port, init)
    local has_ended, failure
    core.create(function()
        local ok, err, traceback = core.try(call, init)
        has_ended, failure = true, not ok and message.encode_failure(err, traceback) or nil
        port:nudge()
    end)
    while not has_ended do
        if port:receive({}, false) == END then
            return false
        end
    end
    return not failure, failure
end

---@param pool fiber.ThreadExecutor
local function serve(pool)
    local port = pool._port
    repeat
        local news, subject = port:receive(pool._sent, pool._busy == 0)
        if news == TASK then
            start_task(pool, subject)
        elseif news == ANSWER then
            threads.take_answer(pool, subject)
            if pool._busy == 0 then
                -- The task that was waiting for this goes on before another is taken.
                core.yield()
            end
        end
    until news == END
end

---@param port fiber.core.Port
---@param init string?
---@param is_global boolean?
---@return string? failure The encoded error of `init`.
return function(port, init, is_global)
    local pool, publish = threads.attach(port, is_global)
    if init then
        local is_ready, failure = set_up(port, init)
        if not is_ready then
            return failure
        end
    end
    publish()
    serve(pool)
    pool._is_closed = true
end
