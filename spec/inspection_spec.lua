local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local process = require('spec.support.process')

local assert_contains = helpers.assert_contains

local function wait_here(ch)
    ch:get()
    return debug.getinfo(1, 'l').currentline - 1
end

-- Parks a fiber in wait_here. Returns what `inspect` made of it, and the place of the wait.
local function while_parked(inspect, wrap)
    local ch = fiber.channel()
    local f = helpers.spawn(wrap and wrap(wait_here) or wait_here, ch)
    f:name('parked')
    fiber.yield()
    local seen = inspect(f)
    ch:close()
    return seen, 'inspection_spec.lua:' .. select(2, f:join())
end

local function lua_frames(f)
    local frames = {}
    for _, frame in ipairs(f:info().backtrace) do
        frames[#frames + 1] = frame.L
    end
    return table.concat(frames, '\n')
end

describe('info', function()
    it("begins the caller's backtrace with its own code", function()
        assert.matches('inspection_spec.lua', fiber.info()[fiber.id()].backtrace[1].L, 1, true)
    end)

    it('has the Lua backtrace of a waiting fiber', function()
        assert_contains(while_parked(lua_frames))
    end)

    it('has it when the fiber waits inside a coroutine', function()
        assert_contains(while_parked(lua_frames, coroutine.wrap))
    end)

    it('leaves it out on request', function()
        assert.is_nil(fiber.info({bt = false})[fiber.id()].backtrace)
        assert.is_nil(fiber.self():info({backtrace = false}).backtrace)
    end)
end)

describe('dump', function()
    it('says who waits for what, since when and where', function()
        local text, place = while_parked(fiber.dump)
        assert.matches("fiber %d+ 'parked': waiting in channel:get for %d+%.%d+ s", text)
        assert_contains(text, place)
        assert_contains(text, ': running')
    end)
end)

describe('top', function()
    it('charges CPU time to the fiber that spent it', function()
        fiber.top_enable()
        finally(fiber.top_disable)
        local cond = fiber.cond()
        local idle = fiber.create(cond.wait, cond)
        local busy = fiber.create(function()
            local start = os.clock()
            repeat until os.clock() - start > 0.02
            cond:wait()
        end)
        fiber.yield()
        local cpu = fiber.top().cpu
        assert.is_true(cpu[busy:id() .. '/lua'].time >= 0.019)
        assert.is_true(cpu[idle:id() .. '/lua'].time < cpu[busy:id() .. '/lua'].time)
        cond:broadcast()
        fiber.run()
    end)
end)

describe('a slice', function()
    it('warns once a turn, and raises past its limit', function()
        local result = process.run([[
            fiber.set_slice({warn = 0.001, err = 0.03})
            local ok, err
            repeat ok, err = pcall(fiber.check_slice) until not ok
            print(err.type)
            fiber.yield()
            fiber.set_slice(1000)
            fiber.check_slice()]])
        assert.same({0, 'FiberSliceIsExceeded\n'}, {result.status, result.stdout})
        assert.equal('fiber has not yielded for more than 0.001 seconds\n', result.stderr)
    end)
end)
