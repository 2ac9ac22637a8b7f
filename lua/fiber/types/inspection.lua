---@meta
-- fiber.core's parts for reports, dumps and traces.

---@class fiber.core.Inspection
local inspection = {}

---@class fiber.core.Facts
---@field switches integer
---@field starter_id? integer
---@field stack_size integer
---@field stack_used integer
---@field is_daemon boolean
---@field is_dismissed boolean
---@field waits_for? string
---@field waited? number
---@field timeout? number Seconds that are left of these two.
---@field deadline? number

---@class fiber.core.Frame
---@field source? string
---@field is_ours boolean
---@field func? function
---@field first? any The first two locals of a C frame, or one of our own.
---@field second? any
---@field file string
---@field line? integer
---@field name? string

---@return fiber.Fiber[]
function inspection.fibers() end

---@param f any
---@return fiber.core.Facts? facts Nil if it has finished but is not joined.
function inspection.facts(f) end

---@param f fiber.Fiber
---@param is_polling? boolean
---@return fiber.core.Frame[]
function inspection.frames(f, is_polling) end

---@param fn function
---@return string?
function inspection.global_name(fn) end

---@return fiber.Fiber running
---@return integer number
---@return number age
function inspection.turn() end

---@return {fibers: integer, ready: integer, switches: integer, lag: number}
function inspection.stats() end

---@class fiber.core.Diagnose
local diagnose = {}

---@alias fiber.core.Awaited {fd: integer?, peer: table?, own: table?, fiber: integer?}

---@return table<integer, fiber.core.Awaited> by_id
function diagnose.awaited() end

---@return table<fiber.CancelScope, integer> ids
function diagnose.scope_owners() end

---@param stall_warning number|false
---@param dump_signal integer
function diagnose.set_watchdog(stall_warning, dump_signal) end

---Calls `fn`, and writes who ran when, and waited for what, in the JSON that Perfetto opens.
---@param path string
---@param fn function
---@param ... any
---@return any ... What `fn` returned.
function diagnose.trace(path, fn, ...) end

---@param id integer
---@return number time
---@return number instant
---@return number average
---@return boolean is_enabled
function diagnose.cpu_usage(id) end

---@param is_enabled boolean
function diagnose.enable_top(is_enabled) end

---@class fiber.core
---@field inspection fiber.core.Inspection
---@field diagnose fiber.core.Diagnose
