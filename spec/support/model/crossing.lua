-- Random traffic over channels that several threads share, and its audit by the model's ledger.
local fiber = require('fiber')
local ledger = require('spec.support.model.ledger')

local crossing = {}

local FIBERS_PER_THREAD = 3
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

    local function put(timeout)
        local place = math.random(#channels)
        local entry, message = offer(place)
        entry.is_accepted = channels[place]:put(message, timeout)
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
        local operation = ({put, get, choose, choose})[math.random(4)]
        local timeout = TIMEOUTS[math.random(#TIMEOUTS)]
        if math.random(2) == 1 then
            operation(timeout)
        else
            fiber.with_timeout(timeout, operation)
        end
    end

    return log, step, receive
end

-- One thread's part. Its fibers also have two local channels. Returns their logs.
function crossing.act(thread, seed, steps, shared)
    math.randomseed(seed)
    local channels = {fiber.channel(), fiber.channel(1)}
    local names = {thread .. '/rendezvous', thread .. '/buffered'}
    for i, channel in ipairs(shared) do
        channels[i + 2], names[i + 2] = channel, 'shared' .. i
    end
    local logs = {}
    fiber.scope(function(scope)
        for i = 1, FIBERS_PER_THREAD do
            local log, step = new_actor(thread .. '.' .. i, channels, names)
            logs[i] = log
            scope:spawn(function()
                for _ = 1, steps do
                    step()
                end
            end)
        end
    end)
    logs[#logs + 1] = crossing.drain(thread .. '.drain', {channels[2]}, {names[2]})
    return logs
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

-- Returns the first fault, or nil; and how many messages went from one thread to another.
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
            crossed = crossed + (receipt.text:match('^%w+') ~= log.name:match('^%w+') and 1 or 0)
        end
    end
    return book:audit(), crossed
end

-- Runs one round on the caller's thread and `pool`'s, and returns all logs.
function crossing.run(pool, seed, steps)
    local shared = {fiber.shared_channel(), fiber.shared_channel(), fiber.shared_channel(2)}
    local futures = {fiber.async(crossing.act, 'main', seed, steps, shared)}
    for i = 1, pool:stats().size do
        futures[i + 1] = pool:submit('spec.support.model.crossing.act', 'thread' .. i,
            seed * 100 + i, steps, shared)
    end
    local logs = {}
    for _, future in ipairs(futures) do
        for _, log in ipairs(select(2, assert(future:await()))) do
            logs[#logs + 1] = log
        end
    end
    logs[#logs + 1] = crossing.drain('main.last', shared, {'shared1', 'shared2', 'shared3'})
    return logs
end

return crossing
