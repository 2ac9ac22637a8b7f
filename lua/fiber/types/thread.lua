---@meta
-- core.thread: pools of threads, shared channels and the codec. See src/lua/thread/.

---@class fiber.core.Parcel Encoded values.

---@class fiber.core.PoolEnd
---@field wait fun(self: fiber.core.PoolEnd, timeout?: number)
---@field nudge fun(self: fiber.core.PoolEnd)
---@field poll fun(self: fiber.core.PoolEnd, has_room?: boolean): integer, lightuserdata
---@field submit fun(self: fiber.core.PoolEnd, request: fiber.core.Parcel): lightuserdata
---@field cancel fun(self: fiber.core.PoolEnd, task: lightuserdata)
---@field hasten fun(self: fiber.core.PoolEnd, task: lightuserdata)
---@field read_answer fun(self: fiber.core.PoolEnd): boolean, ...
---@field read_request fun(self: fiber.core.PoolEnd, task: lightuserdata): string, ...
---@field answer fun(self: fiber.core.PoolEnd, task: lightuserdata, ok: boolean, p: any): boolean
---@field take_cancelled fun(self: fiber.core.PoolEnd): lightuserdata|boolean
---@field take_patience fun(self: fiber.core.PoolEnd): number?
---@field list_running fun(self: fiber.core.PoolEnd): [string, integer, number][]
---@field close fun(self: fiber.core.PoolEnd)
---@field count fun(self: fiber.core.PoolEnd): integer, ...

---@class fiber.core.Thread
---@field new_pool fun(size: integer, most_tasks: integer?, setup: table): fiber.core.PoolEnd
---@field encode fun(...: any): fiber.core.Parcel?, string?, any
---@field new_shared_channel fun(capacity: integer): fiber.Channel, integer
---@field shared_channel_methods table<string, function>
---@field count_shared_channels fun(): integer
---@field dump fun(fn: function): string?, string?
---@field load fun(bytecode: string): function, string
---@field count_cores fun(): integer

---@class fiber.core
---@field thread fiber.core.Thread
