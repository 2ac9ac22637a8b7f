-- What Tarantool adds to `string`.
local additions = {}

local WHITE_SPACE = ' \t\n\v\f\r'

-- A kind of argument: its type, its name in a message, whether it may be nil, and a further test.
local TEXT, OPTIONAL_TEXT = {'string', 'string'}, {'string', 'string', true}
local COUNT = {'number', 'positive integer', false, function(count) return count >= 0 end}
local OPTIONAL_COUNT = {'number', 'positive integer', true, COUNT[4]}
local FILLER = {'string', 'char', true, function(filler) return #filler == 1 end}
local POSITION = {'number', 'integer', true}

local function refuse(level, name, position, expected, got)
    error(("bad argument #%d to 'string.%s' (%s expected, got %s)")
        :format(position, name, expected, got), level + 1)
end

---Adds `fn`, behind a check of its arguments.
local function define(name, kinds, fn)
    additions[name] = function(...)
        for position = 1, #kinds do
            local kind, value = kinds[position], (select(position, ...))
            local fits = type(value) == kind[1] and (not kind[4] or kind[4](value))
            if not (fits or kind[3] and value == nil) then
                refuse(2, name, position, kind[2], type(value))
            end
        end
        -- No tail call, so that `fn` can blame the caller.
        return (fn(...))
    end
end

local function split_at_spaces(text, most)
    local parts, start = {}, text:find('%S')
    while start do
        local after = #parts < most and text:find('%s', start) or #text + 1
        parts[#parts + 1] = text:sub(start, after - 1)
        start = text:find('%S', after)
    end
    return parts
end

define('split', {TEXT, OPTIONAL_TEXT, OPTIONAL_COUNT}, function(text, separator, most)
    most = most or math.huge
    if separator == nil then
        return split_at_spaces(text, most)
    elseif separator == '' then
        refuse(3, 'split', 2, 'non-empty string', 'empty string')
    end
    local parts, start = {}, 1
    while true do
        local found = #parts < most and text:find(separator, start, true)
        parts[#parts + 1] = text:sub(start, found and found - 1 or -1)
        if not found then
            return parts
        end
        start = found + #separator
    end
end)

for name, share_on_left in pairs({ljust = 0, center = 0.5, rjust = 1}) do
    define(name, {TEXT, COUNT, FILLER}, function(text, width, filler)
        local missing = math.max(math.floor(width) - #text, 0)
        local left = math.floor(missing * share_on_left)
        filler = filler or ' '
        return filler:rep(left) .. text .. filler:rep(missing - left)
    end)
end

---Whether `part` is at the start or the end of a range. It takes no substring of a substring, which
---LuaJIT's compiler at times gets wrong.
local function has_at_edge(text, part, first, last, is_at_end)
    first, last = first or 1, last or -1
    first = math.max(first < 0 and #text + first + 1 or first, 1)
    last = math.min(last < 0 and #text + last + 1 or last, #text)
    local start = is_at_end and last - #part + 1 or first
    return part == '' or last - first + 1 >= #part and text:sub(start, start + #part - 1) == part
end

for name, is_at_end in pairs({startswith = false, endswith = true}) do
    define(name, {TEXT, TEXT, POSITION, POSITION}, function(text, part, first, last)
        return has_at_edge(text, part, first, last, is_at_end)
    end)
end

define('hex', {TEXT}, function(text)
    return text:gsub('.', function(character) return ('%02x'):format(character:byte()) end)
end)

define('fromhex', {TEXT}, function(text)
    if #text % 2 ~= 0 then
        refuse(3, 'fromhex', 1, 'even amount of chars', 'odd amount')
    elseif text:find('%X') then
        refuse(3, 'fromhex', 1, 'hex string', 'non hex chars')
    end
    return text:gsub('..', function(digits) return string.char(tonumber(digits, 16)) end)
end)

for _, name in ipairs({'strip', 'lstrip', 'rstrip'}) do
    define(name, {TEXT, OPTIONAL_TEXT}, function(text, characters)
        characters = characters or WHITE_SPACE
        local first, last = 1, #text
        while name ~= 'rstrip' and first <= last
            and characters:find(text:sub(first, first), 1, true) do
            first = first + 1
        end
        while name ~= 'lstrip' and first <= last
            and characters:find(text:sub(last, last), 1, true) do
            last = last - 1
        end
        return text:sub(first, last)
    end)
end

return additions
