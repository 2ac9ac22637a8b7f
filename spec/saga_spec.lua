local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local process = require('spec.support.process')
local saga = require('fiber.saga')
local virtual = require('spec.support.virtual')

local assert_raises, block, spawn = helpers.assert_raises, helpers.block, helpers.spawn

local QUICK = {backoff = 0}
local NAMES = {'a', 'b', 'c', 'd', 'e'}

-- The saga a, (b, c and d in parallel), e. `actions` and `compensations` add to a step's work.
-- Returns the steps, the actions that began, and the compensations that got to their end.
local function order(actions, compensations)
    local begun, undone, steps = {}, {}, {}
    for i, name in ipairs(NAMES) do
        steps[i] = {
            name = name,
            timeout = actions[name] == block and 0.02 or nil,
            compensation_timeout = compensations[name] == block and 0.001 or nil,
            action = function()
                table.insert(begun, name)
                if actions[name] then
                    return actions[name]()
                end
                return name:upper()
            end,
            compensate = function()
                if compensations[name] then
                    local ok, err = compensations[name]()
                    if ok == false or err then
                        return ok, err
                    end
                end
                fiber.yield()
                table.insert(undone, name)
            end,
        }
    end
    return {steps[1], {parallel = {steps[2], steps[3], steps[4]}}, steps[5]}, begun, undone
end

-- The steps that have begun by the time that this one has.
local BEGUN_WITH = {a = 'a', b = 'abcd', c = 'abcd', d = 'abcd', e = 'abcde'}

local function without(names, name)
    return (names:gsub(name, ''))
end

local ERROR = {}

-- How each fails, whether its effect is unknown then, and a check of the error.
local FAILURES = {
    ['raises'] = {function() error(ERROR) end, is = function(err) return err == ERROR end},
    ['returns nil, err'] =
        {function() return nil, ERROR end, is = function(err) return err == ERROR end},
    ['returns false'] =
        {function() return false end, is = function(err) return err:match('returned false') end},
    ['times out'] =
        {block, is_unknown = true, is = function(err) return err.type == 'TimedOut' end},
}

local function succeed() end
local function refuse() return false end

-- Each runs the saga and interrupts it when `interrupt`, which it gives to `prepare`, is called.
local INTERRUPTIONS = {
    ['a cancel'] = function(prepare)
        local f
        f = spawn(saga.run, (prepare(function() fiber.create(f.cancel, f) end)), QUICK)
        local ok, err = f:join()
        assert.same({false, 'FiberIsCancelled'}, {ok, err.type})
    end,
    ["a scope's cancel"] = function(prepare)
        fiber.scope(function(scope)
            saga.run(prepare(function() scope:cancel() end), QUICK)
            error('the saga returned')
        end)
    end,
}

