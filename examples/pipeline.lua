-- Counts the lines and words of a text, on all cores and in flat memory:
--     read blocks of lines -> parse each on a thread -> add the results up, in the text's order
-- usage: lua5.4 pipeline.lua [FILE]    standard input for `-` or no FILE
-- Ctrl-C stops the reader; what it has taken is still counted. A stage that fails ends them all.
local fiber = require('fiber')

local BLOCK_SIZE = 512 * 1024
local TOP_WORDS = 5
-- A log's ids are all different. Past this many words the rarest are forgotten.
local MOST_WORDS = 100000

local function fail(message)
    io.stderr:write('pipeline: ', tostring(message), '\n')
    os.exit(1)
end

-- Not `print`, which tells of no failure.
local function say(line)
    local count, err = fiber.io.stdout:write(line .. '\n')
    if count then
        count, err = fiber.io.stdout:flush()
    end
    if not count then
        fail(err)
    end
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

-- The first stage. It waits while `blocks` is full, so a fast input cannot fill the memory.
local function read(input, blocks, until_interrupt)
    local function take(what)
        local text, err = input:read(what)
        return text or error('cannot read the input: ' .. err, 0)
    end

    local block = ''
    local is_whole = until_interrupt:run(function()
        repeat
            block = take(BLOCK_SIZE)
            local is_last = #block < BLOCK_SIZE
            block = is_last and block or block .. take('\n')
            blocks:put(block)
            block = ''
        until is_last
    end)
    if not is_whole then
        -- A cancelled read or put has lost nothing. The rest is in `block` and the stream's buffer.
        local rest = {block, input:read('\n', 0) or ''}
        input:shutdown('R')
        repeat
            rest[#rest + 1] = take('\n')
        until rest[#rest] == ''
        blocks:put(table.concat(rest))
    end
    blocks:close()
    return is_whole
end

-- The second stage. It runs in other Lua states, so it uses no local of this file.
local function parse(block)
    local part = {bytes = #block, lines = 0, words = 0, longest = -1, by_word = {}}
    local text = block
    for _, rule in ipairs({
        {'\239\187\191', '', ''}, -- A byte order mark.
        {'\27', '%[[%d;]*m', ''}, -- A log's colours.
        {'\194\160', '', ' '}, -- A no-break space.
        {'\r', '\n?', '\n'},
    }) do
        -- The plain search is far quicker, and mostly finds nothing.
        text = text:find(rule[1], 1, true) and text:gsub(rule[1] .. rule[2], rule[3]) or text
    end
    local start, nul = 1, text:find('\0', 1, true)
    while start <= #text do
        local stop = text:find('\n', start, true) or #text + 1
        part.lines = part.lines + 1
        if nul and nul < stop then
            return {binary_at = part.lines}
        elseif stop - start > part.longest then
            part.longest, part.longest_at = stop - start, part.lines
        end
        start = stop + 1
    end

    local spellings = {}
    for word in text:gmatch('%S+') do
        spellings[word] = (spellings[word] or 0) + 1
    end
    for spelling, count in pairs(spellings) do
        part.words = part.words + count
        local first = spelling:find('%P') -- Without the punctuation around it.
        if first then
            local word = spelling:match('^.*%P', first):lower()
            part.by_word[word] = (part.by_word[word] or 0) + count
        end
    end
    return part
end

local function forget_rare_words(totals)
    local threshold = 0
    while totals.different > MOST_WORDS / 2 do
        threshold = threshold * 2 + 1
        local kept = {}
        totals.different = 0
        for word, count in pairs(totals.by_word) do
            if count > threshold then
                kept[word], totals.different = count, totals.different + 1
            end
        end
        totals.by_word, totals.has_forgotten = kept, true
    end
end

-- The third stage. Parts come in order, so it can tell the number of a line.
local function add(totals, part)
    if part.binary_at then
        error(('line %d has a NUL byte: this is not text, or it is UTF-16 and must be saved as %s')
            :format(totals.lines + part.binary_at, 'UTF-8'), 0)
    elseif part.longest > totals.longest then
        totals.longest, totals.longest_at = part.longest, totals.lines + part.longest_at
    end
    totals.bytes = totals.bytes + part.bytes
    totals.lines = totals.lines + part.lines
    totals.words = totals.words + part.words
    for word, count in pairs(part.by_word) do
        local before = totals.by_word[word]
        totals.by_word[word] = (before or 0) + count
        totals.different = totals.different + (before and 0 or 1)
    end
    if totals.different > MOST_WORDS then
        forget_rare_words(totals)
    end
end

local function show_progress(ticker, totals)
    local start = fiber.now()
    for _, time in ticker:each() do
        io.stderr:write(('\r%d lines, %.0f MB, %.0f MB/s\27[K')
            :format(totals.lines, totals.bytes / 1e6, totals.bytes / 1e6 / (time - start)))
    end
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

-- Returns whether the whole input was read.
local function count(input, totals, is_watched)
    local signals, ticker = assert(fiber.signal('SIGINT')), fiber.ticker(0.2)
    local blocks, until_interrupt = fiber.channel(1), fiber.lowlevel.cancel_scope()
    local is_whole

    fiber.scope(function(scope)
        scope:spawn(function()
            if signals:get() then
                signals:close() -- So that a second Ctrl-C ends the program at once.
                until_interrupt:cancel()
            end
        end)
        if is_watched then
            scope:spawn(show_progress, ticker, totals)
        end
        scope:spawn(function() is_whole = read(input, blocks, until_interrupt) end)
        for _, part in fiber.executor.global():imap(blocks, parse) do
            add(totals, part)
        end
        signals:close()
        ticker:close()
    end)
    return is_whole
end

local function main()
    local totals = {bytes = 0, lines = 0, words = 0, longest = -1, by_word = {}, different = 0}
    local stderr = fiber.fio.stat('/dev/fd/2')
    local is_terminal = stderr and stderr:is_chr()
    local ok, result = pcall(count, open_input(arg[1]), totals, is_terminal)
    if is_terminal then
        io.stderr:write('\r\27[K')
    end
    if not ok then
        fail(result)
    end
    if not result then
        say('interrupted: every line that was read has been counted')
    end
    say('lines: ' .. totals.lines)
    say('words: ' .. totals.words)
    say('commonest: ' .. commonest(totals.by_word))
    if totals.has_forgotten then
        say('(there were too many different words to keep, so those counts may be low)')
    end
    if totals.longest_at then
        say(('longest: line %d, of %d bytes'):format(totals.longest_at, totals.longest))
    end
end

fiber.run(main)
