---@meta fiber.core
-- The C module. It is private; `require('fiber')` exports the public part of it.

---@class fiber.Fiber
---@field storage table Private to the fiber, and dropped when its function ends.
---@field info fun(self: fiber.Fiber, options?: fiber.InfoOptions): fiber.Info
---@field csw fun(self: fiber.Fiber): integer
---@field set_max_slice fun(self: fiber.Fiber, slice: number|fiber.Slice)
local Fiber = {}

---@return integer
function Fiber:id() end

---@return 'running'|'suspended'|'dead'
function Fiber:status() end

---@return string
---@overload fun(self: fiber.Fiber, name: string, options?: {truncate: boolean})
function Fiber:name() end

---Cancels the fiber for good, and then raises if the caller is cancelled.
function Fiber:cancel() end

---Unwinds the fiber by force: none of the user's code runs in it again.
function Fiber:abandon() end

---Ends its sleep or cond:wait early.
function Fiber:wakeup() end

---@param is_joinable boolean
function Fiber:set_joinable(is_joinable) end

---A daemon does not keep the process alive.
---@param is_daemon boolean
function Fiber:set_daemon(is_daemon) end

---@param timeout? number
---@return boolean ok
---@return any ... The results, or the error.
function Fiber:join(timeout) end

---@class fiber.Channel
local Channel = {}

---@param message any
---@param timeout? number
---@return boolean is_sent False if the channel is closed or the timeout passed.
function Channel:put(message, timeout) end

---@param timeout? number
---@return any message Nil if the timeout passed, or the channel is closed and empty.
function Channel:get(timeout) end

---@param timeout? number
---@return boolean ok
---@return any message Or, if not `ok`, 'closed' or 'timeout'.
function Channel:recv(timeout) end

---Iterates until the channel is closed and empty.
---@return fun(): integer, any
function Channel:each() end

---Waits for one message, and then for up to `seconds` (0) for `n` in all. If it is cancelled
---midway, it returns what it has.
---@param n integer
---@param seconds? number
---@return fiber.Packed? messages Nil if the channel is closed and empty.
function Channel:batch(n, seconds) end

---Wakes all waiters. Buffered messages can still be read.
function Channel:close() end

---@return integer capacity
function Channel:size() end

---@return integer buffered
function Channel:count() end

---@return boolean
function Channel:is_empty() end

---@return boolean
function Channel:is_full() end

---@return boolean
function Channel:is_closed() end

---@return boolean
function Channel:has_readers() end

---@return boolean
function Channel:has_writers() end

---@class fiber.Cond
local Cond = {}

---@param timeout? number
---@return boolean is_signalled
function Cond:wait(timeout) end

---Wakes the oldest waiter.
function Cond:signal() end

---Wakes all waiters.
function Cond:broadcast() end

---@class fiber.Case
---@field get? fiber.Channel
---@field put? fiber.Channel
---@field value? any The message of a `put`.
---@field wait? fiber.Cond|fiber.Stream
---@field await? fiber.Future

---@class fiber.Cases
---@field [integer] fiber.Case
---@field priority? boolean Take the first ready case, not a random one.

---@class fiber.core
---@field null lightuserdata A null pointer.
local core = {}

---For a message: a number or a short string as it is, else the type.
---@param value any
---@return string
function core.describe(value) end

---Starts a fiber and runs it at once, until it first waits.
---@param fn function
---@param ... any
---@return fiber.Fiber
function core.create(fn, ...) end

---Starts a fiber and queues it.
---@param fn function
---@param ... any
---@return fiber.Fiber
function core.new(fn, ...) end

---@return fiber.Fiber
function core.self() end

---@param f? fiber.Fiber
---@return integer
function core.id(f) end

---@param id integer
---@return fiber.Fiber?
function core.find(id) end

---@param f? fiber.Fiber
---@return 'running'|'suspended'|'dead'
function core.status(f) end

---@param f? fiber.Fiber
---@return string
---@overload fun(name: string, options?: {truncate: boolean})
---@overload fun(f: fiber.Fiber, name: string, options?: {truncate: boolean})
function core.name(f) end

---@param seconds number
function core.sleep(seconds) end

