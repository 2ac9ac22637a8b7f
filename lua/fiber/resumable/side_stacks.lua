-- Side stacks for resumables. A few are kept for reuse, since mapping one costs far more than a
-- short resumable does.
local core = require('fiber.core')
local settings = require('fiber.base.settings')

local MOST_IDLE = 16

local kept = {idle = {}, stack_sizes = setmetatable({}, {__mode = 'k'})}

local side_stacks = {}

---@param fn? function
---@return boolean can_go_on
local function call(fn, ...)
    if not fn then
        return false
    end
    fn(...)
    return core.side_stack.reset_thread()
end

---No closure over the side stack: a trace of LuaJIT would keep that, and so its resumable, alive.
---@param stack fiber.core.SideStack
local function serve(stack)
    repeat until not call(core.side_stack.suspend(stack))
end

---@param stack fiber.core.SideStack?
local function is_outdated(stack)
    return kept.stack_sizes[stack] ~= settings.current.stack_size
end

---An idle side stack. Entered with a function and arguments, it makes that call and is idle again,
---unless the call has left a debug hook on it. Then, or if it is entered with nothing, it ends.
---@return fiber.core.SideStack
function side_stacks.take()
    while #kept.idle > 0 do
        local idle = table.remove(kept.idle)
        if not is_outdated(idle) then
            return idle
        end
        core.side_stack.enter(idle)
    end
    local stack = core.side_stack.new(serve)
    local is_idle, err = core.side_stack.enter(stack)
    if not is_idle then
        core.raise(err)
    end
    kept.stack_sizes[stack] = settings.current.stack_size
    return stack
end

---@param stack fiber.core.SideStack?
function side_stacks.give_back(stack)
    if #kept.idle < MOST_IDLE then
        table.insert(kept.idle, stack)
    else
        core.side_stack.enter(stack)
    end
end

return side_stacks
