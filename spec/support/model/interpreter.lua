-- Runs a random program on the real module or on the model, and notes all that it sees.
local ledger = require('spec.support.model.ledger')
local scheduler = require('spec.support.model.scheduler')

-- Far more than the end of any program takes.
local MOST_CLOSING_ROUNDS = 5000

local Run = {}
Run.__index = Run

function Run:note(...)
    local words, count = {}, select('#', ...)
    while select(count, ...) == nil do
        count = count - 1
    end
    for i = 1, count do
        local value = select(i, ...)
        words[i] = type(value) == 'table' and value.type or tostring(value)
    end
    table.insert(self.trace, table.concat(words, ' '))
    return ...
end

function Run:timeout(operation)
    if operation.timeout == 'short' then
        return self.short_seconds and self.short_seconds * operation.fraction or scheduler.SHORT
    end
    return ({zero = 0, long = scheduler.LONG})[operation.timeout]
end

-- Each gets the run, the operation, and the place: {name = the fiber's, scope = the nearest}.
local operations = {}

function operations.put(run, op, place)
    local message = run.ledger:offer(place.name, op.channel)
    local is_accepted = run.channels[op.channel]:put(message, run:timeout(op))
    if is_accepted then
        run.ledger:accept(message)
    end
    return is_accepted, message
end

function operations.get(run, op, place)
    local message = run.channels[op.channel]:get(run:timeout(op))
    if message then
        run.ledger:receive(place.name, op.channel, message)
    end
    return message
end

function operations.recv(run, op, place)
    local ok, message = run.channels[op.channel]:recv(run:timeout(op))
    if ok then
        run.ledger:receive(place.name, op.channel, message)
    end
    return ok, message
end

function operations.select(run, op, place)
    local cases = {priority = op.flag, hint = run.choices[op]}
    for i, case in ipairs(op.cases) do
        local object = case.kind == 'wait' and run.conds[case.cond]
            or case.kind == 'await' and run.tasks[case.later_task] or run.channels[case.channel]
        local message = case.kind == 'put' and run.ledger:offer(place.name, case.channel) or nil
        cases[i] = {[case.kind] = object, value = message}
    end
    local index, ok, value = run.fiber.select(cases, run:timeout(op))
    run.choices[op] = index
    if ok and cases[index].put then
        run.ledger:accept(cases[index].value)
    elseif ok and cases[index].get then
        run.ledger:receive(place.name, op.cases[index].channel, value)
    end
    return index, ok, value
end

function operations.close(run, op) run.channels[op.channel]:close() end
function operations.wait(run, op) return run.conds[op.cond]:wait(run:timeout(op)) end
function operations.signal(run, op) run.conds[op.cond]:signal() end
function operations.broadcast(run, op) run.conds[op.cond]:broadcast() end
function operations.cancel(run, op) run.tasks[op.task]:cancel() end
function operations.testcancel(run) run.fiber.testcancel() end
function operations.fail(_, op) error('failure#' .. op.id, 0) end
function operations.cancel_scope(_, _, place) place.scope:cancel() end

function operations.sleep(run, op)
    run.fiber.sleep(op.timeout == 'short' and run:timeout(op) or 0)
end

function operations.wakeup(run, op)
    if not run.program.tasks[op.task].is_future then
        run.tasks[op.task]:wakeup()
    end
end

local function outcome_of(run, number, timeout)
    local task = run.tasks[number]
    return (run.program.tasks[number].is_future and task.await or task.join)(task, timeout)
end

function operations.join(run, op)
    return outcome_of(run, op.later_task, run:timeout(op))
end

function operations.with_timeout(run, op, place)
    return run.fiber.with_timeout(run:timeout(op), run:function_of(op.block, place))
end

function operations.shield(run, op, place)
    return run.fiber.shield(run:function_of(op.block, place))
end

-- The model's fibers are coroutines, and so cannot wait in a message handler themselves.
function operations.handle(run, op, place)
    local outcome
    local function handler()
        outcome = {pcall(run:function_of(op.block, place))}
    end
    if run.is_real then
        xpcall(error, handler)
    else
        handler()
    end
    return outcome[1], outcome[2]
end

function operations.scope(run, op, place)
    return run.fiber.scope(function(scope)
        return run:function_of(op.block, {name = place.name, scope = scope})()
    end)
end

function operations.spawn(run, op, place)
    local childs_place = {name = 'child#' .. op.id, scope = place.scope}
    local future = place.scope:spawn(run:function_of(op.block, childs_place))
    if op.flag then
        local ok, result = future:await(run:timeout(op))
        future:cancel()
        return ok, result
    end
end

function operations.defer(run, op, place)
    place.scope:defer(run:function_of(op.block, {name = 'deferred#' .. op.id}))
end

function Run:function_of(block, place)
    return function()
        for _, op in ipairs(block) do
            self.before_operation()
            self:note(place.name, op.kind .. '#' .. op.id, 'begins; timeout', op.timeout)
            local _, _, ok, err = self:note(place.name, op.kind .. '#' .. op.id,
                pcall(operations[op.kind], self, op, place))
            if not ok and not op.swallows then
                error(err, 0)
            end
        end
        return 'result'
    end
end

function Run:start_tasks()
    for number, task in ipairs(self.program.tasks) do
        local body = self:function_of(task.block, {name = 'task' .. number})
        local function counted()
            local ok, result = pcall(body)
            self.running = self.running - 1
            return ok and result or error(result, 0)
        end
        self.running = self.running + 1
        if task.is_future then
            self.tasks[number] = self.fiber.async(counted)
        else
            self.tasks[number] = self.fiber.new(counted)
            self.tasks[number]:set_joinable(true)
        end
    end
end

function Run:let_run(rounds)
    for _ = 1, rounds do
        self.fiber.sleep(self.short_seconds and self.short_seconds / 4 or 0)
        for number, ch in ipairs(self.channels) do
            local _, _, _, has_readers, has_writers =
                self:note('channel', number, ch:count(), ch:has_readers(), ch:has_writers())
            assert(self.running > 0 or not (has_readers or has_writers), 'a waiter is left behind')
        end
    end
end

-- Cancels the tasks, and then frees those that wait in a shield.
function Run:end_tasks()
    for _, task in ipairs(self.tasks) do
        pcall(task.cancel, task)
    end
    self:let_run(2)
    for _ = 1, MOST_CLOSING_ROUNDS do
        for _, ch in ipairs(self.channels) do
            ch:close()
        end
        for _, cond in ipairs(self.conds) do
            cond:broadcast()
        end
        if self.running == 0 then
            return
        end
        self:let_run(1)
    end
    error('a fiber is left behind')
end

-- What a finalizer does. It can run in the midst of the ledger's own code, so it uses only messages
-- that were offered beforehand, and keeps its receipts to itself.
function Run:meddle()
    self.meddlings = self.meddlings + 1
    local turn, channel_count = self.meddlings, #self.spare_messages
    if self.running == 0 or turn % 4 == 3 then
        local task = self.running > 0 and turn % 40 == 3 and self.tasks[turn % #self.program.tasks]
        return task and pcall(task.cancel, task) or self.conds[1] and self.conds[1]:signal()
    end
    local number = turn % channel_count + 1
    local ch = self.channels[number]
    if turn % 4 == 0 then
        local ok, message = select(2, pcall(ch.recv, ch, 0))
        if ok == true then
            table.insert(self.meddled_receipts, {number, message})
        end
    else
        local message = table.remove(self.spare_messages[number], 1)
        if message and select(2, pcall(ch.put, ch, message, 0)) == true then
            self.ledger:accept(message)
        end
    end
end

function Run:direct()
    for number, capacity in ipairs(self.program.capacities) do
        self.channels[number] = self.fiber.channel(capacity)
        self.spare_messages[number] = {}
        for i = 1, self.meddler and 10 or 0 do
            self.spare_messages[number][i] = self.ledger:offer('finalizer', number)
        end
    end
    for number = 1, self.program.cond_count do
        self.conds[number] = self.fiber.cond()
    end
    self.fiber.configure({on_error = function(err) self:note('on_error', err) end})
    -- So that the count of switches to the next poll starts afresh.
    self.fiber.sleep(0)
    self:start_tasks()
    if self.meddler then
        self.meddler.meddle = function() self:meddle() end
    end
    self:let_run(self.program.rounds)
    self:end_tasks()
    if self.meddler then
        self.meddler.meddle = nil
    end
    for _, receipt in ipairs(self.meddled_receipts) do
        self.ledger:receive('finalizer', receipt[1], receipt[2])
    end
    for number in ipairs(self.tasks) do
        self:note('outcome', number, pcall(outcome_of, self, number))
    end
    for number, ch in ipairs(self.channels) do
        for _ = 1, ch:count() do
            self:note('left over', operations.get(self, {channel = number}, {name = 'main'}))
        end
    end
end

-- Options: `choices`, those of the selects in an earlier run; `short_seconds`, which makes short
-- timeouts take real time, up to that much; `meddler`, a table in which the run sets `meddle`, for
-- finalizers to call; `before_tasks` and `before_operation`, functions.
-- Returns a table with `trace`, `choices` and `ledger`.
return function(fiber, program, options)
    local run = setmetatable({
        fiber = fiber, program = program, short_seconds = options.short_seconds,
        choices = options.choices or {}, trace = {}, ledger = ledger.new(),
        meddler = options.meddler, meddlings = 0, spare_messages = {}, meddled_receipts = {},
        before_operation = options.before_operation or function() end,
        is_real = fiber._VERSION ~= nil,
        channels = {}, conds = {}, tasks = {}, running = 0,
    }, Run)
    fiber.run(function()
        local _ = options.before_tasks and options.before_tasks()
        run:direct()
    end)
    return run
end
