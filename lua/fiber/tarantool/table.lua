-- What Tarantool adds to `table`.
local additions = {}

local function metamethod(value, name)
    local metatable = getmetatable(value)
    return type(metatable) == 'table' and metatable[name] or nil
end

---@param copies? table<table, table> Of the tables met so far. Without it the copy is shallow.
local function copy(original, copies)
    if type(original) ~= 'table' then
        return original
    elseif metamethod(original, '__copy') then
        return metamethod(original, '__copy')(original)
    elseif copies and copies[original] then
        return copies[original]
    end
    local result = {}
    if copies then
        copies[original] = result
    end
    for key, value in pairs(original) do
        if copies then
            result[copy(key, copies)] = copy(value, copies)
        else
            result[key] = value
        end
    end
    local metatable = getmetatable(original)
    return setmetatable(result, type(metatable) == 'table' and metatable or nil)
end

---A copy with the same metatable, or what `__copy` makes.
---@generic T
---@param original T
---@return T
function additions.copy(original)
    return copy(original)
end

---Copies keys and values too. A table that is met twice is copied once.
---@generic T
---@param original T
---@return T
function additions.deepcopy(original)
    return copy(original, {})
end

---Compares by content, unless there is an `__eq`. box.NULL differs from nil.
---@return boolean
function additions.equals(left, right)
    if type(left) ~= type(right) then
        return false
    elseif type(left) ~= 'table' or metamethod(left, '__eq') or metamethod(right, '__eq') then
        return left == right
    end
    for key in pairs(right) do
        if type(left[key]) == 'nil' then
            return false
        end
    end
    for key, value in pairs(left) do
        if not additions.equals(value, right[key]) then
            return false
        end
    end
    return true
end

if package.loaded.jit then
    additions.new, additions.clear = require('table.new'), require('table.clear')
else
    function additions.new()
        return {}
    end

    function additions.clear(target)
        for key in next, target do
            target[key] = nil
        end
    end
end

return additions
