-- Random programs, as data. A seed gives the same one on every VM.
--
-- A program has channels, conds and tasks (joinable fibers or futures), each task a block of
-- operations. A task joins or awaits only later ones, so that every program can be ended.
local MOST_OPERATIONS, DEEPEST_NESTING = 90, 4

local function new_random(seed)
    local state = seed % 2147483646 + 1
    local function random(most)
        state = state * 48271 % 2147483647
        return math.floor(state / 2147483647 * most) + 1
    end
    -- Or seeds that are neighbours would begin alike.
    for _ = 1, 3 do
        random(1)
    end
    return random
end

local function weighted(weights)
    local list = {}
    for name, weight in weights:gmatch('(%S+):(%d+)') do
        for _ = 1, tonumber(weight) do
            list[#list + 1] = name
        end
    end
    return list
end

local TIMEOUTS = weighted('none:4 long:1 short:4 zero:2')
local CASES = weighted('get:5 put:4 wait:1 await:1')
local OPERATIONS = weighted([[put:18 get:9 recv:5 select:16 close:1 wait:3 signal:3 broadcast:1
    sleep:4 wakeup:1 cancel:3 testcancel:2 join:3 fail:1 with_timeout:6 shield:3 scope:6
    handle:3]])
local SCOPE_OPERATIONS = weighted('spawn:6 cancel_scope:1 defer:1')
local HAS_BLOCK =
    {with_timeout = true, shield = true, scope = true, spawn = true, defer = true, handle = true}

return function(seed)
    local random = new_random(seed)
    local function pick(list) return list[random(#list)] end
    local program = {capacities = {}, cond_count = random(2), tasks = {}, rounds = random(8)}
    for i = 1, random(3) do
        program.capacities[i] = pick({0, 0, 1, 2, 5})
    end
    for i = 1, 1 + random(6) do
        program.tasks[i] = {is_future = random(3) == 1}
    end
    local tasks, count, budget = program.tasks, 0, 0

    -- Every field is filled in, and each kind takes those that it needs.
    local function new_operation(kind, owner)
        return {
            kind = kind, channel = random(#program.capacities), cond = random(program.cond_count),
            timeout = pick(TIMEOUTS), fraction = random(100) / 100, task = random(#tasks),
            later_task = owner < #tasks and owner + random(#tasks - owner) or nil,
            flag = random(3) == 1, swallows = random(2) == 1,
        }
    end

    local function new_cases(owner)
        local cases = {}
        for i = 1, pick({1, 2, 2, 2, 3, 4, 9}) do
            local case = new_operation(pick(CASES), owner)
            if case.kind == 'await' and not (tasks[case.later_task] or {}).is_future then
                case.kind = 'get'
            end
            cases[i] = case
        end
        return cases
    end

    local function new_block(owner, length, depth, is_in_scope)
        local block = {}
        while #block < length and budget > 0 do
            local kind = pick(is_in_scope and random(5) <= 2 and SCOPE_OPERATIONS or OPERATIONS)
            local operation = new_operation(kind, owner)
            -- LuaJIT calls no message handler inside another.
            if not (HAS_BLOCK[kind] and depth >= (kind == 'handle' and 1 or DEEPEST_NESTING))
                and (kind ~= 'join' or operation.later_task) then
                count, budget = count + 1, budget - 1
                operation.id, block[#block + 1] = count, operation
                operation.cases = kind == 'select' and new_cases(owner) or nil
                operation.block = HAS_BLOCK[kind] and new_block(owner, random(4), depth + 1,
                    kind == 'scope' or (is_in_scope and kind ~= 'defer')) or nil
            end
        end
        return block
    end

    for owner, task in ipairs(tasks) do
        budget = math.floor(MOST_OPERATIONS / #tasks)
        task.block = new_block(owner, random(12), 0, false)
    end
    return program
end
