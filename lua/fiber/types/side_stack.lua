---@meta
-- fiber.core's part for resumables.

---@class fiber.core.SideStacks
local side_stack = {}

---@class fiber.core.SideStack

---@param fn fun(stack: fiber.core.SideStack)
---@return fiber.core.SideStack
function side_stack.new(fn) end

---@param stack fiber.core.SideStack?
---@return boolean is_suspended
---@return any ... What `suspend` passes; or the error, if the function raised.
function side_stack.enter(stack, ...) end

---@param stack fiber.core.SideStack?
---@return any ... What `enter` passes.
function side_stack.suspend(stack, ...) end

---@return boolean is_reusable
function side_stack.reset_thread() end

---As check_can_wait, and raises if the caller is a child of a scope on that side stack.
---@param stack fiber.core.SideStack?
function side_stack.check_can_enter(stack) end

---@class fiber.core
---@field side_stack fiber.core.SideStacks
