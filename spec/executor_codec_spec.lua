-- What survives the way to another thread and back.
local executors = require('spec.support.executors')
local fiber = require('fiber')
local helpers = require('spec.support.helpers')

local assert_contains, pack = helpers.assert_contains, helpers.pack
local unpack = table.unpack or unpack

-- Equal in kind and bits, and with the same tables shared. `twins` pairs the tables met so far.
local function is_same(a, b, twins)
    if type(a) == 'number' and type(b) == 'number' then
        return (not math.type or math.type(a) == math.type(b))
            and (a == b and 1 / a == 1 / b or a ~= a and b ~= b)
    elseif type(a) ~= 'table' or type(b) ~= 'table' then
        return a == b
    elseif twins[a] or twins[b] then
        return twins[a] == b
    end
    twins[a], twins[b] = b, a
    local surplus = 0
    for key, value in pairs(a) do
        if not is_same(value, b[key], twins) then
            return false
        end
        surplus = surplus + 1
    end
    for _ in pairs(b) do
        surplus = surplus - 1
    end
    return surplus == 0 and a ~= b
end

local SPECIAL = {
    true, false, 0, 1, -1, 1.0, 0.1, -1 / math.huge, 2 ^ 53, 2 ^ 63, 5e-324, math.huge, -math.huge,
    0 / 0, math.maxinteger or 1e18, math.mininteger or -1e18, '', '\0', '\r\n\255',
}

