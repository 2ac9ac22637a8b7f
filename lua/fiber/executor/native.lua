-- Thread pools, shared channels and the codec, which are written in C.
local core = require('fiber.core')
local vm = require('fiber.base.vm')

---@class fiber.core.Thread
local thread = core.thread

-- As in `enum pool_news`.
thread.NOTHING, thread.ANSWER, thread.TASK, thread.END = 0, 1, 2, 3

---Sets what raises for a message of a shared channel that cannot be copied.
---@param refuse fun(excess: string?, culprit: any, call: string, message: any)
function thread.on_refusal(refuse)
    core.callbacks.refuse_message = refuse
end

---The garbage collector cannot see what threads and messages cost, and would let their dropped
---owners pile up.
---@param kibibytes integer
function thread.charge_collector(kibibytes)
    if kibibytes > 0 and collectgarbage and collectgarbage('isrunning') then
        vm.charge_collector(kibibytes)
    end
end

return thread
