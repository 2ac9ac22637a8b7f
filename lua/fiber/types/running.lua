---@meta
-- fiber.core's parts by which fibers are run to their end, or by a host.

---@class fiber.core.Shutdown
local shutdown = {}

---Calls `fn`, runs the other fibers to their end, and returns what `fn` did.
---@param fn? function
---@param ... any
---@return any ...
function shutdown.run(fn, ...) end

---@return boolean
function shutdown.is_in_main() end

---Counts things besides fibers that shutdown has to see to.
---@param change integer
function shutdown.count_duties(change) end

---@param has_main_ended boolean
function shutdown.await_fibers(has_main_ended) end

---@return integer all
---@return integer awaited
function shutdown.count_fibers() end

---@return boolean were_any_new
function shutdown.dismiss_all() end

function shutdown.abandon_parked() end

---@return boolean
function shutdown.has_detached_fibers() end

---@class fiber.core.Host
local host = {}

---Runs one turn of the scheduler.
---@param timeout? number The longest to wait for something to do; 0 by default.
---@param budget? number Seconds for which to go on while fibers are ready; 0 by default.
---@return boolean fibers_remain
function host.step(timeout, budget) end

---Moves the manual clock.
---@param seconds number
function host.advance(seconds) end

---@param is_manual boolean
function host.set_manual_clock(is_manual) end

---A descriptor that is readable whenever `step` has work other than a timer.
---@return integer? fd
---@return fiber.Error? err
function host.pollfd() end

---0 if a fiber is ready, else seconds to the next timer, or nil.
---@return number?
function host.next_timeout() end

---@class fiber.core.Settings
local settings = {}

---@param stack_size integer
---@param max_fibers number
---@param close_discards_buffer boolean
---@param stacks_on_demand boolean
---@return integer stack_size
function settings.apply(stack_size, max_fibers, close_discards_buffer, stacks_on_demand) end

---@return integer stack_size
---@return boolean stacks_on_demand
function settings.defaults() end

---It is empty unless a stand-alone interpreter runs a script.
---@class fiber.core.Script
---@field fail? fun()
---@field is_output_closed? fun(): boolean Whether it is ending because nobody reads its output.
---@field stop_at_signal fun(stop: fiber.Channel, grace: number)
---@field set_status fun(status: integer?)
---@field finish? fun(): integer

---@class fiber.core
---@field shutdown fiber.core.Shutdown
---@field host fiber.core.Host
---@field settings fiber.core.Settings
---@field script fiber.core.Script
