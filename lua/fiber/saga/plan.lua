-- Checks the arguments of saga.run, and turns them into a plan that nothing can change any more.
local check = require('fiber.base.check')
local errors = require('fiber.base.errors')

local CALL = 'saga.run'
local DEFAULT_COMPENSATION_TIMEOUT, DEFAULT_COMPENSATION_RETRIES = 30, 3
local DEEPEST_NESTING = 100

local OPTIONS =
    {id = true, backoff = true, compensation_timeout = true, compensation_retries = true}
local GROUP_FIELDS = {name = true, parallel = true}
local STEP_FIELDS = {
    name = true, action = true, compensate = true, timeout = true, retries = true, retry_if = true,
    compensation_timeout = true, compensation_retries = true,
}

---A step has a key that makes it safe to repeat, whatever requests it makes.
local function always()
    return true
end

---An action or a compensation, and how to call it.
---@class fiber.saga.Task
---@field name string
---@field key string
---@field fn function
---@field timeout? number
---@field retrying fiber.RetryOptions
---@field compensation? fiber.saga.Task

---The actions that run at once.
---@alias fiber.saga.Stage fiber.saga.Task[]

local ids = {count = 0}

---Differs from every other run's, in any process.
local function new_id()
    if not ids.prefix then
        local source = assert(io.open('/dev/urandom', 'rb'))
        ids.prefix = ('%02x'):rep(12):format(source:read(12):byte(1, 12))
        source:close()
    end
    -- A finalizer that runs a saga may count on before the text is made.
    local count = ids.count + 1
    ids.count = count
    return ('%s-%d'):format(ids.prefix, count)
end

---@param id any
---@return string
local function read_id(id)
    if id == nil then
        return new_id()
    elseif type(id) == 'number' and id % 1 == 0 and id > -2 ^ 63 and id < 2 ^ 63 then
        -- tostring would round a long one, and tell 7 from 7.0.
        return ('%d'):format(id)
    elseif type(id) ~= 'string' or id == '' then
        check.fail(CALL, 'id', 'a string that is not empty, or a whole number', id)
    end
    return id
end

---The name has no ':' left in it, so that two different pairs never give one key.
local function key_of(id, name)
    return id .. ':' .. name:gsub('[%%:]', {['%'] = '%25', [':'] = '%3A'})
end

local function read_retries(place, name, value)
    return value ~= nil and check.count(place, name, value, 0) or nil
end

local function read_compensation_limits(place, fields)
    return check.timeout(place, 'compensation_timeout', fields.compensation_timeout),
        read_retries(place, 'compensation_retries', fields.compensation_retries)
end

local function claim_name(reading, place, name)
    if type(name) ~= 'string' or name == '' then
        check.fail(place, 'name', 'a string that is not empty', name)
    elseif reading.names[name] then
        errors.misuse("%s: duplicate name '%s': each step needs its own", place, name)
    end
    reading.names[name] = true
end

---@return fiber.saga.Task
local function read_step(reading, place, step)
    claim_name(reading, place, step.name)
    place = ("%s ('%s')"):format(place, step.name)
    check.options(place, step, STEP_FIELDS)
    check.type(place, 'action', step.action, 'function')
    local timeout = check.timeout(place, 'timeout', step.timeout)
    local retries = read_retries(place, 'retries', step.retries)
    local own_timeout, own_retries = read_compensation_limits(place, step)
    check.optional(place, 'retry_if', step.retry_if, 'function')

    local function task(fn, seconds, count, retry_if)
        return {name = step.name, key = key_of(reading.id, step.name), fn = fn, timeout = seconds,
            retrying = {attempts = count + 1.0, backoff = reading.backoff,
                retry_if = retry_if or always}}
    end
    local action = task(step.action, timeout, retries or 0, step.retry_if)
    if step.compensate ~= nil then
        check.type(place, 'compensate', step.compensate, 'function')
        action.compensation = task(step.compensate,
            own_timeout or reading.timeout or timeout or DEFAULT_COMPENSATION_TIMEOUT,
            own_retries or reading.retries or retries or DEFAULT_COMPENSATION_RETRIES)
    end
    return action
end

---The length of a list. A gap or a stray key would otherwise drop steps without a word.
local function length_of(place, name, list)
    check.type(place, name, list, 'table')
    local count = 0
    for _ in pairs(list) do
        count = count + 1
        if list[count] == nil then
            errors.misuse('%s: %s must be a list of steps with no gaps or other keys, but has no'
                .. ' item %d', place, name, count)
        end
    end
    return count
end

---Adds a step, or all the steps of a parallel group, to `stage`.
local function read_into(stage, reading, place, step, depth)
    if type(step) ~= 'table' then
        errors.misuse('%s must be a table, got %s', place, check.describe(step))
    elseif step.parallel == nil then
        stage[#stage + 1] = read_step(reading, place, step)
        return
    elseif depth > DEEPEST_NESTING then
        errors.misuse('%s: parallel groups are nested more than %d deep', CALL, DEEPEST_NESTING)
    end
    check.options(place, step, GROUP_FIELDS)
    if step.name ~= nil then
        claim_name(reading, place, step.name)
    end
    for position = 1, length_of(place, 'parallel', step.parallel) do
        read_into(stage, reading, place .. '.' .. position, step.parallel[position], depth + 1)
    end
end

---@param steps any
---@param options any
---@return fiber.saga.Stage[]
return function(steps, options)
    local count = length_of(CALL, 'steps', steps)
    options = check.options(CALL, options, OPTIONS)
    local reading = {
        names = {},
        id = read_id(options.id),
        backoff = check.timeout(CALL, 'backoff', options.backoff),
    }
    reading.timeout, reading.retries = read_compensation_limits(CALL, options)
    local stages = {}
    for position = 1, count do
        local stage = {}
        read_into(stage, reading, ('%s: step %d'):format(CALL, position), steps[position], 1)
        stages[#stages + 1] = stage[1] and stage
    end
    return stages
end
