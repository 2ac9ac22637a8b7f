local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local process = require('spec.support.process')

local assert_raises, pack, spawn = helpers.assert_raises, helpers.pack, helpers.spawn

-- Enough turns of a loop for LuaJIT to compile it.
local HOT = 2000

describe('a channel', function()
    it('keeps order while its buffer grows and wraps round', function()
        local ch, sent, received = fiber.channel(1000), 0, 0
        for round = 1, 60 do
            for _ = 1, round do
                sent = sent + 1
                assert.is_true(ch:put(sent, 0))
            end
            for _ = 1, round / 2 do
                received = received + 1
                assert.equal(received, ch:get(0))
            end
        end
        assert.equal(sent - received, ch:count())
    end)

    it('takes memory only as it fills', function()
        collectgarbage()
        local before = collectgarbage('count')
        local ch = fiber.channel(2 ^ 31 - 1)
        ch:put('one')
        assert.is_true(collectgarbage('count') - before < 64)
        assert.equal(2 ^ 31 - 1, ch:size())
    end)

    it('refuses a capacity that is absurd', function()
        assert_raises('at most 2147483647', fiber.channel, 2 ^ 31)
        assert_raises('at most 2147483647', fiber.channel, math.huge)
        assert_raises('got NaN', fiber.channel, 0 / 0)
        assert_raises('negative size', fiber.channel, -1)
    end)

    it('tells a nil message from a timeout and from the close, by recv', function()
        local ch = fiber.channel(1)
        ch:put(nil)
        assert.same({n = 2, true}, pack(ch:recv()))
        assert.same({n = 2, false, 'timeout'}, pack(ch:recv(0)))
        assert.same({n = 2, false, 'timeout'}, pack(ch:recv(0.001)))
        ch:close()
        assert.same({n = 2, false, 'closed'}, pack(ch:recv()))
    end)

    for _, capacity in ipairs({0, 1, 7}) do
        it(('of capacity %d gives each() every kind of message'):format(capacity), function()
            local kinds, ch = pack(1, nil, false, 'text', {}, 0.5, print), fiber.channel(capacity)
            fiber.create(function()
                for i = 1, HOT do
                    ch:put(kinds[i % kinds.n + 1])
                end
                ch:close()
            end)
            local count = 0
            for i, message in ch:each() do
                count = count + 1
                assert(i == count and message == kinds[i % kinds.n + 1])
            end
            assert.equal(HOT, count)
        end)
    end

    it('lets go of a message that was received or refused', function()
        local ch, alive = fiber.channel(1), setmetatable({}, {__mode = 'k'})
        spawn(function()
            for _ = 1, HOT do
                local accepted, refused = {}, {}
                alive[accepted], alive[refused] = true, true
                assert(ch:put(accepted) and not ch:put(refused, 0) and ch:get() == accepted)
            end
        end):join()
        collectgarbage()
        assert.is_nil(next(alive))
    end)

    it('is collected although its message refers to it', function()
        local alive = setmetatable({}, {__mode = 'k'})
        spawn(function()
            local ch = fiber.channel(1)
            alive[ch] = true
            ch:put({ch})
        end):join()
        collectgarbage()
        collectgarbage()
        assert.is_nil(next(alive))
    end)

    it('checks its arguments in hot code too, and changes nothing', function()
        local ch = fiber.channel(4)
        for i = 1, HOT do
            ch:put(i, 1)
            assert(ch:get(1) == i)
        end
        ch:put('kept')
        assert_raises('the message is missing', function() ch:put() end)
        for _, bad in ipairs({-1, 0 / 0, 'soon', {}, false}) do
            assert_raises('timeout must', ch.put, ch, 1, bad)
            assert_raises('timeout must', ch.get, ch, bad)
            assert_raises('timeout must', ch.recv, ch, bad)
        end
        for _, method in ipairs({'put', 'get', 'recv', 'each'}) do
            assert_raises("call a method with ':'", ch[method], 'message')
            assert_raises('self must be a channel', ch[method], io.stdout, 1)
            assert_raises('self must be a channel', ch[method], fiber.cond(), 1)
        end
        assert.equal(1, ch:count())
    end)

    it('blames the line of the caller', function()
        local ch = fiber.channel(1)
        local err = helpers.error_of(function() ch.put('x') end)
        assert.matches('channel_spec.lua:%d+: usage', err)
    end)

    it('loses and doubles nothing when finalizers use it too', function()
        assert.equal('ok\n', process.output([[
            local function on_collect(fn)
                if not newproxy then return setmetatable({}, {__gc = fn}) end
                getmetatable(newproxy(true)).__gc = fn
            end
            local ch, sent, seen, count
            local function put()
                local id = sent + 1
                sent = id
                local kind = id % 3
                if ch:put(kind == 0 and id or kind == 1 and tostring(id) or {id}, 0) then
                    count = count + 1
                end
            end
            local function get()
                local ok, message = ch:recv(0)
                if ok then
                    local id = type(message) == 'table' and message[1] or tonumber(message)
                    assert(not seen[id], 'doubled')
                    seen[id], count = true, count - 1
                end
            end
            local function meddle() put() get() put() end
            for round = 1, 30 do
                if jit then jit.flush() end
                ch, sent, seen, count = fiber.channel(round % 2 == 0 and 2 or 5000), 0, {}, 0
                for i = 1, 300 do
                    if i % 100 == 0 then
                        for _ = 1, 500 do on_collect(meddle) end
                    end
                    -- The smallest step there is, so that traces run while finalizers are due.
                    collectgarbage('step', 0)
                    for _ = 1, 3 do put() put() get() end
                end
                collectgarbage()
                while ch:count() > 0 do get() end
                assert(count == 0, 'lost')
            end
            print('ok')
        ]]))
    end)

    if not process.is_luajit then
        it('is closed by a to-be-closed variable', function()
            local ch = fiber.channel(1)
            assert(load('local ch <close> = ...'))(ch)
            assert.is_true(ch:is_closed())
        end)
    end
end)

it('a channel that is drained lets go of a large ring, and goes on in order', function()
    local ch = fiber.channel(1e6)
    for _ = 1, 2 do
        for n = 1, 1e5 do ch:put(n) end
        collectgarbage()
        local full = collectgarbage('count')
        for n = 1, 1e5 do
            if ch:get() ~= n then error('out of order') end
        end
        collectgarbage()
        assert.is_true(full - collectgarbage('count') > 500)
    end
end)
