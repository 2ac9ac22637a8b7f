-- Fails each allocation of a scenario in turn. Run in a subprocess by allocation_spec.lua.
local fiber = require('fiber')
local resumable = require('fiber.resumable')

local MESSAGES = 40

-- Everything that the checks need is allocated before the faults begin.
local function new_ledger()
    local ledger = {ch = fiber.channel(20), accepted = {}, received = {}, put = 0, got = 0}
    for i = 1, MESSAGES do
        ledger.accepted[i], ledger.received[i] = false, false
    end
    return ledger
end

local function receive(ledger, ok, message)
    if ok then
        ledger.got = ledger.got + 1
        ledger.received[ledger.got] = message
    end
    return ok
end

local function accept(ledger, ok, message)
    if ok then
        ledger.put = ledger.put + 1
        ledger.accepted[ledger.put] = message
    end
end

local function produce(ledger)
    for i = 1, MESSAGES do
        local message = {i}
        accept(ledger, ledger.ch:put(message, 1000), message)
    end
    ledger.ch:close()
end

local function consume(ledger)
    -- A first call may have to allocate its frame, and would drop the message here in the test.
    receive(ledger, false)
    repeat until not receive(ledger, ledger.ch:recv())
    return 'all', 'done'
end

local function with_close(fn, ledger)
    pcall(fn, ledger)
    ledger.ch:close()
end

local scenarios = {}

function scenarios.channels(ledger)
    local consumer = fiber.new(consume, ledger, 2, 3, 4, 5, 6, 7, 8, 9, 10)
    consumer:set_joinable(true)
    consumer:name('consumer')
    consumer.storage.key = true
    fiber.create(with_close, produce, ledger)
    fiber.dump()
    fiber.info()
    -- The producer may have found no memory even to begin.
    fiber.yield()
    ledger.ch:close()
    consumer:join()
end

function scenarios.failures(ledger)
    local waiter = fiber.create(ledger.ch.get, ledger.ch, 1000)
    fiber.create(error, {})
    -- It may have found no memory even to begin.
    pcall(waiter.cancel, waiter)
    local failing = fiber.new(error, 'joined')
    failing:set_joinable(true)
    failing:join(0)
    fiber.sleep(1e-6)
end

-- Spare stacks go when their size changes, so that every round needs new ones.
local stack_size = 2 ^ 18
function scenarios.stacks(ledger)
    stack_size = stack_size + 2 ^ 16
    fiber.configure({stack_size = stack_size})
    for _ = 1, 20 do
        fiber.create(string.gsub, 'x', 'x', function() consume(ledger) end)
    end
    produce(ledger)
end

function scenarios.composing(ledger)
    -- The producer may find no memory even to begin.
    local producer = fiber.async(fiber.shield, with_close, produce, ledger)
    local cases = {{get = ledger.ch}, {wait = fiber.cond()}, {await = producer}, priority = true}
    fiber.with_timeout(1000, function()
        repeat
            local index, ok, message = fiber.select(cases)
        until index > 1 or not receive(ledger, ok, message)
    end)
end

-- A call that went well has nothing missing.
function scenarios.futures(ledger)
    fiber.scope(function(scope)
        scope:spawn(produce, ledger)
        scope:spawn(consume, ledger)
        scope:defer(fiber.yield)
    end)
    assert(ledger.got == MESSAGES, 'a scope returned although a child failed')
    assert(fiber.async(fiber.shield, fiber.yield):await())
    local results, errors = fiber.gather({fiber.id, fiber.id, fiber.id}, {limit = 2})
    for key = 1, 3 do
        assert(results[key], errors[key])
    end
end

function scenarios.resumables()
    local r = resumable.new(resumable.suspend)
    r:start(1)
    r:resume(2)
    assert(r:result() == 2, 'a value was lost')
end

local function is_memory_error(err)
    return tostring(err):find('memory') or tostring(err):find('error in error handling')
end

local function sweep(faults, scenario, source, failures)
    for successes = 0, math.huge do
        collectgarbage()
        local ledger = new_ledger()
        faults.arm(source, successes, failures)
        local ok, err = pcall(scenario, ledger)
        local has_fired = faults.disarm()
        assert(ok or (has_fired and is_memory_error(err)), tostring(err))
        ledger.ch:close()
        fiber.run()
        consume(ledger)
        assert(ledger.got == ledger.put, 'a message was lost or doubled')
        for i = 1, scenario == scenarios.stacks and 0 or MESSAGES do
            assert(ledger.received[i] == ledger.accepted[i], 'a message was changed')
        end
        if not has_fired then
            return successes
        end
    end
end

local function kilobytes_in_use()
    for _ = 1, 4 do
        collectgarbage()
    end
    return collectgarbage('count')
end

return function(faults, name, source)
    fiber.configure({on_error = function() end})
    local function sweep_both()
        -- Lua 5.4 tries twice.
        sweep(faults, scenarios[name], source, 1e9)
        return sweep(faults, scenarios[name], source, source == 'lua' and 2 or 1)
    end
    assert(sweep_both() > 0, 'no allocation was seen')
    local before = kilobytes_in_use()
    sweep_both()
    local growth = kilobytes_in_use() - before
    assert(growth < 16, ('%d KiB leaked'):format(math.floor(growth)))
    assert(next(fiber.info(), (next(fiber.info()))) == nil, 'a fiber was left behind')
    print('ok')
end
