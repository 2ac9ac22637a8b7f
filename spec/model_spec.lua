-- Random programs, checked against a model in plain Lua.
local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local interpret = require('spec.support.model.interpreter')
local ledger = require('spec.support.model.ledger')
local model = require('spec.support.model.fiber')
local native = require('spec.support.native')
local new_program = require('spec.support.model.program')
local soak = require('spec.support.model.soak')

local LINES_SHOWN = 40

local soak_seconds, first_seed = soak.seconds, soak.first_seed

-- Calls `check` with `count` programs, or with as many as `share` of the soak allows.
local function for_programs(count, share, check)
    local seed, start = first_seed, fiber.now()
    repeat
        local ok, err = pcall(check, new_program(seed))
        if not ok then
            error(('FIBER_SEED=%d: %s'):format(seed, tostring(err)), 0)
        end
        seed = seed + 1
        local is_over = seed - first_seed >= count
        if soak_seconds then
            is_over = fiber.now() - start >= soak_seconds * share
        end
    until is_over
    if soak_seconds then
        print(('%d programs passed'):format(seed - first_seed))
    end
end

local function run_real(program, options)
    local run = interpret(fiber, program, options)
    local fault = run.ledger:audit()
    if fault then
        error(fault .. '\n' .. table.concat(run.trace, '\n'), 0)
    end
    return run
end

local function assert_same_trace(expected, actual)
    for line = 1, math.max(#expected, #actual) do
        if expected[line] ~= actual[line] then
            error(('the module and the model differ after\n%s\nmodel:  %s\nmodule: %s'):format(
                table.concat(actual, '\n', math.max(1, line - LINES_SHOWN), line - 1),
                tostring(expected[line]), tostring(actual[line])), 0)
        end
    end
end

describe('random programs', function()
    local on_error

    setup(function()
        -- Fibers that another spec has left would shift the polls.
        fiber.run()
        on_error = fiber.configure().on_error
        if soak_seconds then
            -- A crash prints nothing.
            print('FIBER_SEED=' .. first_seed)
            io.stdout:flush()
        end
    end)

    teardown(function()
        fiber.configure({on_error = on_error})
    end)

    it('do exactly what the model does, in the same order', function()
        local set_frozen = assert(load(native.require('frozen_clock') .. 'return frozen_clock'))()
        set_frozen(true)
        finally(function() set_frozen(false) end)
        for_programs(1000, 0.4, function(program)
            local real = run_real(program, {})
            assert_same_trace(interpret(model, program, {choices = real.choices}).trace, real.trace)
        end)
    end)

    it('lose, double and reorder nothing in a crowd', function()
        local gate = fiber.channel()
        for_programs(100, 0.1, function(program)
            run_real(program, {before_tasks = function()
                for _ = 1, 300 do fiber.create(gate.get, gate) end
            end})
        end)
    end)

    it('lose, double and reorder nothing when timeouts race in real time', function()
        for_programs(150, 0.3, function(program)
            run_real(program, {short_seconds = 0.0004})
        end)
    end)

    it('lose, double and reorder nothing when finalizers use their channels and fibers', function()
        local meddler, meddlings = {}, 0
        finally(helpers.keep_finalizing(function()
            if meddler.meddle then meddler.meddle() end
        end))
        local function litter()
            for _ = 1, 10 do helpers.litter() end
        end
        -- The larger the heap that other specs have left, the rarer the finalizers.
        for _ = 1, 30 do
            for_programs(200, 0.2, function(program)
                local run = run_real(program, {meddler = meddler, before_operation = litter})
                meddlings = meddlings + run.meddlings
            end)
            if meddlings > 1000 then break end
        end
        assert.is_true(meddlings > 1000)
    end)
end)

describe("the model's ledger", function()
    local function audit(...)
        local book = ledger.new()
        book:accept(book:offer('sender', 1))
        book:accept(book:offer('sender', 1))
        book:offer('sender', 1)
        for _, message in ipairs({...}) do
            book:receive('receiver', 1, message)
        end
        return book:audit()
    end

    it('finds each kind of fault', function()
        assert.is_nil(audit(1, 2))
        assert.matches('2 is lost', audit(1))
        assert.matches('2 is doubled', audit(1, 2, 2))
        assert.matches('1 is reordered', audit(2, 1))
        assert.matches('3 is received, but was not accepted', audit(1, 2, 3))
    end)
end)
