-- Uses an executor while finalizers use it too, and checks that every task is accounted for.
local fiber = require('fiber')
local on_collect = require('fiber.base.vm').on_collect

return function(kind)
    local pool = fiber.executor[kind]({size = 2})
    local futures, runs, is_cancelled, last_id, from_finalizers = {}, {}, {}, 0, 0
    local is_over, fault = false, nil

    local function note_run(id)
        runs[id] = (runs[id] or 0) + 1
        return id
    end

    local function submit(id)
        futures[id] = pool:submit(kind == 'threads' and 'spec.support.tasks.echo' or note_run, id)
    end

    -- Its tasks have ids below 0, and those of the loop above.
    local function meddle()
        from_finalizers = from_finalizers + 1
        submit(-from_finalizers)
        local victim = ({last_id, -from_finalizers, 1 - from_finalizers})[math.random(6)]
        if futures[victim] and not futures[victim]:is_done() then
            is_cancelled[victim] = true
            futures[victim]:cancel()
        end
        pool:stats()
    end

    local function plant()
        on_collect(function()
            if not is_over then
                fault = fault or select(2, pcall(meddle))
            end
        end)
    end

    math.randomseed(11)
    -- Small steps, so that the finalizers are spread over many allocations.
    if jit then
        collectgarbage('setpause', 50)
    elseif _VERSION == 'Lua 5.5' then
        collectgarbage('param', 'pause', 50)
        collectgarbage('param', 'stepsize', 32)
    else
        collectgarbage('incremental', 50, 400, 5)
    end
    local mapped = 0
    while from_finalizers < (jit and 4000 or 800) do
        last_id = last_id + 1
        plant()
        submit(last_id)
        if last_id % 16 == 0 then
            assert(pool:map({-1, -2}, 'math.abs')[2] == 2)
            mapped = mapped + 2
        end
    end
    is_over = true
    assert(not fault, fault)
    pool:close()

    local count = 0
    for id, future in pairs(futures) do
        local ok, result = future:await(0)
        assert(ok and result == id or is_cancelled[id] and result.type == 'FiberIsCancelled', id)
        assert(kind == 'threads' or runs[id] == 1 or not ok and not runs[id])
        count = count + 1
    end
    local stats = pool:stats()
    assert(stats.workers == 0 and stats.queued == 0 and stats.running == 0 and stats.failed == 0)
    assert(stats.submitted == count + mapped, stats.submitted .. ' of ' .. count + mapped)
end
