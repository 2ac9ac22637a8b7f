-- What the thread pools of this Lua state are doing, for dumps and for the virtual clock.
local thread = require('fiber.core').thread

local activity = {
    ---`own` is the pool that this Lua state works for, once `init` has returned.
    ---@type {global: fiber.Executor?, own: fiber.Executor?}
    pools = {},
}

---The pools that have a task which is unfinished, or whose answer has not been taken.
---@type table<fiber.ThreadExecutor, true>
activity.busy = {}

---Whether a task may answer without any help from this thread.
---@return boolean
function activity.is_busy()
    return next(activity.busy) ~= nil and not thread.are_all_parked()
end

---@class fiber.ThreadTask
---@field name string 'module.function', or the file and line of the function.
---@field pool string
---@field thread integer Its number in the pool.
---@field seconds number Since it started.

---Subtasks are included. The oldest comes first.
---@return fiber.ThreadTask[]
function activity.list_running()
    local list = {}
    for pool in pairs(activity.busy) do
        for _, task in ipairs(pool._end:list_running()) do
            list[#list + 1] = {
                name = require('fiber.executor.code').name_of(task[1]),
                pool = tostring(pool), thread = task[2], seconds = task[3],
            }
        end
    end
    table.sort(list, function(a, b) return a.seconds > b.seconds end)
    return list
end

return activity
