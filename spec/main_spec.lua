local process = require('spec.support.process')

-- Returns the status and the output of a script in which `send(name)` signals the process itself.
local function run(source, prefix)
    local result = process.run([[
        local function send(name) io.popen('kill -' .. name .. ' $PPID'):close() end
    ]] .. source, {prefix = prefix or 'env --default-signal'})
    return {result.status, result.stdout}, result.stderr
end

describe('fiber.main', function()
    it('ends the script, after the other fibers, with the number that is returned', function()
        assert.same({3, 'other\n'}, (run([[
            fiber.main(function()
                fiber.new(function() fiber.sleep(0.001) print('other') end)
                return 3
            end)
            print('after')
        ]])))
        assert.same({0, ''}, (run('fiber.main(function() end)')))
    end)

    for name, status in pairs({INT = 130, TERM = 143, HUP = 129}) do
        it(('closes `stop` at SIG%s, and dies of that afterwards'):format(name), function()
            assert.same({status, 'finished\n'}, (run(([[
                fiber.main(function(scope, stop)
                    scope:spawn(send, '%s')
                    stop:get()
                    fiber.sleep(0.001)
                    print('finished')
                end)
            ]]):format(name))))
        end)
    end

    it('puts a failure before the number, and that before the signal', function()
        for ending, status in pairs({
            ['return 0'] = 0, ["error('bad')"] = 1, ["return nil, 'bad'"] = 1,
            ["fiber.create(error, 'bad') return 4"] = 1, ['return 256'] = 1,
        }) do
            assert.same({status, ''},
                (run(("fiber.main(function(_, stop) send('TERM') stop:get() %s end)"):format(
                    ending))))
        end
    end)

    for name, rest in pairs({
        ['a second signal'] = "send('INT') fiber.sleep(60) end)",
        ['the end of `grace`'] = 'fiber.sleep(60) end, {grace = 0.01})',
        ['the end of `grace`, in a loop that never waits'] =
            'if jit then jit.off() end while true do end end, {grace = 0.01})',
    }) do
        it('cancels at ' .. name, function()
            local result, stderr = run([[
                fiber.main(function(scope, stop)
                    scope:defer(function() fiber.sleep(0.001) print('cleaned') end)
                    send('TERM')
                    stop:get()
            ]] .. rest)
            assert.same({name == 'a second signal' and 130 or 143, 'cleaned\n'}, result)
            assert.not_matches('cancelled', stderr)
            assert.equal(name ~= 'a second signal', stderr:find('the grace is over') ~= nil)
        end)
    end

    it('dies quietly of SIGPIPE if a stage fails because its reader has left', function()
        for _, write in ipairs({'io.write', 'function(s) assert(fiber.io.stdout:write(s)) end'}) do
            local script = process.temporary_file(([[
                local fiber = require('fiber')
                fiber.main(function(scope) scope:each(function() return 'line\n' end, %s) end)
            ]]):format(write))
            local result = process.shell(('{ env --default-signal %s %s; echo $? >&2; } | head -1')
                :format(process.interpreter, script))
            os.remove(script)
            assert.same({'line\n', '141\n'}, {result.stdout, result.stderr})
        end
    end)

    it('fails if what io.write has buffered cannot be written #linux', function()
        local result, stderr = run("fiber.main(function() io.write('text') end)",
            [[sh -c 'exec "$@" >/dev/full' sh]])
        assert.same({1, ''}, result)
        assert.matches('written to stdout', stderr)
    end)

    it('leaves an ignored signal alone', function()
        assert.same({0, 'false\n'}, (run([[
            fiber.main(function(_, stop) send('HUP') fiber.yield() print(stop:is_closed()) end)
        ]], 'env --ignore-signal=HUP')))
    end)
end)
