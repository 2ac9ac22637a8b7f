---@meta
-- core.thread: pools of threads, and the codec. See src/lua/thread/.

---@class fiber.core.PoolEnd
---@field wait fun(self: fiber.core.PoolEnd, timeout?: number)
---@field nudge fun(self: fiber.core.PoolEnd)
---@field poll fun(self: fiber.core.PoolEnd, has_room?: boolean): integer, lightuserdata
---@field submit fun(self: fiber.core.PoolEnd, bytes: string): lightuserdata
---@field cancel fun(self: fiber.core.PoolEnd, task: lightuserdata)
---@field hasten fun(self: fiber.core.PoolEnd, task: lightuserdata)
---@field read_answer fun(self: fiber.core.PoolEnd): boolean, ...
---@field read_request fun(self: fiber.core.PoolEnd, task: lightuserdata): string, ...
---@field answer fun(self: fiber.core.PoolEnd, task: lightuserdata, ok: boolean, m?: string): boolean
---@field take_cancelled fun(self: fiber.core.PoolEnd): lightuserdata|boolean
---@field take_patience fun(self: fiber.core.PoolEnd): number?
---@field close fun(self: fiber.core.PoolEnd)
---@field count fun(self: fiber.core.PoolEnd): integer, ...

---@class fiber.core.Thread
---@field new_pool fun(size: integer, tasks_per_thread: integer?, setup: string): fiber.core.PoolEnd
---@field encode fun(...: any): string?, string?, any
---@field count_cores fun(): integer

---@class fiber.core
---@field thread fiber.core.Thread
