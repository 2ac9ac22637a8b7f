-- json.decode. lua-cjson reads [] as it reads {}, and rounds long integers. So a text that may have
-- either is read a second time, with those turned into marked strings.
local cdata = require('fiber.internal.tarantool.cdata')
local cjson = require('cjson').new()

local LONG_INTEGER = ('%d'):rep(15)
local to_integer = rawget(math, 'tointeger')

---No escape gives the byte 255, so no string of the text starts with a longer run than it has.
local function choose_mark(text)
    local longest = ''
    for run in text:gmatch('\255+') do
        longest = #run > #longest and run or longest
    end
    return longest .. '\255'
end

local function end_of_string(text, position)
    repeat
        position = text:find('["\\]', position + 1)
        local is_escape = text:sub(position, position) == '\\'
        position = is_escape and position + 1 or position
    until not is_escape
    return position
end

---@param text string Valid JSON.
local function add_marks(text, mark)
    local function mark_integer(token)
        return token:find('^%-?' .. LONG_INTEGER .. '+$') and '"' .. mark .. token .. '"'
    end
    local parts, start = {}, 1
    while start <= #text do
        local opening = text:find('"', start, true)
        local closing = opening and end_of_string(text, opening) or #text
        parts[#parts + 1] = text:sub(start, opening and opening - 1 or -1)
            :gsub('[%w.+-]+', mark_integer):gsub('%[%s*%]', '"' .. mark .. '"')
        parts[#parts + 1] = opening and text:sub(opening, closing)
        start = closing + 1
    end
    return table.concat(parts)
end

local function restore(value, mark, marks)
    local kind = type(value)
    if kind == 'table' then
        for key, item in next, value do
            value[key] = restore(item, mark, marks)
        end
        return setmetatable(value, type(value[1]) == 'nil' and marks.map_mt or marks.array_mt)
    elseif kind == 'userdata' then
        return cdata.NULL
    elseif kind == 'number' then
        return to_integer and to_integer(value) or value
    elseif value == mark then
        return setmetatable({}, marks.array_mt)
    elseif mark and kind == 'string' and value:sub(1, #mark) == mark then
        return cdata.parse_integer(value:sub(#mark + 1))
    end
    return value
end

local function parse(text)
    local ok, value = pcall(cjson.decode, text)
    if not ok then
        error(value, 0)
    end
    return value
end

---@param text string
---@param options table
---@param marks {array_mt: table, map_mt: table}
---@return any
return function(text, options, marks)
    cjson.decode_max_depth(options.decode_max_depth)
    cjson.decode_invalid_numbers(options.decode_invalid_numbers)
    local value, mark = parse(text), nil
    if text:find('%[%s*%]') or text:find(LONG_INTEGER) then
        mark = choose_mark(text)
        -- lua-cjson stops at a NUL byte, so nothing after one has been checked.
        value = parse(add_marks(text:match('^%Z*'), mark))
    end
    return restore(value, mark, options.decode_save_metatables and marks or {})
end
