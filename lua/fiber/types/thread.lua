---@meta
-- core.thread: pools of threads, shared channels and the codec. See src/lua/thread/.

---@class fiber.core.Encoded Encoded values.

---@class fiber.core.PoolEnd
---@field wait fun(self: fiber.core.PoolEnd, timeout?: number): boolean
---@field nudge fun(self: fiber.core.PoolEnd)
---@field poll fun(self: fiber.core.PoolEnd, flag?: boolean): integer, lightuserdata, integer?
---@field submit fun(self: fiber.core.PoolEnd, request: fiber.core.Encoded): lightuserdata
---@field cancel fun(self: fiber.core.PoolEnd, task: lightuserdata)
---@field hasten fun(self: fiber.core.PoolEnd, task: lightuserdata)
---@field read_answer fun(self: fiber.core.PoolEnd): boolean, ...
---@field read_request fun(self: fiber.core.PoolEnd, task: lightuserdata, scope: any): string, ...
---@field answer fun(self: fiber.core.PoolEnd, task: lightuserdata, ok: boolean, p: any): boolean
---@field report fun(self: fiber.core.PoolEnd, failure: fiber.core.Encoded): boolean
---@field give_up fun(self: fiber.core.PoolEnd): boolean
---@field is_queued fun(self: fiber.core.PoolEnd, task: lightuserdata): boolean
---@field list_running fun(self: fiber.core.PoolEnd): [string, integer, number][]
---@field close fun(self: fiber.core.PoolEnd)
---@field count fun(self: fiber.core.PoolEnd): integer, ...

---@class fiber.core.Thread
---@field new_pool fun(size: integer, most_tasks: integer?, setup: table): fiber.core.PoolEnd
---@field encode fun(...: any): fiber.core.Encoded?, string?, any
---@field new_shared_channel fun(capacity: integer): fiber.Channel
---@field put_at fun(channel: fiber.Channel, value: any, position: integer): boolean?, string?, any
---@field get_at fun(channel: fiber.Channel, leaves_it?: boolean): integer?, any
---@field list_parked fun(): [string, string, string, boolean][]
---@field are_all_parked fun(): boolean
---@field shared_channel_methods table<string, function>
---@field count_shared_channels fun(): integer
---@field dump fun(fn: function): string?, string?, any, table
---@field load fun(bytecode: string): function, string
---@field count_cores fun(): integer

---@class fiber.core
---@field thread fiber.core.Thread
