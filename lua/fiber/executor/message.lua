-- Values on their way to another thread, and what to say of those that cannot go.
local check = require('fiber.base.check')
local errors = require('fiber.base.errors')
local thread = require('fiber.executor.native')
local vm = require('fiber.base.vm')

local encode = thread.encode

local message = {}

local LONGEST_PATH = 12

local function describe_step(key)
    if type(key) == 'string' and #key <= 40 and key:find('^[%a_][%w_]*$') then
        return '.' .. key
    end
    return '[' .. (type(key) == 'boolean' and tostring(key) or check.describe(key)) .. ']'
end

---Searches level by level. A place is {value, parent, key}, and has no key if it is one.
local function find_place(values, wanted)
    local places, is_listed = {}, {}
    local function add(value, parent, key)
        if rawequal(value, wanted) or type(value) == 'table' and not is_listed[value] then
            is_listed[value] = true
            places[#places + 1] = {value = value, parent = parent, key = key}
        end
    end
    for position = 1, values.n do
        add(values[position], nil, position)
    end
    for _, place in ipairs(places) do
        if rawequal(place.value, wanted) then
            return place
        end
        for key, value in next, place.value do
            add(key, place, nil)
            add(value, place, key)
        end
    end
end

---Such as "argument 2 holds a function at .handlers[3]".
local function describe_culprit(name_of, culprit, ...)
    local metatable = getmetatable(culprit)
    local class = type(metatable) == 'table' and rawget(metatable, '__name')
    local kind = (type(culprit) == 'table' and 'table with a metatable' or type(culprit))
        .. (type(class) == 'string' and ' (' .. class .. ')' or '')
    local place, steps = find_place(vm.pack(...), culprit), {}
    while place.parent do
        table.insert(steps, 1, place.key == nil and '<key>' or describe_step(place.key))
        place = place.parent
    end
    if #steps == 0 then
        return ('%s is a %s'):format(name_of(place.key), kind)
    end
    local path = table.concat(steps, '', 1, math.min(#steps, LONGEST_PATH))
    return ('%s holds a %s at %s%s'):format(name_of(place.key), kind, path,
        #steps > LONGEST_PATH and '...' or '')
end

---@param subject string What all the values are called.
---@param name_of fun(position: integer): string
local function refuse(call, subject, name_of, excess, culprit, ...)
    if excess then
        errors.misuse('%s: %s cannot be copied to another thread: %s', call, subject, excess)
    end
    errors.misuse('%s: %s, which cannot be copied to another thread',
        call, describe_culprit(name_of, culprit, ...))
end

thread.on_refusal(function(excess, culprit, call, value)
    refuse(call, 'the message', function() return 'the message' end, excess, culprit, value)
end)

---Raises for values that `encode` has refused.
---@param call string
---@param noun string What one of the values is called.
---@param first integer The number of the first.
---@param excess string?
---@param culprit any
---@param ... any
function message.refuse(call, noun, first, excess, culprit, ...)
    local function name_of(position) return ('%s %d'):format(noun, first - 1 + position) end
    refuse(call, 'the ' .. noun .. 's', name_of, excess, culprit, ...)
end

---@param header string|boolean
---@return fiber.core.Encoded
local function encode_or_raise(call, noun, header, ...)
    local encoded, excess, culprit = encode(header, ...)
    if not encoded then
        message.refuse(call, noun, 1, excess, culprit, ...)
    end
    return encoded --[[@as fiber.core.Encoded]]
end

---@param call string
---@param dump string Of the function.
---@param ... any
---@return fiber.core.Encoded
function message.encode_request(call, dump, ...)
    return encode_or_raise(call, 'argument', dump, ...)
end

---@param ... any
---@return fiber.core.Encoded
function message.encode_results(...)
    return encode_or_raise('executor', 'result', true, ...)
end

---An error that cannot be copied is replaced with one that has its text.
---@param err any
---@return any
function message.make_portable(err)
    if encode(err) then
        return err
    end
    return errors.new('FiberError',
        'executor: a task raised a %s that cannot be copied to another thread: %s',
        type(err), errors.to_text(err))
end

---@param err any
---@param ... string|boolean|nil Its traceback, and so on.
---@return fiber.core.Encoded
function message.encode_failure(err, ...)
    return encode(false, err, ...) or assert(encode(false, message.make_portable(err), ...))
end

return message