local function random_scalar()
    local choice, bytes = math.random(4), {}
    for i = 1, choice == 1 and math.random(0, 60) or 0 do
        bytes[i] = string.char(math.random(0, 255))
    end
    return ({table.concat(bytes), math.random(-5, 12), math.random() * 1e9,
        SPECIAL[math.random(#SPECIAL)]})[choice]
end

local function random_value(tables, depth)
    local choice = math.random(6)
    if choice == 1 and #tables > 0 then
        return tables[math.random(#tables)]
    elseif choice > 3 or depth == 0 then
        return random_scalar()
    end
    local new = {}
    tables[#tables + 1] = new
    for i = 1, math.random(0, 5) do
        new[i] = random_value(tables, depth - 1)
    end
    for _ = 1, math.random(0, 4) do
        local key = random_scalar()
        if key == key then
            new[key] = random_value(tables, depth - 1)
        end
    end
    new[math.random(10)] = nil
    return new
end

local function nest(levels)
    local value = {}
    for _ = 2, levels do
        value = {value}
    end
    return value
end

describe('the codec', function()
    local pool
    before_each(function() pool = executors.new('threads', {size = 1}) end)
    after_each(executors.clear)

    local function round_trip(...)
        return executors.value_of(pool:submit(executors.task('echo'), ...))
    end

    local function assert_refuses(part, ...)
        local err = helpers.assert_raises(part, round_trip, ...)
        assert.equal('IllegalParams', err.type)
    end

    it('returns random graphs as they were', function()
        for seed = 1, 300 do
            math.randomseed(seed)
            local tables, values = {}, {n = math.random(0, 4)}
            for i = 1, values.n do
                values[i] = math.random(8) > 1 and random_value(tables, 5) or nil
            end
            assert(is_same(values, pack(round_trip(unpack(values, 1, values.n))), {}), seed)
        end
    end)

    it('is judged by a comparison that sees differences', function()
        local shared = {}
        assert.is_false(is_same({shared, shared}, {{}, {}}, {}))
        assert.is_false(is_same({1}, {1, 2}, {}))
        assert.is_false(is_same(0.0, -1 / math.huge, {}))
    end)

    it('keeps the edge cases of numbers and strings', function()
        assert.is_true(is_same(SPECIAL, round_trip(SPECIAL), {}))
        -- The larger one is measured before it is written.
        for _, kibibytes in ipairs({3, 17000}) do
            local large = {{('\0\1\2\3'):rep(256):rep(kibibytes)}, {'after'}}
            assert.is_true(is_same(large, round_trip(large), {}))
        end
    end)

    it('keeps tables that are keys, and sharing between arguments', function()
        local key = {}
        key.self = key
        local by_key, copy = round_trip({[key] = 'found'}, key)
        assert.equal('found', by_key[copy])
        assert.equal(copy, copy.self)
    end)

    it('copies when submit is called', function()
        local list = {1}
        local future = pool:submit(executors.task('echo'), list)
        list[1] = 2
        assert.same({1}, executors.value_of(future))
    end)

    it('refuses a table with a metatable, and a function with an environment', function()
        assert_refuses('holds a table with a metatable at .options',
            {options = setmetatable({}, {__index = {dry_run = true}})})
        for _, environment in ipairs({{}, setmetatable({os = {}}, {__index = _G})}) do
            helpers.assert_raises('an environment of its own', pool.submit, pool,
                load('return os.time', 'rule', 't', environment))
        end
    end)

    it("copies JSON's null, marks and 64-bit integers #debian", function()
        local text = '[null,{},[],9007199254740993,-9007199254740993]'
        assert.equal(text, fiber.json.encode(round_trip(fiber.json.decode(text))))
        assert.equal('{}', fiber.json.encode(round_trip(setmetatable({}, {__serialize = 'map'}))))
        if jit then
            local null = require('ffi').cast('void *', 0)
            assert.equal('cdata<void *>: NULL', tostring(round_trip(null)))
        end
    end)

    it("keeps the methods of the library's plain values #curl", function()
        local server = fiber.socket.tcp_server('127.0.0.1', 0, function(stream)
            stream:read('\r\n\r\n')
            stream:write('HTTP/1.0 200 OK\r\n\r\n[7]')
        end)
        local address = round_trip(server:name())
        assert.same({7}, round_trip(fiber.http.get(tostring(address), {proxy = ''})):decode())
        assert.is_true(round_trip(fiber.fio.stat('/')):is_dir())
        server:close()
    end)

    it("keeps the library's error objects", function()
        local err = executors.failure_of(pool:submit(function()
            error(select(2, require('fiber').with_timeout(0, require('fiber').sleep, 1)))
        end))
        assert.same({'TimedOut', 'it timed out'}, {err.type, 'it ' .. err})
    end)

    it('names a value that it cannot copy, and where it is', function()
        assert_refuses('argument 2 is a function', 1, print)
        assert_refuses('argument 1 is a thread', coroutine.create(function() end))
        assert_refuses('argument 1 is a userdata (fiber.channel)', fiber.channel())
        assert_refuses('argument 3 holds a function at .a[2][true]', nil, {}, {
            a = {{}, {[true] = print}},
        })
        assert_refuses("holds a userdata (fiber.cond) at ['a b']<key>", {
            ['a b'] = {[fiber.cond()] = 1},
        })
        if jit then
            assert_refuses('argument 1 is a cdata', require('ffi').new('int[1]'))
        end
        helpers.assert_raises('item 2 is a function', pool.map, pool, {1, print}, 'math.abs')
    end)

    it('fails a task whose result or error it cannot copy', function()
        assert_contains(executors.failure_of(pool:submit(function() return 1, {f = print} end)),
            'result 2 holds a function at .f')
        local future = pool:submit(function()
            error(setmetatable({print}, {__tostring = function() return 'its text' end}))
        end)
        assert_contains(executors.failure_of(future), 'its text')
        assert_contains(future:traceback(), 'executor_codec_spec.lua')
    end)

    it('goes 1000 tables deep', function()
        local levels, value = 0, round_trip(nest(1000))
        while value do
            levels, value = levels + 1, value[1]
        end
        assert.equal(1000, levels)
        assert_refuses('nested more than 1000 deep', nest(1001))
        assert_refuses('nested more than 1000 deep', nest(100000))
    end)

    it('takes 4095 values', function()
        assert.equal(4095, select('#', round_trip(unpack({}, 1, 4095))))
        assert_refuses('there are more than 4095', unpack({}, 1, 4096))
    end)

    it('refuses more than 1 GiB without taking that much memory', function()
        local list, megabyte = {}, ('x'):rep(2 ^ 20)
        for i = 1, 1025 do
            list[i] = megabyte
        end
        collectgarbage()
        collectgarbage('stop')
        local before = collectgarbage('count')
        local _, err = pcall(round_trip, list)
        local kibibytes = collectgarbage('count') - before
        collectgarbage('restart')
        assert_contains(err, 'more than 1073741824 bytes')
        assert.is_true(kibibytes < 100 * 1024)
    end)
end)
