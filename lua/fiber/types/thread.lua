---@meta
-- core.thread: pools of threads, and the codec. See src/thread/port.c.

---@class fiber.core.Port
---@field submit fun(self: fiber.core.Port, message: string): lightuserdata
---@field cancel fun(self: fiber.core.Port, sent: table, task: lightuserdata): boolean
---@field hasten fun(self: fiber.core.Port, task: lightuserdata)
---@field receive fun(self: fiber.core.Port, sent: table, has_room?: boolean): integer, any
---@field nudge fun(self: fiber.core.Port)
---@field read_answer fun(self: fiber.core.Port): boolean, ...
---@field begin fun(self: fiber.core.Port, task: lightuserdata): string, ...
---@field answer fun(self: fiber.core.Port, task: lightuserdata, ok: boolean, m?: string): boolean
---@field close fun(self: fiber.core.Port)
---@field join fun(self: fiber.core.Port)
---@field count fun(self: fiber.core.Port): fiber.ExecutorStats

---@class fiber.core.Thread
---@field new_pool fun(size: integer, tasks_per_thread: integer?, setup: string): fiber.core.Port
---@field encode fun(...: any): string?, 'type'|'levels'|'values'|'bytes'|nil, any
---@field count_cores fun(): integer
---@field is_daemon fun(): boolean
---@field ANSWER integer
---@field TASK integer
---@field END integer
---@field MOST_LEVELS integer
---@field MOST_VALUES integer
---@field MOST_BYTES integer

---@class fiber.core
---@field thread fiber.core.Thread
