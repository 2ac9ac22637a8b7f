-- The order of a table's keys differs from one process to the next. In a test it must not.
local simulation = require('fiber.core').simulation

local key_order = {}

local RANKS = {number = 1, string = 2, boolean = 3}

---@param entries {key: any, position: integer}[]
local function sort(entries)
    table.sort(entries, function(a, b)
        local rank, other_rank = RANKS[type(a.key)] or 4, RANKS[type(b.key)] or 4
        if rank ~= other_rank then
            return rank < other_rank
        elseif rank == RANKS.boolean then
            return b.key and not a.key
        end
        -- Objects have nothing but their addresses to go by.
        return rank == 4 and a.position < b.position or rank < 4 and a.key < b.key
    end)
end

---As `pairs`. In a test the keys come sorted, or in an order that the seed decides.
---@param values table
---@return function iterator
---@return any ...
function key_order.pairs(values)
    local order = simulation.order()
    if not order then
        return pairs(values)
    end
    local entries = {}
    for key, value in pairs(values) do
        entries[#entries + 1] = {key = key, value = value, position = #entries + 1}
    end
    sort(entries)
    for last = order == 'seeded' and #entries or 0, 2, -1 do
        local other = simulation.random(last)
        entries[last], entries[other] = entries[other], entries[last]
    end
    local position = 0
    return function()
        position = position + 1
        local entry = entries[position] or {}
        return entry.key, entry.value
    end
end

return key_order
