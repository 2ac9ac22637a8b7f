-- Counts the lines and words of a text: one reader, a bounded channel, four workers.
-- usage: lua5.4 pipeline.lua [FILE]    standard input for `-` or no FILE
-- Ctrl-C stops the reader; the workers finish what it has taken, and the summary is printed.
local fiber = require('fiber')

local WORKERS = 4
-- The reader waits while the channel is full, so a fast input cannot fill the memory.
local CAPACITY = 64
local TOP_WORDS = 5

local function fail(message)
    io.stderr:write('pipeline: ', tostring(message), '\n')
    os.exit(1)
end

local function open_input(path)
    if #arg > 1 then
        fail('expected one file, or `-` for standard input')
    elseif path == nil or path == '-' then
        return fiber.io.stdin
    end
    local input, err = fiber.io.open(path)
    return input or fail(err)
end

local function read(input, lines)
    local ok, err = pcall(function()
        for line in input:lines() do
            lines:put(line)
        end
    end)
    if not ok then
        fail('cannot read the input: ' .. tostring(err))
    end
    lines:close()
end

-- Fibers take turns, so the workers share `totals` without a lock. Returns its own count of lines.
local function work(lines, totals)
    local count = 0
    for _, line in lines:each() do
        count = count + 1
        for word in line:gmatch('%S+') do
            totals.words = totals.words + 1
            -- Without the punctuation around it.
            local first = word:find('%P')
            if first then
                word = word:match('^.*%P', first):lower()
                totals.by_word[word] = (totals.by_word[word] or 0) + 1
            end
        end
        -- Real work would wait here, for a database or a server, and the others would go on.
        fiber.yield()
    end
    totals.lines = totals.lines + count
    return count
end

-- Ends the input after the lines in its buffer. Returns whether Ctrl-C came before the end.
local function stop_on_interrupt(signals, input)
    if not signals:get() then
        return false
    end
    -- With the earlier handler back, a second Ctrl-C ends the program at once.
    signals:close()
    input:shutdown('R')
    return true
end

local function commonest(by_word)
    local words = {}
    for word in pairs(by_word) do
        words[#words + 1] = word
    end
    table.sort(words, function(a, b)
        return by_word[a] > by_word[b] or by_word[a] == by_word[b] and a < b
    end)
    local top = {}
    for rank = 1, math.min(TOP_WORDS, #words) do
        top[rank] = ('%s (%d)'):format(words[rank], by_word[words[rank]])
    end
    return #top > 0 and table.concat(top, ', ') or 'none'
end

local function main()
    local signals = assert(fiber.signal('SIGINT'))
    local input = open_input(arg[1])
    local interrupt = fiber.async(stop_on_interrupt, signals, input)
    local lines = fiber.channel(CAPACITY)
    local totals = {lines = 0, words = 0, by_word = {}}
    local shares = {}

    -- Returns once the reader and all workers have ended.
    fiber.scope(function(scope)
        scope:spawn(read, input, lines)
        for worker = 1, WORKERS do
            scope:spawn(function() shares[worker] = work(lines, totals) end)
        end
    end)
    signals:close()

    if select(2, interrupt:await()) then
        print('interrupted: every line that was read has been counted')
    end
    print('lines: ' .. totals.lines)
    print('words: ' .. totals.words)
    print('commonest: ' .. commonest(totals.by_word))
    print('lines by worker: ' .. table.concat(shares, ', '))
end

fiber.run(main)
