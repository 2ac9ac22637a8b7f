-- include/tarantool/module.h, through a driver that links to nothing.
local native = require('spec.support.native')
local process = require('spec.support.process')

local function run(source)
    local library = native.compile('spec/support/driver.c', 'driver.so',
        '-Iinclude -Wall -Wextra -pedantic -Werror -shared -fPIC')
    local result = process.run(([[
        local driver = assert(package.loadlib(%q, 'luaopen_driver'))()
        local near, far = require('socket').socketpair('AF_UNIX', 'SOCK_STREAM', 0)
    ]]):format(library) .. source, {flags = '-l fiber.tarantool'})
    assert.equal(0, result.status, result.stderr)
    return result.stdout .. result.stderr
end

describe("Tarantool's module.h #native", function()
    it('lets a driver define luaL_pushnull itself', function()
        local path = process.temporary_file([[
            #include <tarantool/module.h>
            void luaL_pushnull(struct lua_State *L) { lua_pushinteger(L, 42); }
            int push(lua_State *L) { luaL_pushnull(L); return 1; }
        ]])
        local library = native.compile('-x c ' .. path, 'own_null.so',
            '-Iinclude -O2 -Wall -Wextra -Werror -shared -fPIC')
        os.remove(path)
        assert.equal(42, assert(package.loadlib(library, 'push'))())
    end)

    it('waits for a descriptor, until it is ready or the fiber is cancelled', function()
        assert.equal('0\tfalse\n2\tfalse\n0\ttrue\nstill waiting\n1\ttrue\n', run([[
            print(driver.wait_for(near:fd(), 1, -1))
            print(driver.wait_for(near:fd(), 3, 60))
            local waiter = fiber.create(function()
                print(driver.wait_for(near:fd(), 1, 1e10))
                print(driver.wait_for(near:fd(), 1, 1e10))
            end)
            waiter:cancel()
            for _ = 1, 5 do fiber.yield() end
            print('still waiting')
            far:write('x')
        ]]))
    end)

    it('starts, signals, wakes, cancels and joins fibers', function()
        assert.equal('-1\t42\t-1\t3\tfirst found signalled awake awake \n',
            run('print(driver.fibers())'))
    end)

    it('makes blocking calls on another thread, and passes their errno on', function()
        assert.equal('-1\ttrue\ntrue\tfalse\n65\tfalse\n', run([[
            print(driver.read_on_thread(-1))
            print(driver.resolves('127.0.0.1'), driver.resolves('not numeric'))
            near:nonblock(false)
            fiber.new(far.write, far, 'A')
            print(driver.read_on_thread(near:fd()))
        ]]))
    end)

    it('lets a driver raise after a wait inside a coroutine', function()
        assert.equal('300\traised in worker\n', run([[
            fiber.self():name('worker')
            print(coroutine.wrap(function()
                local count, message = 0, nil
                for _ = 1, 300 do
                    message = select(2, pcall(driver.sleep_and_raise))
                    count = count + 1
                end
                return count, message
            end)())
        ]]))
    end)

    it('converts values, reads the clocks and logs, whatever the search path #debian', function()
        assert.equal('[6,-1,1234567890123456790,-1234567890123456788,1234567890123456791]\n'
            .. 'expected int64_t as 1 argument\ntrue\tfalse\ttrue\ntrue\ttrue\nit is 100%\n', run([[
            package.path, package.cpath = '', ''
            local large = driver.successor('1234567890123456789')
            print(require('json').encode({driver.successor(5), driver.successor(-2.5), large,
                driver.successor('-1234567890123456789'), driver.successor(large)}))
            print(select(2, pcall(driver.successor, {})))
            print(driver.describe(box.NULL), (driver.describe(nil)),
                (select(2, driver.describe(setmetatable({}, {__call = print})))))
            local time, monotonic = driver.clocks()
            print(math.abs(time - fiber.time()) < 60,
                math.abs(monotonic - require('clock').monotonic()) < 60)
            driver.log('it')
            assert(not jit or tonumber(driver.halve(require('ffi').new('double', 5))) == 2.5)
        ]]))
    end)
end)
