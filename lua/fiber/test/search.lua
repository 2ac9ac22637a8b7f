-- Which orders are tried. src/lua/test/policy.h says what a departure is, and how a seed lists
-- them.
local SEED_BASE = require('fiber.core').simulation.SEED_BASE

-- A double holds a seed of four departures.
local LAST_DIGIT = SEED_BASE * SEED_BASE * SEED_BASE

---Tries the usual order, then each with one departure, then each with two, and so on. That gets
---half of the budget. The rest goes to random orders, which reach deeper, and vary select's
---choices.
---@param attempt fun(seed: integer): integer Returns the alternatives after its last departure.
---@param spent fun(): number The share of the budget that is used.
return function(attempt, spent)
    local queue, position = {{seed = 0, digit = 1, alternatives = attempt(0)}}, 1
    while queue[position] do
        local parent = queue[position]
        for gap = 1, math.min(parent.alternatives, SEED_BASE - 1) do
            if spent() >= 0.5 then
                break
            end
            local seed = parent.seed - gap * parent.digit
            local alternatives = attempt(seed)
            if alternatives > 0 and parent.digit < LAST_DIGIT then
                queue[#queue + 1] =
                    {seed = seed, digit = parent.digit * SEED_BASE, alternatives = alternatives}
            end
        end
        position = position + 1
    end
    local seed = 1
    while spent() < 1 do
        attempt(seed)
        seed = seed + 1
    end
end