describe('a saga', function()
    it('gives the results by name, and compensates nothing', virtual(function()
        local steps, begun, undone = order({c = succeed}, {})
        assert.same({true, {a = 'A', b = 'B', d = 'D', e = 'E'}}, {saga.run(steps)})
        assert.same({NAMES, {}}, {begun, undone})
        assert.same({true, {}}, {saga.run({})})
        assert.same({true, {}}, {saga.run({{parallel = {}}})})
    end))

    for how, failure in pairs(FAILURES) do
        for _, name in ipairs(NAMES) do
            it(('is undone if step %s %s'):format(name, how), virtual(function()
                local steps, begun, undone = order({[name] = failure[1]}, {})
                local ok, report = saga.run(steps, QUICK)
                assert.same({false, name, {}}, {ok, report.step, report.compensation_errors})
                assert(failure.is(report.error))
                local expected = BEGUN_WITH[name]
                assert.equal(expected, table.concat(begun))
                expected = failure.is_unknown and expected or without(expected, name)
                assert.equal(expected:reverse(), table.concat(undone))
                assert.same(undone, report.compensated)
            end))

            it(('goes on if the compensation of %s %s'):format(name, how), virtual(function()
                local steps, _, undone = order({}, {[name] = failure[1]})
                table.insert(steps, {name = 'last', action = refuse})
                local _, report = saga.run(steps, QUICK)
                assert.equal('last', report.step)
                assert.equal(without('edcba', name), table.concat(undone))
                assert.same(undone, report.compensated)
                assert(failure.is(report.compensation_errors[name]))
                report.compensation_errors[name] = nil
                assert.same({}, report.compensation_errors)
            end))
        end
    end

    for what, run_interrupted in pairs(INTERRUPTIONS) do
        for _, name in ipairs(NAMES) do
            it(('is undone after %s in step %s, that step too'):format(what, name),
                virtual(function()
                local steps, begun, undone
                run_interrupted(function(interrupt)
                    steps, begun, undone = order({[name] = function()
                        fiber.yield()
                        interrupt()
                        block()
                    end}, {})
                    return steps
                end)
                assert.equal(BEGUN_WITH[name], table.concat(begun))
                assert.equal(BEGUN_WITH[name]:reverse(), table.concat(undone))
            end))

            it(('raises %s in the compensation of %s after all'):format(what, name), function()
                local steps, _, undone
                local reports = helpers.reported_by(function()
                    run_interrupted(function(interrupt)
                        steps, _, undone = order({}, {[name] = interrupt})
                        table.insert(steps, {name = 'last', action = FAILURES.raises[1]})
                        return steps
                    end)
                end)
                assert.equal('edcba', table.concat(undone))
                assert.equal(1, #reports)
                assert.equal(ERROR, reports[1].error)
            end)
        end

        it(('starts no step after %s'):format(what), virtual(function()
            for name, expected in pairs({a = 'a', b = 'ab'}) do
                local steps, begun, undone
                run_interrupted(function(interrupt)
                    steps, begun, undone = order({[name] = interrupt}, {})
                    return steps
                end)
                assert.equal(expected, table.concat(begun))
                assert.equal(expected:reverse(), table.concat(undone))
            end
        end))
    end

    it('is undone at an outer deadline, which then takes effect', virtual(function()
        local steps, begun, undone = order({c = function() block() end}, {})
        local ok, err = fiber.with_timeout(0.02, saga.run, steps)
        assert.same({false, 'TimedOut'}, {ok, err.type})
        assert.equal(table.concat(begun):reverse(), table.concat(undone))
    end))

    it('succeeds if its last step did, although a cancel came meanwhile', virtual(function()
        assert.is_true(fiber.scope(function(scope)
            return saga.run((order({e = function() scope:cancel() end}, {})))
        end))
    end))

    it('sends the errors of compensations to on_error when it raises a cancel', function()
        local reports = helpers.reported_by(function()
            INTERRUPTIONS['a cancel'](function(interrupt)
                return (order({b = interrupt}, {a = FAILURES.raises[1]}))
            end)
        end)
        assert.equal(1, #reports)
        assert.equal(ERROR, reports[1].error)
    end)

    it("is undone at the script's end", function()
        assert.equal('c\nb\na\n', process.output([[
            local function step(name, seconds)
                return {name = name, action = function() fiber.sleep(seconds) end,
                    compensate = function() fiber.sleep(0.001) print(name) end}
            end
            fiber.new(fiber.saga.run, {step('a', 0), {parallel = {step('b', 99), step('c', 99)}}})
                :set_daemon(true)
            for _ = 1, 5 do fiber.yield() end
        ]]))
    end)

    it('reports where the error was raised', virtual(function()
        local function culprit() error(ERROR) end
        local _, report = saga.run((order({c = function() culprit() end}, {})))
        helpers.assert_contains(report.traceback, 'culprit')
    end))

    it('takes false with a reason, and a raised nil, for failures', virtual(function()
        local function error_from(action)
            return select(2, saga.run({{name = 'a', action = action}})).error
        end
        assert.equal('why', error_from(function() return false, 'why' end))
        helpers.assert_contains(error_from(function() error() end),
            helpers.RAISED_NIL or 'raised nil')
    end))

    it('lists only the steps that have a compensation', virtual(function()
        local steps = order({e = refuse}, {})
        steps[1].compensate = nil
        assert.same({'d', 'c', 'b'}, select(2, saga.run(steps)).compensated)
    end))
end)

describe("a saga's parallel steps", function()
    it('run at once, nested groups too', virtual(function()
        local ch = fiber.channel()
        assert.same({true, {send = true, receive = 'met'}}, {saga.run({{name = 'group', parallel = {
            {name = 'send', action = function() return ch:put('met') end},
            {parallel = {{name = 'receive', action = function() return ch:get() end}}},
        }}})})
    end))

    it('are cancelled when one fails, and compensated once they have unwound', virtual(function()
        local has_unwound = false
        local steps, _, undone = order({c = refuse, d = function()
            local _, err = pcall(block)
            fiber.shield(fiber.sleep, 0.001)
            has_unwound = true
            error(err)
        end}, {d = function() return has_unwound end})
        assert.equal('c', select(2, saga.run(steps)).step)
        assert.equal('dba', table.concat(undone))
    end))

    it('give the first failure, and send a second to on_error', function()
        local reports = helpers.reported_by(function()
            local _, report = saga.run((order({b = refuse, d = FAILURES.raises[1]}, {})))
            assert.same({'b', {'c', 'a'}}, {report.step, report.compensated})
        end)
        assert.equal(1, #reports)
        assert.equal(ERROR, reports[1].error)
    end)

    it('fail the saga if one cancels its own fiber', virtual(function()
        local _, report = saga.run((order({d = function() fiber.self():cancel() end}, {})))
        assert.same({'d', 'FiberIsCancelled'}, {report.step, report.error.type})
        assert.same({'d', 'c', 'b', 'a'}, report.compensated)
    end))

    it('fail the saga if they cannot all get a fiber', virtual(function()
        fiber.configure({max_fibers = helpers.count_fibers()})
        local _, _, report = pcall(saga.run, (order({}, {})))
        fiber.configure({max_fibers = math.huge})
        helpers.assert_contains(report.error, 'max_fibers')
        assert.same({'a'}, report.compensated)
    end))
end)

describe("a saga's attempts", function()
    -- Runs a step whose attempts do as listed. Returns the report, or the results.
    local function attempts(list, timeout)
        return select(2, saga.run({{
            name = 'step', retries = #list - 1, timeout = timeout, compensate = succeed,
            action = function(ctx) return list[ctx.attempt]() end,
        }}, QUICK))
    end

    it('go on until one succeeds, each with its own timeout', virtual(function()
        assert.same({step = 3}, attempts({error, block, function() return 3 end}, 0.001))
    end))

    it('end with the last error', virtual(function()
        local report = attempts({refuse, function() return nil, 'last' end})
        assert.same({'last', {}}, {report.error, report.compensated})
    end))

    it('are compensated if any had an unknown outcome', virtual(function()
        assert.same({'step'}, attempts({block, refuse}, 0.001).compensated)
        assert.same({'step'}, attempts({function() return pcall(block), 'broke' end}, 0.001)
            .compensated)
        assert.same({'step'}, attempts({function() return fiber.with_timeout(0, block) end})
            .compensated)
    end))

    it('are compensated if an error, or its cause, says that a request may have arrived', function()
        local lost, cycle = {may_have_arrived = true}, {}
        cycle.prev = cycle
        for err, count in pairs({[lost] = 1, [{prev = lost}] = 1, [{may_have_arrived = false}] = 0,
            [cycle] = 0}) do
            assert.equal(count, #attempts({function() return nil, err end, refuse}).compensated)
        end
    end)

    it("stop at an error that retry_if turns down, unlike the compensation's", virtual(function()
        local _, report = saga.run({{
            name = 'step', retries = 5, retry_if = function(err) return err.attempt < 2 end,
            action = function(ctx) return nil, {attempt = ctx.attempt, may_have_arrived = true} end,
            compensate = function(ctx) return ctx.attempt == 4 end,
        }}, QUICK)
        assert.same({2, {'step'}}, {report.error.attempt, report.compensated})
    end))

    it('are not hurried by a stray wakeup', function()
        local calls = 0
        helpers.reported_by(function()
            local f = spawn(saga.run, {{name = 'step', retries = 1, action = function()
                calls = calls + 1
                return false
            end}}, {backoff = 1000})
            for _ = 1, 3 do
                fiber.yield()
                f:wakeup()
            end
            f:cancel()
            f:join()
        end)
        assert.equal(1, calls)
    end)

    it('stop at a cancel, and the last error is reported', function()
        local calls, is_undone = 0, false
        local f = spawn(saga.run, {{
            name = 'step', retries = math.huge, compensate = function() is_undone = true end,
            action = function() calls = calls + 1 return false, 'declined' end,
        }}, {backoff = 1000})
        local reports = helpers.reported_by(function()
            fiber.yield()
            f:cancel()
            assert.equal('FiberIsCancelled', select(2, f:join()).type)
        end)
        assert.same({1, true, 1, 'declined'}, {calls, is_undone, #reports, reports[1].error})
    end)

    -- The times at which a compensation that always fails is called.
    local function compensation_times(step, options)
        local times = {}
        step.name, step.action = 'step', succeed
        function step.compensate()
            table.insert(times, fiber.now())
            return false
        end
        saga.run({step, {name = 'last', action = refuse}}, options)
        return times
    end

    it('of a compensation are spaced by a pause that doubles', virtual(function()
        local times = compensation_times({}, {backoff = 0.002})
        assert.equal(4, #times)
        for i = 2, #times do
            assert.near(0.002 * 2 ^ (i - 2), times[i] - times[i - 1], 1e-6)
        end
    end))

    it("of a compensation follow the step's setting, the saga's, or retries", virtual(function()
        local options = {backoff = 0, compensation_retries = 5}
        assert.equal(1, #compensation_times({retries = 1, compensation_retries = 0}, options))
        assert.equal(6, #compensation_times({retries = 1}, options))
        assert.equal(2, #compensation_times({retries = 1}, QUICK))
    end))

    it("of a compensation have the step's timeout afresh", virtual(function()
        local _, report = saga.run({{name = 'step', timeout = 0.001, action = block,
            compensate = function(ctx) return ctx.attempt > 1 or block() end}}, QUICK)
        assert.same({{'step'}, {}}, {report.compensated, report.compensation_errors})
    end))
end)

describe("a saga's context", function()
    local function key_of(id, name)
        local step = {name = name, action = function(ctx) return ctx.key end}
        return select(2, saga.run({step}, {id = id}))[name]
    end

    it('has one key for all attempts and the compensation, and the results', virtual(function()
        local seen = {}
        local function note(ctx)
            table.insert(seen, {ctx.key, ctx.name, ctx.attempt, ctx.results.first, ctx.results.pay})
            return ctx.attempt > 1 and 'paid'
        end
        saga.run({
            {name = 'first', action = function() return 1 end},
            {name = 'pay', action = note, compensate = note, retries = 1},
            {name = 'last', action = refuse},
        }, {id = 'order-7', backoff = 0})
        assert.same({
            {'order-7:pay', 'pay', 1, 1}, {'order-7:pay', 'pay', 2, 1},
            {'order-7:pay', 'pay', 1, 1, 'paid'}, {'order-7:pay', 'pay', 2, 1, 'paid'},
        }, seen)
    end))

    it('has keys that are equal only for the same id and name', virtual(function()
        assert.equal(key_of('7', 'a'), key_of(7.0, 'a'))
        assert.equal('9007199254740991:a', key_of(2 ^ 53 - 1, 'a'))
        assert.not_equal(key_of('a:b', 'c'), key_of('a', 'b:c'))
        assert.not_equal(key_of('a', ':'), key_of('a', '%3A'))
        assert.not_equal(key_of(nil, 'a'), key_of(nil, 'a'))
        local script = "fiber.saga.run({{name = 'a', action = function(ctx) print(ctx.key) end}})"
        assert.not_equal(process.output(script), process.output(script))
    end))
end)

describe("a saga's steps", function()
    it('are all checked before any runs', virtual(function()
        local has_run = false
        local first = {name = 'a', action = function() has_run = true end}
        local cycle = {}
        cycle.parallel = {cycle}
        for _, bad in ipairs({
            {"step 2 ('b'): action must be a function, got nil", {name = 'b'}},
            {"duplicate name 'a'", first},
            {"step 2.1: duplicate name 'a'", {parallel = {first}}},
            {"step 2.1 ('b'): action must be", {parallel = {{name = 'b', action = 1}}}},
            {'name must be a string', {action = succeed}},
            {'name must be a string', {'b', succeed}},
            {'name must be a string', {name = '', action = succeed}},
            {'step 2 must be a table', succeed},
            {'compensate must be a function', {name = 'b', action = succeed, compensate = true}},
            {"unknown option 'undo'", {name = 'b', action = succeed, undo = succeed}},
            {"unknown option 'action'", {parallel = {}, action = succeed}},
            {'timeout must be', {name = 'b', action = succeed, timeout = 0 / 0}},
            {'retries must be', {name = 'b', action = succeed, retries = -1}},
            {'retries must be', {name = 'b', action = succeed, compensation_retries = 0.5}},
            {'retry_if must be', {name = 'b', action = succeed, retry_if = true}},
            {'parallel must be a table', {parallel = true}},
            {'parallel must be a list of steps', {parallel = first}},
            {'nested more than 100 deep', cycle},
        }) do
            assert.equal('IllegalParams', assert_raises(bad[1], saga.run, {first, bad[2]}).type)
        end
        assert_raises('steps must be a table', saga.run)
        assert_raises('has no item 1', saga.run, first)
        assert_raises('has no item 2', saga.run, {first, nil, {name = 'c', action = succeed}})
        assert_raises("unknown option 'ID'", saga.run, {first}, {ID = 1})
        assert_raises('backoff must be', saga.run, {first}, {backoff = -1})
        for _, id in ipairs({'', 1.5, 0 / 0, math.huge, {}, false}) do
            assert_raises('id must be', saga.run, {first}, {id = id})
        end
        assert.is_false(has_run)
    end))

    it('are read once, and left as they were', virtual(function()
        local steps = {{name = 'a'}, {name = 'b', action = function() return 'as read' end}}
        steps[1].action = function() steps[2].action = refuse end
        assert.same({true, {b = 'as read'}}, {saga.run(steps)})
        assert.same({name = 'b', action = refuse}, steps[2])
    end))
end)

describe('an interruption of a saga', function()
    it('by the closing of its resumable is not retried, and is compensated', virtual(function()
        local log = {}
        local r = fiber.resumable.new(function()
            saga.run({{
                name = 'ask',
                retries = 2,
                action = function()
                    table.insert(log, 'asked')
                    fiber.resumable.suspend()
                end,
                compensate = function() table.insert(log, 'undone') end,
            }}, QUICK)
            table.insert(log, 'went on')
        end)
        r:start()
        r:close()
        assert.same({'asked', 'undone'}, log)
    end))

    it('is not seen in an error that merely ends as Ctrl-C does', virtual(function()
        local ok, report = saga.run({
            {name = 'fetch', action = function() error('download interrupted!', 0) end},
        })
        assert.same({false, 'download interrupted!'}, {ok, report.error})
        local count = 0
        assert.is_false((saga.run({{name = 'fetch', retries = 2, action = function()
            count = count + 1
            error('interrupted!')
        end}}, QUICK)))
        assert.equal(3, count)
    end))
end)

describe('a step whose request went out', function()
    local sockets = require('spec.support.sockets')

    it('is compensated if no reply comes, whatever it makes of that', sockets.test(function()
        local port, undone = sockets.serve(function(connection) connection:read('\n') end), false
        assert.falsy(fiber.saga.run({{
            name = 'billing',
            action = function()
                local bank = sockets.connect(port)
                bank:write('charge 10\n')
                return bank:read('\n') ~= '' or error('no receipt')
            end,
            compensate = function() undone = true end,
        }}))
        assert.is_true(undone)
    end))
end)
