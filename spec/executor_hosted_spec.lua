-- Thread pools whose Lua states a host supplies.
local native = require('spec.support.native')
local process = require('spec.support.process')

describe('the states that a host gives to thread pools #native', function()
    local function output_of(source)
        local path = native.compile('spec/support/sandbox_host.c', 'sandbox_host.so',
            '-Iinclude -shared -fPIC')
        return process.output(([[
            local host = assert(package.loadlib(%q, 'luaopen_sandbox_host'))()
        ]]):format(path) .. source)
    end

    it('run the tasks, of nested pools too, and are given back', function()
        assert.equal('true\ttrue\tnil\ttrue\nsent\n2\t2\ntrue\tnil\n', output_of([[
            host.supply(2 ^ 26)
            local pool, ch = fiber.executor.threads({size = 1}), fiber.shared_channel(1)
            local function look() return IS_SANDBOX end
            print(pool:submit(function(out)
                local inner = require('fiber.executor').threads({size = 1})
                out:put('sent')
                return IS_SANDBOX, io or os or debug or load,
                    select(2, inner:submit(function() return IS_SANDBOX end):await())
            end, ch):await())
            print(ch:get())
            pool:close()
            print(host.count())
            host.supply(nil)
            print(fiber.executor.threads():submit(look):await())
        ]]))
    end)

    it('fail only the task that runs out of memory, and report errors', function()
        assert.matches('^false\t.*not enough memory\nfalse\tbad\ttrue\ntrue\t1\n$', output_of([[
            host.supply(2 ^ 23)
            local pool = fiber.executor.threads({size = 1})
            print(pool:submit(function() return ('x'):rep(2 ^ 24) end):await())
            local failed = pool:submit(function() error('bad', 0) end)
            local ok, err = failed:await()
            print(ok, err, failed:traceback() ~= nil)
            print(pool:submit('math.abs', -1):await())
        ]]))
    end)

    it('fail their task if there is none, or it is too small', function()
        assert.equal('ok\n', output_of([[
            for _, bytes in ipairs({-1, 0, 3000, 30000, 90000}) do
                host.supply(bytes)
                local pool = fiber.executor.threads()
                local ok, err = pool:submit('math.abs', 1):await()
                local cause = bytes < 0 and 'the host gave no Lua state' or 'not enough memory'
                assert(not ok and err.message:find(cause), tostring(err))
                pool:close()
            end
            local opened, closed = host.count()
            print(opened == 4 and closed == 4 and 'ok')
        ]]))
    end)
end)
