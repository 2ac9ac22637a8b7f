-- The word counting of pipeline.lua, for UTF-8 text. It knows nothing of fibers or threads.
local word_count = {}

local TOP_WORDS = 5
-- A log's ids are all different. Past this many words the rarest are forgotten.
local MOST_WORDS = 100000

-- A plain text, a pattern for what follows it, and what takes the place of both.
local CLEANING = {
    {'\239\187\191', '', ''}, -- A byte order mark.
    {'\27', '%[[%d;]*m', ''}, -- A log's colours.
    {'\194\160', '', ' '}, -- A no-break space.
    {'\r', '\n?', '\n'},
}

-- For each character that has one, the form that is counted. A space parts two words.
local PLAIN = {
    ['‘'] = "'", ['’'] = "'", ['‚'] = "'", ['‹'] = "'", ['›'] = "'",
    ['“'] = '"', ['”'] = '"', ['„'] = '"', ['«'] = '"', ['»'] = '"',
    ['…'] = ' ', ['—'] = ' ', ['–'] = '-', ['¿'] = '?', ['¡'] = '!', ['ς'] = 'σ',
}

local function two_byte_character(code)
    return string.char(0xC0 + math.floor(code / 64), 0x80 + code % 64)
end

-- The capitals of Latin, Greek and Cyrillic: first, last, step, and how far the small letter is.
for _, range in ipairs({
    {0xC0, 0xD6, 1, 32}, {0xD8, 0xDE, 1, 32}, {0x100, 0x12E, 2, 1}, {0x139, 0x147, 2, 1},
    {0x14A, 0x176, 2, 1}, {0x179, 0x17D, 2, 1}, {0x391, 0x3AB, 1, 32}, {0x400, 0x40F, 1, 80},
    {0x410, 0x42F, 1, 32},
}) do
    for code = range[1], range[2], range[3] do
        PLAIN[two_byte_character(code)] = two_byte_character(code + range[4])
    end
end

local function add_words(by_word, spelling, times)
    if not spelling:find('[^a-z]') then
        by_word[spelling] = (by_word[spelling] or 0) + times
        return
    end
    local plain = spelling:lower():gsub('[\194-\244][\128-\191]+', PLAIN)
        :gsub('%.%.+', ' '):gsub('%-%-+', ' ')
    for piece in plain:gmatch('[^%p ][^ ]*') do
        local word = piece:match('^.*%P') -- Without the punctuation around it.
        by_word[word] = (by_word[word] or 0) + times
    end
end

-- Counts a block of whole lines.
function word_count.count(text)
    local count = {bytes = #text, lines = 0, words = 0, longest = -1, by_word = {}}
    for _, rule in ipairs(CLEANING) do
        -- The plain search is far quicker, and mostly finds nothing.
        text = text:find(rule[1], 1, true) and text:gsub(rule[1] .. rule[2], rule[3]) or text
    end
    local start, nul = 1, text:find('\0', 1, true)
    while start <= #text do
        local stop = text:find('\n', start, true) or #text + 1
        count.lines = count.lines + 1
        if nul and nul < stop then
            return {binary_at = count.lines}
        elseif stop - start > count.longest then
            count.longest, count.longest_at = stop - start, count.lines
        end
        start = stop + 1
    end

    local spellings = {}
    for spelling in text:gmatch('%S+') do
        spellings[spelling] = (spellings[spelling] or 0) + 1
    end
    for spelling, times in pairs(spellings) do
        count.words = count.words + times
        add_words(count.by_word, spelling, times)
    end
    return count
end

local Totals = {}
Totals.__index = Totals

function word_count.new_totals()
    return setmetatable(
        {bytes = 0, lines = 0, words = 0, longest = -1, by_word = {}, different = 0}, Totals)
end

local function forget_rare_words(totals)
    local threshold = 0
    while totals.different > MOST_WORDS / 2 do
        threshold = threshold * 2 + 1
        local kept = {}
        totals.different = 0
        for word, times in pairs(totals.by_word) do
            if times > threshold then
                kept[word], totals.different = times, totals.different + 1
            end
        end
        totals.by_word, totals.has_forgotten = kept, true
    end
end

-- Returns true, or nil and why the block is no text. Counts must come in order, so that the number
-- of a line can be told.
function Totals:add(count)
    if count.binary_at then
        return nil, ('line %d has a NUL byte: '):format(self.lines + count.binary_at)
            .. 'this is not text, or it is UTF-16 and must be saved as UTF-8'
    elseif count.longest > self.longest then
        self.longest, self.longest_at = count.longest, self.lines + count.longest_at
    end
    self.bytes = self.bytes + count.bytes
    self.lines = self.lines + count.lines
    self.words = self.words + count.words
    for word, times in pairs(count.by_word) do
        local before = self.by_word[word]
        self.by_word[word] = (before or 0) + times
        self.different = self.different + (before and 0 or 1)
    end
    if self.different > MOST_WORDS then
        forget_rare_words(self)
    end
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

function Totals:describe()
    local text = ('lines: %d\nwords: %d\ncommonest: %s\n')
        :format(self.lines, self.words, commonest(self.by_word))
    if self.has_forgotten then
        text = text .. '(there were too many different words to keep, so those counts may be low)\n'
    end
    if self.longest_at then
        text = text .. ('longest: line %d, of %d bytes\n'):format(self.longest_at, self.longest)
    end
    return text
end

return word_count