---Lets all ready fibers run.
function core.yield() end

---@param f fiber.Fiber|integer
function core.wakeup_taking_id(f) end

---@param f fiber.Fiber|integer
function core.cancel(f) end

---Raises if the caller is cancelled or past a deadline.
function core.testcancel() end

---@param f fiber.Fiber|integer
---@param is_joinable boolean
function core.set_joinable(f, is_joinable) end

---@param f fiber.Fiber|integer
---@param timeout? number
---@return boolean ok
---@return any ...
function core.join(f, timeout) end

---@param capacity? integer With 0, the default, a put waits for a get.
---@return fiber.Channel
function core.channel(capacity) end

---@return fiber.Cond
function core.cond() end

---Wall-clock seconds, cached.
---@return number
function core.time() end

---Monotonic seconds, cached.
---@return number
function core.clock() end

---Monotonic seconds, not cached.
---@return number
function core.now() end

---Seconds to the nearest deadline in force, or nil.
---@return number?
function core.time_left() end

---Does exactly one of the cases.
---@param cases fiber.Cases
---@param timeout? number
---@return integer? index Nil if the timeout passed.
---@return boolean ok False for a closed channel or a failed future.
---@return any value
function core.select(cases, timeout) end

---Calls `fn`, and cancels its waits at the deadline.
---@param seconds number?
---@param fn function
---@param ... any
---@return boolean ok
---@return any ... The results, or a TimedOut error.
function core.with_timeout(seconds, fn, ...) end

---Calls `fn`. Outer cancellation and deadlines wait until it returns.
---@param fn function
---@param ... any
---@return any ...
function core.shield(fn, ...) end

---@param fd integer|{getfd: function}
---@param mode 'r'|'w'|'rw'
---@param timeout? number
---@return 'r'|'w'|'rw'|nil ready
---@return fiber.Error? err
function core.wait_fd(fd, mode, timeout) end

-- The rest is for this project's Lua modules alone.

---Functions that C code calls, by name.
---@type table<string, function>
core.callbacks = {}

---@type lightuserdata
core.null = nil

---@param count integer
---@return integer number From 1 to `count`.
function core.random(count) end

---@type table<string, function>
core.fiber_methods = {}

---@type table
core.error_metatable = {}

---@type string That of the error that unwinds a resumable.
core.closing_message = ''

---@type table LuaJIT only: see compiled_channel.lua and compiled_select.lua.
core.ring_access = {}

---@param prefix string? How the `source` of this project's Lua functions begins.
function core.set_library(prefix) end

---@param text string
function core.write_error(text) end

---The same, and makes the exit status 1.
---@param text string
function core.report_loss(text) end

---@alias fiber.Mark 'cancelled_part'|'took_message'|'cut_short'|'broken'|'unrepeatable'

---Notes on the caller's region, and in time on those around it, what has happened there.
---@param name fiber.Mark|integer
function core.mark(name) end

---@return integer? marks
function core.take_marks() end

---@param name fiber.Mark
---@return boolean
function core.has_mark(name) end

---@param list any[]
---@param value any
function core.append(list, value) end

---@generic T
---@param list T[]
---@return T last
function core.pop(list) end

---Whether lua-cjson writes the value exactly.
---@return boolean
function core.is_plain_json(value) end

---Removes a field, and returns its value.
---@param map table
---@param key any
---@return any
function core.take(map, key) end

---@param kind string
---@param message string
---@return fiber.Error
function core.new_error(kind, message) end

---error(), but the value is never changed, and an uncaught error object gets a traceback.
---@param err any
function core.raise(err) end

---pcall, with the traceback after the error.
---@param fn function
---@param ... any
---@return boolean ok
---@return any ...
function core.try(fn, ...) end

---Raises what `try` caught. The next `try`, or the report, gets the original traceback.
---@param err any
---@param traceback string?
function core.rethrow(err, traceback) end

---@param err any
---@return boolean
function core.is_cancellation(err) end

---Whether the running fiber is cancelled where it is now.
---@return boolean
function core.is_cancelled() end

---Cancels as a scope does, which ends a join too. Does nothing to a dead fiber.
---@param f fiber.Fiber
function core.abort(f) end

