local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local process = require('spec.support.process')

-- busted puts the globals back between files, so these run in a process of their own.
local PRELUDE = [[
    local loads = 0
    function package.preload.slow() loads = loads + 1 fiber.sleep(0.001) return {} end
    local function use() return (require('slow')) end
]]

describe('a module that waits while it loads', function()
    it('is loaded once for all fibers', function()
        assert.equal('1\ttrue\n', process.output(PRELUDE .. [[
            local results = fiber.gather({use, use})
            print(loads, results[1] and results[1] == results[2])]]))
    end)

    it("is loaded by the next fiber if the first one's deadline passes", function()
        assert.equal('2\tfalse\ttrue\n', process.output(PRELUDE .. [[
            local results = fiber.gather({function() return (fiber.with_timeout(0, use)) end, use})
            print(loads, results[1], results[2] == use())]]))
    end)

    it('gives an error, and no hang, to two fibers whose modules need each other', function()
        assert.equal('true\ttrue\n', process.output([[
            function package.preload.a() fiber.yield() return {(require('b'))} end
            function package.preload.b() fiber.yield() return {(require('a'))} end
            local _, errors =
                fiber.gather({function() require('a') end, function() require('b') end})
            print(errors[1] ~= nil, errors[2] ~= nil)]]))
    end)
end)

describe('a message handler', function()
    it('can meet a deadline, and is called once', function()
        local calls, outcome = 0, nil
        local _, err = xpcall(function() error('the failure', 0) end, function(failure)
            calls = calls + 1
            outcome = {fiber.with_timeout(0, helpers.block)}
            return failure
        end)
        assert.same({1, 'the failure', false, 'TimedOut'},
            {calls, err, outcome[1], outcome[2].type})
    end)

    for name, raise in pairs({
        ['Ctrl-C'] = "io.popen('kill -INT $PPID'):close()",
        ['a hook that has removed itself'] =
            "debug.sethook(function() debug.sethook() error('stop') end, '', 100)",
    }) do
        it('that waits after ' .. name .. ', in a crowd, does no harm', function()
            assert.equal('false\n', process.output([[
                local parked, log = fiber.channel(), fiber.channel()
                for _ = 1, 300 do fiber.create(parked.get, parked) end
                fiber.create(function() for _ in log:each() do fiber.sleep(0.001) end end)
                log:put('outside the handler')
                print((xpcall(function() ]] .. raise .. [[ while true do tostring({}) end end,
                    function(err)
                        pcall(log.put, log, err)
                        pcall(fiber.sleep, 0.002)
                    end)))
                fiber.sleep(0.002)]], {prefix = 'env --default-signal=INT'}))
        end)
    end
end)
