-- A dashboard asks three services at once, under one deadline, and renders with one of them down.
-- The services are stand-ins; fiber.http.get, or any other call that waits, works the same way.
local fiber = require('fiber')

local DEADLINE = 0.5

local function service(latency, answer)
    return function()
        fiber.sleep(latency)
        return answer
    end
end

local PANELS = {'profile', 'orders', 'recommendations'}

local answers, errors = fiber.gather({
    profile = service(0.01, 'Ada, a customer since 2019'),
    orders = service(0.02, '2 open, 14 delivered'),
    -- Down: it would answer in an hour. It is cancelled at the deadline.
    recommendations = service(3600, 'a teapot'),
}, {timeout = DEADLINE})

for _, panel in ipairs(PANELS) do
    local text = errors[panel] and ('unavailable (%s)'):format(errors[panel]) or answers[panel]
    print(('%-16s %s'):format(panel, text))
end
