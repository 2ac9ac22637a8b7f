-- Random programs of channel and cond operations run in Tarantool's order. Prints a digest of
-- the events of each hundred programs.
local fiber = require('fiber')

local state, digest = 1, 0

local function random(n)
    state = state * 16807 % 2147483647
    return state % n + 1
end

local function record(...)
    for i = 1, select('#', ...) do
        local text = tostring((select(i, ...)))
        for position = 1, #text do
            digest = (digest * 131 + text:byte(position)) % 1000000007
        end
    end
end

local run

local actions = {
    function(_, ch, step) return ch:put(step.value) end,
    function(_, ch, step) return ch:put(step.value, 0) end,
    function(_, ch) return ch:get() end,
    function(_, ch) return ch:get(0) end,
    function(_, ch) return ch:count(), ch:has_readers(), ch:has_writers() end,
    function(world) return world.cond:wait() end,
    function(world) world.cond:signal() end,
    function(world) world.cond:broadcast() end,
    function(world, _, step) fiber.create(run, world, step.child) end,
    function(world, _, step) fiber.new(run, world, step.child) end,
}

local function generate(depth)
    local program = {}
    for i = 1, depth < 3 and random(7) or 0 do
        local step = {action = random(#actions), channel = random(3), value = random(1000)}
        step.child = step.action > #actions - 2 and generate(depth + 1)
        program[i] = step
    end
    return program
end

function run(world, program)
    for _, step in ipairs(program) do
        local a, b, c = actions[step.action](world, world[step.channel], step)
        if world.is_over then
            return
        end
        record(step.value, a, b, c)
    end
end

for count = 1, 500 do
    local world = {fiber.channel(0), fiber.channel(1), fiber.channel(3), cond = fiber.cond()}
    for _ = 1, 5 do
        fiber.new(run, world, generate(0))
    end
    fiber.yield()
    world.is_over = true
    for _, ch in ipairs(world) do
        ch:close()
    end
    world.cond:broadcast()
    fiber.yield()
    if count % 100 == 0 then
        print(digest)
    end
end
