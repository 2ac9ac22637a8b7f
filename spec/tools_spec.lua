-- Lua's own tools see into fibers: message handlers, hooks, and LuaJIT's profiler.
local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local process = require('spec.support.process')

local assert_contains = helpers.assert_contains

local function here()
    return debug.getinfo(2, 'l').currentline
end

local failure, deep_line, caller_line
local function deep() deep_line = here() error(failure, 0) end
local function caller() caller_line = here() deep() return 1 end

local WRAPPERS = {
    with_timeout = function(fn) fiber.with_timeout(100, fn) end,
    shield = function(fn) fiber.shield(fn) end,
    scope = function(fn) fiber.scope(fn) end,
    ["a scope's child"] = function(fn) fiber.scope(function(scope) scope:spawn(fn) end) end,
    ['semaphore:with'] = function(fn) fiber.semaphore(1):with(fn) end,
    ['context.with'] = function(fn) fiber.context.with({}, fn) end,
    ['cancel_scope:run'] = function(fn) fiber.lowlevel.cancel_scope():run(fn) end,
    ['test.run'] = function(fn) fiber.test.run(fn) end,
    ['several at once'] = function(fn)
        fiber.shield(fiber.with_timeout, 100, fiber.context.with, {}, fiber.scope, fn)
    end,
}

describe('xpcall', function()
    for name, wrap in pairs(WRAPPERS) do
        it('shows the failing frames once, through ' .. name, function()
            failure = 'failed'
            local function trace()
                local function handle(err) return debug.traceback(err) end
                return select(2, xpcall(wrap, handle, caller))
            end
            for _, text in ipairs({trace(), (select(2, fiber.async(trace):await()))}) do
                assert.matches(("^failed\nstack traceback:.*tools_spec.lua:%d: in %%a+ 'deep'\n"
                    .. '\tspec/tools_spec.lua:%d:'):format(deep_line, caller_line), text)
                assert.equal(1, select(2, text:gsub('lua:' .. caller_line .. ':', '')))
            end
        end)

        it('calls its handler once, with the very value, through ' .. name, function()
            local seen = {}
            failure = {}
            xpcall(wrap, function(err) seen[#seen + 1] = err end, caller)
            assert.is_true(#seen == 1 and seen[1] == failure)
        end)
    end
end)

describe('a line hook', function()
    local function lines_seen(source)
        return process.output([[
            if jit then jit.off() end
            local seen = {}
            local function start() debug.sethook(function(_, line)
                if debug.getinfo(2, 'S').short_src == arg[0] then seen[line] = true end
            end, 'l') end
            local function work()
                fiber.yield()
                local _ = 1
            end ]] .. source .. [[ fiber.run() print(seen[8])]])
    end

    it('reaches fibers that are made later, or are waiting already', function()
        assert.equal('true\n', lines_seen('start() fiber.new(work)'))
        assert.equal('true\n', lines_seen('fiber.create(work) start()'))
        assert.equal('true\n', lines_seen('fiber.create(function() start() fiber.new(work) end)'))
    end)

    it('leaves them when it is removed', function()
        assert.equal('nil\n', lines_seen('start() fiber.create(work) debug.sethook()'))
    end)
end)

if process.is_luajit then
    describe('a profile', function()
        local HOT = [[
            local function hot()
                local start = os.clock()
                repeat until os.clock() - start > 0.1
            end
            fiber.new(function() hot() end)]]

        it('of luajit -jp has the fibers that run after the end of the script', function()
            assert_contains(process.output(HOT, {flags = '-jp=i2'}), 'hot')
        end)

        it('that was stopped stays so', function()
            assert.equal('', process.output([[
                local profile, has_stopped = require('jit.profile'), false
                profile.start('i1', function() if has_stopped then print('sampled') end end)
                fiber.new(fiber.yield)
                profile.stop()
                has_stopped = true ]] .. HOT))
        end)
    end)
end
