-- The Lua half of include/tarantool/module.h. Compiled drivers call these functions by name, so
-- each must keep its name, its arguments and its results.
local cdata = require('fiber.tarantool.cdata')
local core = require('fiber.core')
local errors = require('fiber.base.errors')
local fiber = require('fiber')
local log = require('fiber.tarantool.log')
local lowlevel = require('fiber.lowlevel')

local ffi = cdata.ffi

local helpers = {NULL = cdata.NULL}

local TRUNCATE = {truncate = true}
local MASKS = {r = 1, w = 2, rw = 3}
local LOGS = {[0] = 'error', 'error', 'error', 'error', 'warn', 'info', 'verbose', 'debug'}
local HALF = 2 ^ 32

-- C knows a fiber by a token: twice its id, or an odd number if C has made it, since such a one has
-- no id until it starts. 0 is the running fiber.
local state = {
    last_token = -1,
    -- By token: the fibers that C has made, or will join, for as long as it may name them.
    records = {},
    -- By fiber.
    tokens = setmetatable({}, {__mode = 'k'}),
    notes = setmetatable({}, {__mode = 'k'}),
    -- By id.
    types = {},
}

local function token_of(f)
    return state.tokens[f] or (2 * f:id())
end

---@return table? record What C has set.
---@return fiber.Fiber? f Nil until it starts.
local function find(token)
    token = token == 0 and token_of(fiber.self()) or token
    local record = state.records[token]
    if record then
        return record, record.fiber
    end
    local f = token % 2 == 0 and fiber.find(math.floor(token / 2)) or nil
    if f then
        state.notes[f] = state.notes[f] or {}
        return state.notes[f], f
    end
end

---Takes an error that a driver cannot be given. Cancelling is the one way to make a driver stop.
function helpers.fail(err)
    if not pcall(fiber.testcancel) then
        return
    end
    lowlevel.report(err)
    if lowlevel.is_interruption(err) or errors.is_error(err) and err.type == 'Deadlock' then
        fiber.self():cancel()
    end
end

function helpers.call(_, _, _, _, fn)
    return fn()
end

function helpers.new(_, _, name, address, main)
    state.last_token = state.last_token + 2
    state.records[state.last_token] = {name = name, address = address, main = main}
    return state.last_token
end

local function bind(token, record, f)
    record.fiber, state.tokens[f] = f, token
    f:name(record.name, TRUNCATE)
    f:set_joinable(record.is_joinable or false)
    if record.is_cancelled then
        pcall(f.cancel, f)
    end
end

local function run(token, record, arguments)
    if not record.fiber then
        bind(token, record, fiber.self())
    end
    record.result = record.main(record.address, arguments)
    if not record.is_joinable then
        state.records[token] = nil
    end
end

function helpers.start(token, _, _, arguments)
    local record, f = find(token)
    if record and not f then
        fiber.create(run, token, record, arguments)
    end
end

function helpers.wakeup(token)
    local record, f = find(token)
    if record and not f then
        bind(token, record, fiber.new(run, token, record))
    elseif f and f:status() ~= 'dead' then
        f:wakeup()
    end
end

function helpers.cancel(token)
    local record, f = find(token)
    if record and not f then
        record.is_cancelled = true
        helpers.wakeup(token)
    elseif f and f:status() ~= 'dead' then
        f:cancel()
    end
end

function helpers.set_joinable(token, flag)
    local record, f = find(token)
    if not record then
        return
    elseif f then
        f:set_joinable(flag ~= 0)
    end
    record.is_joinable = flag ~= 0
    if f and not record.main then
        state.records[token_of(f)] =
            flag ~= 0 and setmetatable({fiber = f}, {__index = record}) or nil
    end
end

