-- FIBER_SOAK=seconds has the seeded specs go on for long, from a new seed. FIBER_SEED=number sets
-- the first seed.
local function number_from(variable)
    local text = os.getenv(variable)
    if text and text ~= '' then
        return assert(tonumber(text:match('^%s*(%d+)%s*$')), variable .. ' must be a whole number')
    end
end

local seconds = number_from('FIBER_SOAK')

return {seconds = seconds, first_seed = number_from('FIBER_SEED') or seconds and os.time() or 1}
