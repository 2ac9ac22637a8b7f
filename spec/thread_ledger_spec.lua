-- Seeded ledgers across threads. A seed fixes what each side tries, but not how the threads meet.
local crossing = require('spec.support.model.crossing')
local fiber = require('fiber')
local soak = require('spec.support.model.soak')
local staging = require('spec.support.model.staging')

-- Calls `run(seed)` for `rounds` seeds; in a soak, until what it returns adds up to `goal`.
local function for_seeds(rounds, goal, what, run)
    local seed, total = soak.first_seed, 0
    repeat
        local ok, count = pcall(run, seed)
        assert(ok, ('FIBER_SEED=%d: %s'):format(seed, tostring(count)))
        seed, total = seed + 1, total + count
    until total >= goal or not soak.seconds and seed - soak.first_seed == rounds
    assert.is_true(total > 0)
    if soak.seconds then
        print(('%d %s passed, in %d rounds'):format(total, what, seed - soak.first_seed))
    end
end

describe('across threads', function()
    it('channels lose, double and reorder nothing, whatever ends waits, tasks and pools', function()
        for_seeds(2, 1e7, 'messages', function(seed)
            local fault, count = crossing.audit(crossing.run(seed, soak.seconds and 200 or 60))
            assert(not fault, fault)
            return count
        end)
    end)

    it('stages lose and double nothing, and leave nothing running, however they end', function()
        -- Two stages may both find their pool closed, and a scope raises only the first failure.
        local on_error, others = fiber.configure().on_error, {}
        fiber.configure({on_error = function(err)
            others[#others + 1] = not tostring(err):find('the executor is closed') and err or nil
        end})
        finally(function() fiber.configure({on_error = on_error}) end)
        for_seeds(25, 1e6, 'items', function(seed)
            return staging.run(seed, soak.seconds and 2000 or 400)
        end)
        assert.same({}, others)
    end)

    it('the audit sees a loss', function()
        local log = {name = 'a', offers = {{channel = 1, is_accepted = true}}, receipts = {}}
        assert.equal('message 1 is lost', (crossing.audit({log})))
    end)
end)