function helpers.join(token, timeout)
    local record, f = find(token)
    if not (record and f) then
        return -1
    end
    -- No cancellation ends it, as the driver frees what the fiber uses next.
    local ok = fiber.shield(f.join, f, math.max(timeout, 0))
    if ok or f:status() == 'dead' then
        state.records[token] = nil
    end
    return ok and (record.result or 0) or -1
end

function helpers.self()
    return token_of(fiber.self())
end

function helpers.find(id)
    local f = fiber.find(math.floor(id))
    return f and token_of(f)
end

function helpers.id(token)
    local _, f = find(token)
    return f and f:id()
end

function helpers.csw(token)
    local _, f = find(token)
    return f and f:status() ~= 'dead' and f:csw()
end

function helpers.name(token)
    local record, f = find(token)
    -- The record keeps the string alive for C.
    if record and f and f:status() ~= 'dead' and record.name ~= f:name() then
        record.name = f:name()
    end
    return record and record.name
end

function helpers.set_name(token, _, name)
    local record, f = find(token)
    if f and f:status() ~= 'dead' then
        f:name(name, TRUNCATE)
    elseif record then
        record.name = name
    end
end

function helpers.context(token)
    local record = find(token)
    return record and record.context
end

function helpers.set_context(token, _, _, context)
    local record = find(token) or {}
    record.context = context
end

function helpers.stack_size()
    return fiber.configure().stack_size
end

function helpers.suspend()
    fiber.cond():wait()
end

function helpers.sleep(seconds)
    fiber.sleep(math.max(seconds, 0))
end

---As in Tarantool, only a new cancellation ends the wait. A driver that never asks whether it is
---cancelled would spin otherwise.
function helpers.wait_fd(fd, timeout, mode)
    local wait = pcall(fiber.testcancel) and function(fn, ...) return fn(...) end or fiber.shield
    local ready, err = wait(fiber.wait_fd, math.max(fd, -1), mode, math.max(timeout, 0))
    -- A descriptor that is not open counts as ready, so that the next call on it fails.
    return MASKS[ready] or err.type == 'TimedOut' and 0 or MASKS[mode]
end

---@return number seconds
---@return number nanoseconds
function helpers.clock(_, _, name)
    if name ~= 'time' and name ~= 'clock' then
        return core.read_clock(name)
    end
    local seconds, fraction = math.modf(fiber[name]())
    return seconds, fraction * 1e9
end

function helpers.say(level, _, line)
    log[LOGS[level] or 'debug']('%s', line)
end

helpers.join_halves = cdata.join_halves

---@return number? high
---@return number? low
function helpers.split_halves(value)
    if type(value) == 'string' then
        value = value:find('^%-?%d+$') and cdata.parse_integer(value)
    end
    if cdata.is_int64(value) then
        local bits = ffi.cast('uint64_t', value)
        return tonumber(bits / HALF), tonumber(bits % HALF)
    end
    value = (type(value) == 'number' or type(value) == 'cdata') and tonumber(value)
    if value and value >= -2 ^ 63 and value < 2 ^ 64 then
        value = value < 0 and math.ceil(value) or math.floor(value)
        local low = value % math.floor(HALF)
        return (value - low) / HALF % HALF, low
    end
end

function helpers.is_null(value)
    return type(value) == type(cdata.NULL) and value == cdata.NULL
end

function helpers.has_call(value)
    local metatable = type(value) ~= 'cdata' and debug.getmetatable(value)
    return metatable and rawget(metatable, '__call') ~= nil
end

helpers.to_text = errors.to_text

function helpers.declare(declarations)
    ffi.cdef(declarations)
end

function helpers.type_id(name_or_value)
    local ctype = ffi.typeof(name_or_value)
    state.types[tonumber(ctype) or 0] = ctype
    return tonumber(ctype)
end

function helpers.new_cdata(id)
    return ffi.new(state.types[id] or errors.misuse('luaL_pushcdata: unknown type id %d', id))
end

function helpers.set_finalizer(value, finalizer)
    ffi.gc(value, finalizer)
end

return helpers
