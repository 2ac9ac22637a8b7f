-- Slices: limits on the time that a fiber runs without yielding. The scheduler only notes when
-- each turn begins; everything else is worked out here, when asked.
local check = require('fiber.base.check')
local core = require('fiber.core')
local errors = require('fiber.base.errors')

local slice = {}

---@class fiber.Slice
---@field warn? number Seconds.
---@field err? number Seconds.

local WARNING = 'fiber has not yielded for more than %.3f seconds\n'

-- To Tarantool, this is no limit.
local CENTURY = 100 * 365 * 86400

slice.STANDARD = {warn = 0.5, err = 1}
slice.UNLIMITED = {warn = math.huge, err = math.huge}

local state = {
    default = slice.STANDARD,
    maximum_of = setmetatable({}, {__mode = 'k'}),
    turn = {},
}

local function maximum_of(f)
    return state.maximum_of[f] or state.default
end

---@return {limits: fiber.Slice, has_warned: boolean} turn
---@return number age
local function current_turn()
    local f, number, age = core.inspection.turn()
    local turn, id = state.turn, f:id()
    if turn.id ~= id or turn.number ~= number then
        turn.id, turn.number, turn.limits, turn.has_warned = id, number, maximum_of(f), false
    end
    return turn, age
end

local function read_slice(value)
    ---@type number?, number?
    local warn, err = math.huge, check.to_number(value)
    if type(value) == 'table' then
        warn, err = check.to_number(value.warn), check.to_number(value.err)
    end
    if not (warn and err) then
        errors.misuse('slice must be a number or a table {warn = <number>, err = <number>}')
    elseif warn < 0 or err < 0 then
        errors.misuse('slice value must be >= 0')
    end
    return {warn = warn, err = err}
end

local function check_count(usage, expected, ...)
    if select('#', ...) ~= expected then
        errors.misuse('%s: bad arguments', usage)
    end
end

---Raises FiberSliceIsExceeded if the fiber has run for too long without yielding.
function slice.check(...)
    check_count('fiber.check_slice()', 0, ...)
    local turn, age = current_turn()
    if age > turn.limits.warn and not turn.has_warned then
        turn.has_warned = true
        core.write_error(WARNING:format(turn.limits.warn))
    end
    if age > turn.limits.err then
        errors.raise('FiberSliceIsExceeded', 'fiber slice is exceeded')
    end
end

---Replaces the running slice, until the next switch.
---@param ... number|fiber.Slice
function slice.set(...)
    check_count('fiber.set_slice(slice)', 1, ...)
    local turn = current_turn()
    turn.limits = read_slice(...)
end

---Adds to the running slice, until the next switch.
---@param ... number|fiber.Slice
function slice.extend(...)
    check_count('fiber.extend_slice(slice)', 1, ...)
    local turn, extra = current_turn(), read_slice(...)
    turn.limits = {warn = turn.limits.warn + extra.warn, err = turn.limits.err + extra.err}
end

---(slice) sets the slice that every turn begins with; (f, slice) does so for one fiber.
---@param ... fiber.Fiber|number|fiber.Slice
function slice.set_maximum(...)
    local self, turn = core.self(), current_turn()
    local is_own
    if select('#', ...) == 2 then
        local f = type((...)) == 'number' and core.handle_of((...)) or ...
        core.inspection.facts(f)
        state.maximum_of[f] = read_slice((select(2, ...)))
        is_own = f == self
    else
        check_count('fiber.set_max_slice([id,] slice)', 1, ...)
        state.default = read_slice(...)
        is_own = not state.maximum_of[self]
    end
    if is_own then
        turn.limits = maximum_of(self)
    end
end

---The method, which takes neither an id nor the slice alone.
---@param f fiber.Fiber
---@param value number|fiber.Slice
function slice.set_own_maximum(f, value)
    core.id(f)
    slice.set_maximum(f, value)
end

---A fiber's maximum as fiber.info shows it: without what is unlimited.
---@param f fiber.Fiber
---@return fiber.Slice?
function slice.describe_maximum(f)
    local limits = maximum_of(f)
    local warn = limits.warn < CENTURY and limits.warn or nil
    local err = limits.err < CENTURY and limits.err or nil
    return (warn or err) and {warn = warn, err = err}
end

return slice
