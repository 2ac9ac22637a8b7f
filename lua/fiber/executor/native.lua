-- Thread pools, shared channels and the codec, which are written in C.
local core = require('fiber.core')
local names = require('fiber.executor.names')

---@class fiber.core.Thread
local thread = core.thread

-- As in `enum pool_news`.
thread.NOTHING, thread.ANSWER, thread.TASK, thread.END, thread.REPORT = 0, 1, 2, 3, 4

core.callbacks.to_name, core.callbacks.from_name = names.of, names.find

---Sets what raises for a message of a shared channel that cannot be copied.
---@param refuse fun(excess: string?, culprit: any, call: string, message: any)
function thread.on_refusal(refuse)
    core.callbacks.refuse_message = refuse
end

return thread
