-- Calls every function and method with every short list of awkward arguments, and names those that
-- leave a complaint to the VM, or never complain. Run in a subprocess by misuse_spec.lua. I/O is
-- left to its own specs, as a stray argument could name a real peer.
local fiber = require('fiber')
local resumable = require('fiber.resumable')

local unpack = table.unpack or unpack
local LEFT_OUT = {wait_fd = true, signal = true, trace = true, main = true}

-- These take no argument, or any value.
local ACCEPTS_ANYTHING = {}
for name in ([[fiber.self fiber.yield fiber.now fiber.clock fiber.clock64 fiber.time fiber.time64
    fiber.cond fiber.promise fiber.time_left fiber.next_timeout fiber.pollfd fiber.top_enable
    fiber.stats fiber.top_disable resumable.current fiber.cond:__tostring lowlevel.is_cancellation
    lowlevel.is_cancelled lowlevel.is_interruption lowlevel.is_main lowlevel.can_wait
    lowlevel.check_can_wait lowlevel.share_thread lowlevel.clear_storage lowlevel.current_scope
    fiber.stats fiber.top lowlevel.random lowlevel.current_label lowlevel.capture_context fiber.dump
    lowlevel.has_failed lowlevel.next_task lowlevel.take_marks
    fiber.topic fiber:__index]]):gmatch('%S+') do
    ACCEPTS_ANYTHING[name] = true
end

local function nothing() end

local function closed(object)
    object:close()
    return object
end

local function new_values()
    local finished, gone, idle = fiber.new(nothing), fiber.new(nothing), fiber.new(fiber.sleep, 1e6)
    finished:set_joinable(true)
    idle:set_joinable(true)
    local failed = fiber.async(error, 'failed')
    failed:await()
    local suspended = resumable.new(resumable.suspend)
    suspended:start()
    local filled = fiber.channel(2)
    filled:put(true)
    return {
        false, 0, -1, 0.5, 0 / 0, math.huge, 2 ^ 53, 'text', {}, {{}}, nothing,
        coroutine.create(nothing), io.stdin, debug.upvalueid(new_values, 1),
        fiber.channel(), filled, closed(fiber.channel(1)), fiber.cond(), finished, gone, idle,
        failed, fiber.async(fiber.sleep, 1e6), fiber.semaphore(1), fiber.promise(),
        fiber.lowlevel.cancel_scope(), fiber.topic(),
        fiber.scope(function(scope) return scope end), select(2, pcall(fiber.sleep)),
        fiber.pool({size = 1, open = fiber.cond}), closed(fiber.pool({size = 1, open = nothing})),
        resumable.new(nothing), suspended, closed(resumable.new(nothing)),
    }
end

local functions = {}

local function collect(prefix, members)
    for name, member in pairs(members) do
        if type(member) == 'function' and not (members == fiber and LEFT_OUT[name])
            and name ~= '__gc' then
            functions[member] = prefix .. name
        end
    end
end

collect('fiber.', fiber)
collect('resumable.', resumable)
collect('lowlevel.', fiber.lowlevel)
collect('context.', fiber.context)
for _, value in ipairs(new_values()) do
    local metatable = type(value) ~= 'string' and value ~= io.stdin and getmetatable(value) or {}
    if tostring(metatable.__name):find('^fiber') then
        collect(metatable.__name .. ':',
            type(metatable.__index) == 'table' and metatable.__index or {})
        collect(metatable.__name .. ':', type(value) == 'userdata' and metatable or {})
    end
end

-- The check must be able to fail.
if arg[1] == 'lax' then
    functions = {[nothing] = 'nothing'}
end
collect('fiber:', require('fiber.core').fiber_methods)

-- What the VM itself says when nothing has checked the argument.
local function is_unchecked(err)
    return type(err) == 'string' and (err:find('attempt to') or err:find('bad argument #'))
end

local has_refused = {}

local function call(fn, count, ...)
    local caller = fiber.new(fiber.with_timeout, 0, pcall, fn, unpack({...}, 1, count))
    caller:set_joinable(true)
    local _, _, ok, err = caller:join()
    has_refused[fn] = has_refused[fn] or not ok
    if not ok and is_unchecked(err) then
        print(functions[fn], err, ...)
    end
end

fiber.configure({on_error = nothing})
local count = 0
for fn in pairs(functions) do
    count = count + 1
    fiber.run(function()
        local values = new_values()
        call(fn, 0)
        for first = 0, #values do
            call(fn, 1, values[first])
            for second = 0, #values do
                call(fn, 2, values[first], values[second])
                call(fn, 3, values[first], values[second], values[(first + second) % #values])
            end
        end
        for id in pairs(fiber.info({bt = false})) do
            pcall(id ~= fiber.id() and fiber.cancel or nothing, id)
        end
    end)
end
for fn, name in pairs(functions) do
    if not has_refused[fn] and not ACCEPTS_ANYTHING[name] then
        print(name .. ' accepts anything')
    end
end
print(count > 70 and 'ok')
