-- Executors and gates that are cleared away after each test.
local fiber = require('fiber')
local tasks = require('spec.support.tasks')

local executors = {}

local pools, gates = {}, {}

function executors.new(kind, options)
    pools[#pools + 1] = fiber.executor[kind](options)
    return pools[#pools]
end

function executors.new_gate()
    gates[#gates + 1] = tasks.new_gate()
    return gates[#gates]
end

function executors.clear()
    for _, gate in ipairs(gates) do
        gate:open()
    end
    for _, pool in ipairs(pools) do
        assert(fiber.with_timeout(50, pool.close, pool))
    end
    for _, gate in ipairs(gates) do
        gate:remove()
    end
    pools, gates = {}, {}
end

-- The full name of a function of tasks.lua.
function executors.task(name)
    assert(tasks[name])
    return 'spec.support.tasks.' .. name
end

-- The results of a future that must succeed.
function executors.value_of(future)
    return select(2, assert(future:await()))
end

-- The error of a future that must fail.
function executors.failure_of(future)
    local ok, err = future:await()
    assert(not ok, 'the task did not fail')
    return err
end

return executors
