-- Tarantool's fibers, channels and conditions, with select, deadlines and scopes.
-- A host need not open the jit library, but only LuaJIT's xpcall passes arguments on in Lua 5.1.
local is_luajit = _VERSION == 'Lua 5.1' and select(2, xpcall(rawequal, tostring, 1, 1)) == true
if _VERSION ~= 'Lua 5.4' and _VERSION ~= 'Lua 5.5' and not is_luajit then
    error('fiber needs Lua 5.4, Lua 5.5 or LuaJIT, and this is ' .. _VERSION, 0)
end

local context = require('fiber.base.context')
local core = require('fiber.core')
local future = require('fiber.base.future')
local lowlevel = require('fiber.lowlevel')
local modules = require('fiber.base.modules')
local settings = require('fiber.base.settings')
local shutdown = require('fiber.base.shutdown')
local signal = require('fiber.base.signal')
local vm = require('fiber.base.vm')

---The module's functions take an id for a fiber. Methods do not, so a handle reaches no other
---fiber.
---@generic F: function
---@param method F
---@return F
local function taking_id(method)
    return function(f, ...)
        return method(type(f) == 'number' and core.handle_of(f) or f, ...)
    end
end

---@class fiber
---@field scope fun(fn: (fun(scope: fiber.Scope, ...: any): ...), ...: any): ...
---@field gather fun(tasks: table<any, function>, options?: fiber.GatherOptions): table, table
---@field race fun(tasks: table<any, function>, options?: table): ...
---@field main fun(fn: (fun(scope: fiber.Scope, stop: fiber.Channel): ...), opts?: table): integer
---@field topic fun(): fiber.Topic
---@field limiter fun(options: table): fiber.Limiter
---@field pool fun(options: fiber.PoolOptions): fiber.Pool
---@field retry fun(fn: (fun(attempt: integer): ...), options?: fiber.RetryOptions): ...
---@field semaphore fun(permits: integer): fiber.Semaphore
---@field ticker fun(interval: number): fiber.Channel
---@field shared_channel fun(capacity?: integer): fiber.Channel
---@field check_slice fun()
---@field set_slice fun(slice: number|fiber.Slice)
---@field extend_slice fun(slice: number|fiber.Slice)
---@field set_max_slice fun(slice: number|fiber.Slice)
---@field info fun(options?: fiber.InfoOptions): table<integer, fiber.Info>
---@field top fun(): {cpu_misses: integer, cpu: table<string, fiber.CpuUsage>}
---@field dump fun(options?: {group: boolean?}): string
---@field executor fiber.executor
---@field fio fiber.fio
---@field http fiber.http
---@field httpd fiber.httpd
---@field io fiber.io
---@field json fiber.json
---@field luasocket fiber.luasocket
---@field resumable fiber.resumable
---@field saga fiber.saga
---@field socket fiber.socket
---@field test fiber.test
---@field tls fiber.tls
---@field websocket fiber.websocket
local fiber = {
    _VERSION = '0.3.0',

    create = core.create,
    new = core.new,
    self = core.self,
    id = core.id,
    find = core.find,
    status = core.status,
    name = core.name,
    sleep = core.sleep,
    yield = core.yield,
    wakeup = core.wakeup_taking_id,
    cancel = taking_id(core.cancel),
    kill = taking_id(core.cancel),
    testcancel = core.testcancel,
    set_joinable = taking_id(core.set_joinable),
    join = taking_id(core.join),
    channel = core.channel,
    cond = core.cond,
    time = core.time,
    clock = core.clock,
    now = core.now,

    stats = core.inspection.stats,
    trace = core.diagnose.trace,

    run = core.shutdown.run,
    step = core.host.step,
    advance = core.host.advance,
    pollfd = core.host.pollfd,
    next_timeout = core.host.next_timeout,
    shutdown = shutdown.cancel_all,
    configure = settings.configure,

    select = core.select,
    with_timeout = core.with_timeout,
    shield = core.shield,
    time_left = core.time_left,
    context = context.public,
    async = future.async,
    promise = future.promise,
    lowlevel = lowlevel,

    wait_fd = core.wait_fd,
    signal = signal.subscribe,
}

---fiber.time() in microseconds.
---@return integer
function fiber.time64()
    return vm.int64(core.time64())
end

---fiber.clock() in microseconds.
---@return integer
function fiber.clock64()
    return vm.int64(core.clock64())
end

---Starts counting CPU time by fiber, from 0.
function fiber.top_enable()
    core.diagnose.enable_top(true)
end

function fiber.top_disable()
    core.diagnose.enable_top(false)
end

local lazily, methods = modules.lazily, core.fiber_methods

lazily(fiber, 'scope', 'fiber.compose.scope', 'run')
lazily(fiber, 'gather', 'fiber.compose.fan_out', 'gather')
lazily(fiber, 'race', 'fiber.compose.fan_out', 'race')
for _, name in ipairs({'limiter', 'pool', 'retry', 'semaphore', 'topic'}) do
    lazily(fiber, name, 'fiber.compose.' .. name)
end
lazily(fiber, 'main', 'fiber.base.main')
lazily(fiber, 'ticker', 'fiber.base.ticker')
lazily(fiber, 'shared_channel', 'fiber.executor.shared_channel')

-- A rendezvous, a buffered channel and a shared one are of different classes.
for _, class in ipairs({getmetatable(core.channel()).__index, getmetatable(core.channel(1)).__index,
    core.thread.shared_channel_methods}) do
    lazily(class, 'batch', 'fiber.compose.batch', 'one')
    lazily(class, 'batches', 'fiber.compose.batch', 'all')
end

lazily(fiber, 'check_slice', 'fiber.diagnose.slice', 'check')
lazily(fiber, 'set_slice', 'fiber.diagnose.slice', 'set')
lazily(fiber, 'extend_slice', 'fiber.diagnose.slice', 'extend')
lazily(fiber, 'set_max_slice', 'fiber.diagnose.slice', 'set_maximum')
lazily(methods, 'set_max_slice', 'fiber.diagnose.slice', 'set_own_maximum')
lazily(fiber, 'info', 'fiber.diagnose.info', 'of_all')
lazily(fiber, 'top', 'fiber.diagnose.info', 'top')
lazily(methods, 'info', 'fiber.diagnose.info', 'of_fiber')
lazily(methods, 'csw', 'fiber.diagnose.info', 'count_switches')
lazily(methods, '__serialize', 'fiber.diagnose.info', 'serialize')
lazily(getmetatable(core.self()), '__serialize', 'fiber.diagnose.info', 'serialize')
lazily(fiber, 'dump', 'fiber.diagnose.dump', 'describe')
lazily(core.callbacks, 'print_dump', 'fiber.diagnose.dump', 'print')

if vm.is_compiling() then
    fiber.select = require('fiber.base.compiled_select')
end

local SUBMODULES = {
    executor = true, fio = true, http = true, httpd = true, io = true, json = true,
    luasocket = true, resumable = true, saga = true, socket = true, test = true, tls = true,
    websocket = true,
}

setmetatable(fiber, {
    as_argument = "the module itself (call its functions with '.', not ':')",
    -- So that fiber.socket works without a second require.
    __index = function(self, name)
        if SUBMODULES[name] then
            self[name] = require('fiber.' .. name)
            return self[name]
        end
    end,
})

-- The modules that stand on this one must find it.
package.loaded.fiber = modules.publish('fiber', fiber)
-- A host may take the searchers or the files away from now on. Stacks are on demand where there is
-- no host.
if not select(2, core.settings.defaults()) then
    modules.load_all()
end

return fiber
