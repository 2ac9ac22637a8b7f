-- Random traffic over channels that several threads share, and its audit by the model's ledger.
-- Meanwhile channels are closed, tasks fail and are cancelled, and their pool is shut down.
local fiber = require('fiber')
local ledger = require('spec.support.model.ledger')

local crossing = {}

local FIBERS_PER_TASK, TASKS, LONGEST_BURST = 3, 6, 400
local CAPACITIES = {0, 0, 2, 50, 300, 1000}
local TIMEOUTS = {0, 0.00002, 0.0002, 0.002}

-- Notes what one fiber offered and received. Channels are named by their place in `channels`.
local function new_actor(name, channels, channel_names)
    local log = {name = name, offers = {}, receipts = {}}

    local function offer(place)
        log.offers[#log.offers + 1] = {channel = channel_names[place]}
        local text = name .. ' ' .. #log.offers
        return log.offers[#log.offers], #log.offers % 2 == 0 and text or {text}
    end

    local function receive(place, message)
        table.insert(log.receipts, {channel = channel_names[place], text = message[1] or message})
    end

    local function put(timeout, place)
        place = place or math.random(#channels)
        local entry, message = offer(place)
        entry.is_accepted = channels[place]:put(message, timeout)
        return entry.is_accepted
    end

    local function put_many(timeout)
        local place, left = math.random(#channels), math.random(LONGEST_BURST)
        while left > 0 and put(timeout, place) do
            left = left - 1
        end
    end

    local function get_many(timeout)
        local place = math.random(#channels)
        local channel = channels[place]
        local _, batch =
            fiber.with_timeout(timeout or 1, channel.batch, channel, LONGEST_BURST, timeout)
        for i = 1, batch and batch.n or 0 do
            receive(place, batch[i])
        end
    end

    local function get(timeout)
        local place = math.random(#channels)
        local has_message, message = channels[place]:recv(timeout)
        if has_message then
            receive(place, message)
        end
    end

    local function choose(timeout)
        local cases = {}
        for i = 1, math.random(2, 4) do
            local place = math.random(#channels)
            cases[i] = {place = place, get = channels[place]}
            if math.random(2) == 1 then
                cases[i].get, cases[i].put = nil, channels[place]
                cases[i].entry, cases[i].value = offer(place)
            end
        end
        local index, ok, message = fiber.select(cases, timeout)
        if ok and cases[index].get then
            receive(cases[index].place, message)
        elseif ok then
            cases[index].entry.is_accepted = true
        end
    end

    local function step()
        local operation = ({put, get, choose, choose, put_many, get_many})[math.random(6)]
        local timeout = TIMEOUTS[math.random(#TIMEOUTS)]
        if math.random(2) == 1 then
            operation(timeout)
        else
            fiber.with_timeout(timeout, operation)
        end
    end

    return log, step, receive
end

local function run_actors(scope, part, channels, names, logs)
    for i = 1, FIBERS_PER_TASK do
        local log, step = new_actor(part.name .. '.' .. i, channels, names)
        logs[i] = log
        scope:spawn(function()
            local fateful_step = i == 1 and math.random(part.steps)
            for number = 1, part.steps do
                step()
                if number == fateful_step and part.fate == 'fails' then
                    error(part.name, 0)
                elseif number == fateful_step and part.fate == 'closes' then
                    channels[math.random(#channels)]:close()
                end
            end
        end)
    end
end

-- One task's part. Its fibers also have two local channels. However it ends, their logs go to
-- `reports`.
function crossing.act(part, shared, reports)
    math.randomseed(part.seed)
    local channels = {fiber.channel(), fiber.channel(1)}
    local names = {part.name .. '/rendezvous', part.name .. '/buffered'}
    for i, channel in ipairs(shared) do
        channels[i + 2], names[i + 2] = channel, 'shared' .. i
    end
    local logs = {}
    fiber.scope(function(scope)
        scope:defer(function()
            logs[#logs + 1] = crossing.drain(part.name .. '.drain', {channels[2]}, {names[2]})
            assert(reports:put({name = part.name, logs = logs}, 0), 'too many tasks have run')
        end)
        run_actors(scope, part, channels, names, logs)
    end)
    return part.name
end

function crossing.drain(name, channels, names)
    local log, _, receive = new_actor(name, channels, names)
    for place, channel in ipairs(channels) do
        assert(not channel:has_readers() and not channel:has_writers(), 'a waiter is left')
        channel:close()
        for _, message in channel:each() do
            receive(place, message)
        end
    end
    return log
end

-- Returns the first fault, or nil; and how many messages went through the shared channels.
function crossing.audit(logs)
    local book, messages, crossed = ledger.new(), {}, 0
    for _, log in ipairs(logs) do
        for number, entry in ipairs(log.offers) do
            local message = book:offer(log.name, entry.channel)
            messages[log.name .. ' ' .. number] = message
            if entry.is_accepted then
                book:accept(message)
            end
        end
    end
    for _, log in ipairs(logs) do
        for _, receipt in ipairs(log.receipts) do
            book:receive(log.name, receipt.channel, messages[receipt.text])
            crossed = crossed + (receipt.channel:find('^shared') and 1 or 0)
        end
    end
    return book:audit(), crossed
end

local function pick(...)
    return (select(math.random(select('#', ...)), ...))
end

local function await_part(part, future)
    if part.fate == 'cancelled' then
        future:await(part.patience)
        future:cancel()
    end
    local ok, result = future:await()
    local was_cancelled = part.fate == 'cancelled' and fiber.lowlevel.is_cancellation(result)
    assert(was_cancelled or result == part.name and ok == (part.fate ~= 'fails'),
        ('%s, which %s, ended with %s'):format(part.name, part.fate, tostring(result)))
    part.must_have_run = not was_cancelled
end

local function run_parts(scope, here, pool, parts, shared, reports)
    scope:spawn(await_part, parts[1], here:submit(crossing.act, parts[1], shared, reports))
    for i = 2, #parts do
        scope:spawn(await_part, parts[i],
            pool:submit('spec.support.model.crossing.act', parts[i], shared, reports))
    end
    -- Tasks are still queued or running. A close that is given up must not lose them either.
    fiber.with_timeout(pick(0, 0.005, 1000), pool.close, pool)
    assert(not pcall(pool.submit, pool, 'os.time'), 'a closed pool has taken a task')
end

-- Runs one round on the caller's thread and a new pool's, and returns all logs.
function crossing.run(seed, steps)
    math.randomseed(seed)
    local shared, names, parts, reports = {}, {}, {}, fiber.shared_channel(TASKS)
    for i, capacity in ipairs(CAPACITIES) do
        shared[i], names[i] = fiber.shared_channel(capacity), 'shared' .. i
    end
    for i = 1, TASKS do
        parts[i] = {name = 'task' .. i, seed = seed * 100 + i, steps = steps,
            fate = pick('finishes', 'fails', 'cancelled', 'closes'),
            patience = math.random() * steps * 0.001}
    end
    local pool = fiber.executor.threads(
        {size = pick(2, 3), queue = pick(nil, 0, 1), tasks_per_thread = pick(nil, 1, 2)})
    local here = fiber.executor.fibers()
    fiber.scope(run_parts, here, pool, parts, shared, reports)
    here:close()
    pool:close()
    local stats = pool:stats()
    assert(stats.completed + stats.failed + stats.cancelled == TASKS - 1, 'a task is not counted')

    local logs, runs = {crossing.drain('last', shared, names)}, {}
    reports:close()
    for _, report in reports:each() do
        assert(not runs[report.name], report.name .. ' has run twice')
        runs[report.name] = true
        for _, log in ipairs(report.logs) do
            logs[#logs + 1] = log
        end
    end
    for _, part in ipairs(parts) do
        assert(runs[part.name] or not part.must_have_run, part.name .. ' has not run')
    end
    return logs
end

return crossing
