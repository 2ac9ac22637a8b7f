local helpers = require('spec.support.helpers')
local native = require('spec.support.native')
local process = require('spec.support.process')

-- The catch blocks end in the order in which they began, which one list for the thread cannot do.
local INTERLEAVED = [[
    local function handle(name)
        print(name, exceptions.in_catch(name, fiber.yield))
    end
    fiber.new(handle, 'a')
    fiber.new(handle, 'b')
    fiber.new(function() print('unwinding', exceptions.in_unwinding(fiber.yield)) end)
    fiber.new(function() print('bystander', exceptions.state()) end)
    handle('main')
    fiber.run()
    print('end', exceptions.state())
]]
local EXPECTED = 'bystander\t4\t0\tfalse\nmain\tmain\na\ta\nb\tb\nunwinding\t1\nend\t0\t0\tfalse\n'

local CANCELLED = [[
    fiber.create(exceptions.holding, function() fiber.sleep(1000) end):cancel()
    fiber.run()
    print((exceptions.state()))
]]

local ESCAPING = [[
    fiber.create(exceptions.escape)
    fiber.create(print, 'goes on')
]]

local function compile(name, flags)
    return native.compile('spec/support/exceptions.cpp', name, flags .. ' -lstdc++')
end

local function host_on(name, library)
    return function(source)
        return process.shell(('ulimit -c 0; %s %s'):format(
            process.quote(compile(name, '-DAS_HOST ' .. library)),
            process.quote("local fiber = require('fiber') " .. source)))
    end
end

-- ASan finds the C++ runtime only if that is there when the process starts.
describe('C++ #native #debian #unsanitized', function()
    local run = host_on('cxx_host', native.link_vm)

    it('exceptions belong to their fiber', function()
        assert.same({status = 0, stderr = '', stdout = EXPECTED}, run(INTERLEAVED))
    end)

    it('so they do if a module brings the C++ runtime later #linux', function()
        assert.equal(EXPECTED, process.output(([[
            for _ = 1, 10 do fiber.create(string.gsub, 'x', '.', function() fiber.yield() end) end
            fiber.run()
            local exceptions = assert(package.loadlib(%q, 'luaopen_exceptions'))()
            fiber.create(exceptions.in_catch, 'first', fiber.yield)
            fiber.run()
        ]]):format(compile('exceptions.so', '-shared -fPIC')) .. INTERLEAVED))
    end)

    it('is not linked', function()
        local needed = process.shell('ldd ' .. process.quote(
            assert(package.searchpath('fiber.core', package.cpath)))).stdout
        helpers.assert_contains(needed, 'libev')
        assert.is_nil(needed:find('c++', 1, true))
    end)

    local run_unwinding = process.is_luajit and run or host_on('cxx_lua_host', '-llua5.4-c++')

    it('destructors run on cancellation, where the VM unwinds by exceptions', function()
        assert.same({status = 0, stderr = '', stdout = '0\n'}, run_unwinding(CANCELLED))
    end)

    it('an escaping exception fails its fiber alone there', function()
        for _, stacks in ipairs({'always', 'on_demand'}) do
            local result = run_unwinding(('fiber.configure({stacks = %q}) '):format(stacks)
                .. ESCAPING)
            assert.same({0, 'goes on\n'}, {result.status, result.stdout})
            helpers.assert_contains(result.stderr, process.is_luajit and 'C++ exception' or 'fail')
        end
    end)

    if not process.is_luajit then
        it('exceptions belong to their fiber on a Lua that is compiled as C++', function()
            assert.same({status = 0, stderr = '', stdout = EXPECTED},
                run_unwinding("fiber.configure({stacks = 'on_demand'}) " .. INTERLEAVED))
        end)

        it('on a Lua in C, no destructor runs, and an escaping exception aborts', function()
            assert.equal('1\n', run(CANCELLED).stdout)
            helpers.assert_contains(run(ESCAPING).stderr, 'terminate called')
        end)
    end
end)
