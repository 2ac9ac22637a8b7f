-- Tarantool's fibers, channels and conditions, with select, deadlines and scopes.
-- A host need not open the jit library, but only LuaJIT's xpcall passes arguments on in Lua 5.1.
local is_luajit = _VERSION == 'Lua 5.1' and select(2, xpcall(rawequal, tostring, 1, 1)) == true
if _VERSION ~= 'Lua 5.4' and _VERSION ~= 'Lua 5.5' and not is_luajit then
    error('fiber needs Lua 5.4, Lua 5.5 or LuaJIT, and this is ' .. _VERSION, 0)
end

local batch = require('fiber.internal.batch')
local context = require('fiber.internal.context')
local core = require('fiber.core')
local dump = require('fiber.internal.dump')
local fan_out = require('fiber.internal.fan_out')
local future = require('fiber.internal.future')
local info = require('fiber.internal.info')
local limiter = require('fiber.internal.limiter')
local lowlevel = require('fiber.lowlevel')
local resource_pool = require('fiber.internal.resource_pool')
local retry = require('fiber.internal.retry')
local scope = require('fiber.internal.scope')
local semaphore = require('fiber.internal.semaphore')
local settings = require('fiber.internal.settings')
local shared = require('fiber.internal.shared')
local shutdown = require('fiber.internal.shutdown')
local signal = require('fiber.internal.signal')
local slice = require('fiber.internal.slice')
local ticker = require('fiber.internal.ticker')
local vm = require('fiber.internal.vm')

---@class fiber
---@field executor fiber.executor
---@field fio fiber.fio
---@field http fiber.http
---@field io fiber.io
---@field json fiber.json
---@field luasocket fiber.luasocket
---@field resumable fiber.resumable
---@field saga fiber.saga
---@field socket fiber.socket
---@field test fiber.test
---@field tls fiber.tls
local fiber = {
    _VERSION = '0.2.0',

    create = core.create,
    new = core.new,
    self = core.self,
    id = core.id,
    find = core.find,
    status = core.status,
    name = core.name,
    sleep = core.sleep,
    yield = core.yield,
    wakeup = core.wakeup,
    cancel = core.cancel,
    kill = core.cancel,
    testcancel = core.testcancel,
    set_joinable = core.set_joinable,
    join = core.join,
    channel = core.channel,
    cond = core.cond,
    time = core.time,
    clock = core.clock,
    now = core.now,

    check_slice = slice.check,
    set_slice = slice.set,
    extend_slice = slice.extend,
    set_max_slice = slice.set_maximum,
    info = info.of_all,
    top = info.top,
    dump = dump.describe,
    trace = core.trace,

    run = core.run,
    step = core.step,
    pollfd = core.pollfd,
    next_timeout = core.next_timeout,
    shutdown = shutdown.cancel_all,
    configure = settings.configure,

    select = core.select,
    with_timeout = core.with_timeout,
    shield = core.shield,
    time_left = core.time_left,
    context = context.public,
    async = future.async,
    promise = future.promise,
    scope = scope.run,
    gather = fan_out.gather,
    race = fan_out.race,
    semaphore = semaphore,
    ticker = ticker,
    limiter = limiter,
    pool = resource_pool,
    retry = retry,
    lowlevel = lowlevel,

    wait_fd = core.wait_fd,
    signal = signal.subscribe,
}

---A channel that any threads can share. Its messages are copied.
---@param capacity? integer
---@return fiber.Channel
function fiber.shared_channel(capacity)
    return require('fiber.internal.shared_channel')(capacity)
end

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
    core.enable_top(true)
end

function fiber.top_disable()
    core.enable_top(false)
end

-- A rendezvous and a buffered channel are of different classes.
getmetatable(core.channel()).__index.batch = batch
getmetatable(core.channel(1)).__index.batch = batch
core.thread.shared_channel_methods.batch = batch

if vm.is_compiling() then
    fiber.select = require('fiber.internal.compiled_select')
end

local SUBMODULES = {
    executor = true, fio = true, http = true, io = true, json = true, luasocket = true,
    resumable = true, saga = true, socket = true, test = true, tls = true,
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

return shared('fiber', fiber)
