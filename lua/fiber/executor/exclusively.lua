-- Keeps finalizers out of an executor's bookkeeping.
--
-- A finalizer can run between any two lines, and may submit, cancel or close. So each change to an
-- executor's lists and counts goes through this function. One that comes while another is under way
-- is put off until that has ended, which is before any fiber can look.
local vm = require('fiber.base.vm')

---@param executor fiber.Executor
local function catch_up(executor)
    local changes = executor._put_off
    executor._put_off = {}
    for _, change in ipairs(changes) do
        change[1](executor, change[2], change[3])
    end
end

---@param executor fiber.Executor
local function apply(executor, change, first, second)
    executor._is_changing = true
    local ok, result, detail = pcall(change, executor, first, second)
    executor._is_changing = false
    if executor._put_off[1] then
        apply(executor, catch_up)
    end
    if not ok then
        error(result, 0)
    end
    return result, detail
end

---Calls `change(executor, first, second)`, which must not wait. Returns two of its results, or
---nothing if it is put off.
---@param executor fiber.Executor
---@param change fun(executor: any, first: any, second: any): any, any
---@return any, any
return function(executor, change, first, second)
    if executor._is_changing or executor._put_off[1] then
        return vm.append(executor._put_off, {change, first, second})
    end
    return apply(executor, change, first, second)
end
