-- JSON bodies, by lua-cjson. It is loaded by the first of them.
local errors = require('fiber.internal.errors')

local json = {}

local instance

-- An instance of our own, so that the program's settings and ours stay apart.
local function codec(call)
    if not instance then
        local is_installed, cjson = pcall(require, 'cjson')
        if not is_installed then
            errors.misuse('%s: JSON needs the rock lua-cjson (on Debian, lua-cjson): %s', call,
                cjson)
        end
        instance = cjson.new()
    end
    return instance
end

local function exact_text(number)
    for _, format in ipairs({number % 1 == 0 and math.abs(number) < 2 ^ 63 and '%d' or '%.15g',
        '%.16g', '%.17g'}) do
        if tonumber(format:format(number)) == number then
            return format:format(number)
        end
    end
end

local function is_long(value)
    return type(value) == 'number' and math.abs(value) ~= math.huge
        and tonumber(('%.14g'):format(value)) ~= value
end

-- lua-cjson keeps 14 digits, which changes an id or a time in microseconds. So a longer number
-- goes through it as a string: between marks, unless it is a key.
local function mark_long_numbers(value, mark)
    if is_long(value) then
        return mark .. exact_text(value) .. mark
    elseif type(value) ~= 'table' then
        return value
    end
    local copy
    for key, item in next, value do
        local marked, exact_key = mark_long_numbers(item, mark), is_long(key) and exact_text(key)
        if exact_key or not rawequal(marked, item) then
            if not copy then
                copy = {}
                for other_key, other in next, value do
                    copy[other_key] = other
                end
            end
            copy[key] = nil
            copy[exact_key or key] = marked
        end
    end
    return copy or value
end

local function encode(cjson, value)
    -- This refuses cycles and NaN, and shows which mark no text of the user's looks like.
    local text, mark = cjson.encode(value), 'number_'
    while text:find(mark, 1, true) do
        mark = mark .. #text .. '_'
    end
    local marked = mark_long_numbers(value, mark)
    if rawequal(marked, value) then
        return text
    end
    return (cjson.encode(marked):gsub('"' .. mark .. '([^"]+)' .. mark .. '"', '%1'))
end

---Raises for a value that JSON cannot hold.
---@param call string
---@param value table
---@return string
function json.encode(call, value)
    local ok, text = pcall(encode, codec(call), value)
    if not ok then
        errors.misuse('%s: the body cannot be encoded as JSON: %s', call,
            (errors.to_text(text):gsub('^.-:%d+: ', '')))
    end
    return text
end

---Raises for a text that is no JSON.
---@param text string
---@param content_type? string
---@return any
function json.decode(text, content_type)
    local ok, value = pcall(codec('response:decode').decode, (text:gsub('^\239\187\191', '')))
    if not ok then
        errors.raise('HttpError', 'response:decode: the body (%s) is not JSON: %s',
            content_type or 'with no Content-Type', text == '' and 'it is empty' or value)
    end
    return value
end

return json
