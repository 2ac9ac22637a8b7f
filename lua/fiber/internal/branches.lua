-- Side stacks for resumables. A few are kept for reuse, since mapping one costs far more than a
-- short resumable does.
local core = require('fiber.core')
local settings = require('fiber.internal.settings')
local shared = require('fiber.internal.shared')

local MOST_IDLE = 16

local pool = shared('branches', {idle = {}, stack_sizes = setmetatable({}, {__mode = 'k'})})

local branches = {}

---@param fn? function
---@return boolean can_go_on
local function call(fn, ...)
    if not fn then
        return false
    end
    fn(...)
    return core.reset_thread()
end

---No closure over the branch: a trace of LuaJIT would keep that, and so its resumable, alive.
---@param branch fiber.core.Branch
local function serve(branch)
    repeat until not call(core.suspend_branch(branch))
end

---@param branch fiber.core.Branch?
local function is_outdated(branch)
    return pool.stack_sizes[branch] ~= settings.current.stack_size
end

---An idle branch. Entered with a function and arguments, it makes that call and is idle again,
---unless the call has left a debug hook on it. Then, or if it is entered with nothing, it ends.
---@return fiber.core.Branch
function branches.take()
    while #pool.idle > 0 do
        local idle = table.remove(pool.idle)
        if not is_outdated(idle) then
            return idle
        end
        core.enter_branch(idle)
    end
    local branch = core.new_branch(serve)
    local is_idle, err = core.enter_branch(branch)
    if not is_idle then
        core.raise(err)
    end
    pool.stack_sizes[branch] = settings.current.stack_size
    return branch
end

---@param branch fiber.core.Branch?
function branches.give_back(branch)
    if #pool.idle < MOST_IDLE then
        table.insert(pool.idle, branch)
    else
        core.enter_branch(branch)
    end
end

return branches
