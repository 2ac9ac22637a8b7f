-- Random pipelines on executors, which are stopped, timed out, left early, failed and robbed of
-- their pool. Each item is worked on at most once, and exactly once if the pipeline ends well.
local fiber = require('fiber')

local staging = {}

local function pick(...)
    return (select(math.random(select('#', ...)), ...))
end

-- An item notes each call in its channel `calls`. The result is the next stage's item.
function staging.work(item)
    assert(item.calls:put(item.stage * 1e6 + item.number, 0), 'too many calls')
    if item.number % 97 == 0 then
        fiber.sleep(item.number % 2 * 0.0002)
    end
    if item.fails_at == item.stage then
        error('planned', 0)
    end
    item.stage = item.stage + 1
    return item
end

local function new_executor()
    local kind = pick('threads', 'threads', 'threads', 'fibers')
    return fiber.executor[kind]({size = math.random(3), queue = pick(nil, nil, 1)})
end

local function new_plan(most_items)
    local count = math.random(most_items)
    return {
        count = count, fateful = math.random(count), taken = 0, results = {},
        fate = pick('finishes', 'finishes', 'stops', 'times out', 'is left', 'fails',
            'loses its pool'),
        is_imap = math.random(3) == 1, is_ordered = math.random(3) > 1, fails_at = math.random(2),
        calls = fiber.shared_channel(2 * count), stop = fiber.channel(),
    }
end

local function items_of(plan, pool)
    return function()
        if plan.taken + 1 == plan.fateful and plan.fate == 'stops' then
            plan.stop:close()
        elseif plan.taken + 1 == plan.fateful and plan.fate == 'loses its pool' then
            fiber.with_timeout(0, pool.close, pool)
        end
        if plan.taken < plan.count then
            plan.taken = plan.taken + 1
            return {number = plan.taken, stage = 1, calls = plan.calls,
                fails_at = plan.fate == 'fails' and plan.taken == plan.fateful and plan.fails_at}
        end
    end
end

local function run_pipeline(scope, plan, first, second)
    local WORK = 'spec.support.model.staging.work'
    local items = scope:source(items_of(plan, pick(first, second)), {stop = plan.stop})
    local function read(...)
        for count, item in ... do
            plan.results[count] = item.number
            if count == plan.fateful and plan.fate == 'is left' then
                return
            end
        end
        plan.is_whole = true
    end
    if plan.is_imap then
        return read(second:imap(first:imap(items, WORK), WORK))
    end
    for _, executor in ipairs({first, second}) do
        items = scope:map(items, WORK,
            {executor = executor, ordered = plan.is_ordered, workers = pick(nil, 1, 5)})
    end
    return read(items:each())
end

local function check_ending(plan, ok, err)
    local is_planned = ({
        fails = not ok and err == 'planned',
        ['times out'] = ok or tostring(err):find('^timed out'),
        ['loses its pool'] = ok or tostring(err):find('the executor is closed'),
        stops = ok and plan.taken == plan.fateful,
        finishes = ok and plan.taken == plan.count,
        ['is left'] = ok and #plan.results == plan.fateful,
    })[plan.fate]
    assert(is_planned, ('a pipeline that %s ended with %s'):format(plan.fate, tostring(err)))
    assert(not (plan.is_whole and #plan.results < plan.taken), 'a cut stream passed for whole')
    assert(plan.is_whole or not ok or plan.fate == 'is left', 'the reader was cut short in silence')
    assert(not (plan.is_imap and plan.fate == 'fails') or #plan.results == plan.fateful - 1,
        'imap has not given the results before its failure')
end

local function count_calls(plan)
    local was_called, has_come, count = {}, {}, 0
    plan.calls:close()
    for position, call in plan.calls:each() do
        assert(not was_called[call], 'an item was worked on twice')
        was_called[call], count = true, position
    end
    for position, number in ipairs(plan.results) do
        assert(not has_come[number], 'a result is doubled')
        assert(number == position or not (plan.is_ordered or plan.is_imap),
            'a result is out of order')
        assert(was_called[1e6 + number] and was_called[2e6 + number], 'an item has skipped a stage')
        has_come[number] = true
    end
    return count
end

-- Runs one pipeline, and raises at a fault. Returns how many items its stages have worked on.
function staging.run(seed, most_items)
    math.randomseed(seed)
    local plan, first = new_plan(most_items), new_executor()
    local second = math.random(2) == 1 and first or new_executor()
    local timeout = plan.fate == 'times out' and math.random() * plan.count * 5e-5 or 1000
    local has_returned, ok, err =
        pcall(fiber.with_timeout, timeout, fiber.scope, run_pipeline, plan, first, second)
    local calls_by_then = plan.calls:count()
    for _, executor in ipairs({first, second}) do
        local stats = executor:stats()
        assert(stats.running + stats.queued == 0, 'a task has outlived its scope')
        executor:close()
    end
    assert(plan.calls:count() == calls_by_then, 'an item was worked on after its scope')
    check_ending(plan, has_returned and ok, has_returned and err or ok)
    return count_calls(plan)
end

return staging