---Lets name() work after the fiber's end.
---@param f fiber.Fiber
function core.keep_name(f) end

---Whether it is a real Ctrl-C, or the closing of a resumable. Raise it again.
---@param err any
---@return boolean
function core.is_interruption(err) end

---@return boolean
function core.is_abandoned() end

---@param f? fiber.Fiber
---@return boolean
function core.is_daemon(f) end

---Empties the running fiber's storage.
function core.clear_storage() end

---@return fun(was_cut_short: boolean)[] list What the running fiber calls as it ends.
function core.end_callbacks() end

---A sleep that fiber.wakeup does not end.
---@param seconds number
function core.pause(seconds) end

---Yields if the caller has held the thread for long, and may wait.
function core.share_thread() end

---False in a finalizer, and wherever else a wait would raise.
---@return boolean
function core.can_wait() end

---Raises where `can_wait` is false.
function core.check_can_wait() end

---Has reports call the channel's waits `name`.
---@param channel fiber.Channel
---@param name string
function core.name_waits(channel, name) end

---@return fiber.Context?
function core.context() end

---@param context fiber.Context?
function core.set_context(context) end

---A region that any fiber can cancel, and that fibers can hang from.
---@class fiber.CancelScope
local CancelScope = {}

---@param fn function
---@param ... any
---@return boolean ok False if this scope's cancellation unwound `fn`.
---@return any ... The results, or that cancellation.
function CancelScope:run(fn, ...) end

function CancelScope:cancel() end

---@return boolean
function CancelScope:is_cancelled() end

---While it runs: whether a deadline, a scope or a fiber that has ended under it was cancelled.
---@return boolean
function CancelScope:has_cancelled_part() end

---Queues a fiber under the scope, which must be running.
---@param fn function
---@param ... any
---@return fiber.Fiber
function CancelScope:spawn(fn, ...) end

---Likewise. It is cancelled once `join` has only such fibers to wait for.
---@param fn function
---@param ... any
---@return fiber.Fiber
function CancelScope:background(fn, ...) end

---Waits until no fiber is under the scope.
---@return boolean have_none_failed
function CancelScope:join() end

---While it runs: from now on, a fiber of its own that fails does not cancel it.
function CancelScope:isolate_children() end

---Lets go of the fiber of its own that the caller is, or runs under.
---@return boolean was_there_one
function CancelScope:disown_caller() end

---@return fiber.CancelScope?
function CancelScope:parent() end

---@param label? table
---@return fiber.CancelScope
function core.cancel_scope(label) end

---@return table?
function core.current_label() end

---@return fiber.CancelScope?
function core.current_scope() end

---@class fiber.core.Event
---@field wait fun(self: fiber.core.Event, timeout?: number): boolean
---@field set fun(self: fiber.core.Event)
---@field has_happened fun(self: fiber.core.Event): boolean
---@field follow fun(self: fiber.core.Event, producer: fiber.Fiber)

---@return fiber.core.Event
function core.event() end

---@param future fiber.Future
---@param outcome table
---@return true? is_first
function core.settle(future, outcome) end

---Starts a fiber that hangs from the caller's innermost region, and is cancelled when that ends.
---@param fn function
---@param ... any
---@return fiber.Fiber
function core.background(fn, ...) end

---Whether anything has ever tried to get from it.
---@param channel fiber.Channel
---@return boolean
function core.was_read(channel) end

---Changes its capacity, unless it has a message or a writer.
---@param channel fiber.Channel
---@param capacity integer
function core.resize_if_idle(channel, capacity) end

---`clear_storage`, `share_thread` and `testcancel` in one call.
function core.next_task() end

---@param id any
---@return fiber.Fiber
function core.handle_of(id) end

---A rendezvous channel that is closed when it is collected.
---@return fiber.Channel
function core.self_closing_channel() end

---Waits for `timeout` or a close, or else offers `message`, without keeping the channel alive.
---@param weak table Has the channel at 1.
---@param message any
---@param timeout? number
function core.wait_weakly(weak, message, timeout) end

---@return integer
function core.time64() end

---@return integer
function core.clock64() end

---@param name string
---@return integer seconds
---@return integer nanoseconds
function core.read_clock(name) end

return core
