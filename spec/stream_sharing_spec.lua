-- What a stream costs others: the thread, its readers' turns, and memory.
local fiber = require('fiber')
local native = require('spec.support.native')
local process = require('spec.support.process')
local sockets = require('spec.support.sockets')

local assert_fails = sockets.assert_fails
local begin, keep, pair, test = sockets.begin, sockets.keep, sockets.pair, sockets.test

local function compute(seconds)
    local done = os.clock() + seconds
    repeat until os.clock() >= done
end

local function count_switches(fibers)
    local count = 0
    for _, f in ipairs(fibers) do
        count = count + f:csw()
    end
    return count
end

describe('a fiber whose input is always ready', function()
    -- Whether another fiber ran before `call` had been made 200 times, with work in between.
    local function lets_others_run(call)
        local has_run = false
        fiber.new(function() has_run = true end)
        for _ = 1, 200 do
            assert(call())
            compute(0.001)
            if has_run then
                return true
            end
        end
    end

    it('lets others run, even if it is all in the buffer', test(function()
        local near, far = pair()
        far:write(('\n'):rep(1000))
        near:read(1)
        assert.is_true(lets_others_run(near:lines()))
        assert.is_true(lets_others_run(function() return near:read(1) end))
        assert.is_true(lets_others_run(function() return near:readable() end))
        assert.is_true(lets_others_run(function() return fiber.wait_fd(near:fd(), 'w') end))
    end))

    it('obeys its deadline, and loses no line to it', test(function()
        local near, far = pair()
        far:write(('line\n'):rep(1000))
        far:close()
        local count = 0
        assert_fails('TimedOut', fiber.with_timeout(0.005, function()
            for _ in near:lines() do
                count = count + 1
                compute(0.001)
            end
        end))
        assert.equal(('line\n'):rep(1000 - count), near:read({}))
    end))

    it('reads the buffer in a finalizer, however long its turn', test(function()
        local near, far = pair()
        local text = ''
        far:write(('x'):rep(41))
        near:read(1)
        require('fiber.base.vm').on_collect(function()
            compute(0.012)
            for _ = 1, 40 do
                text = text .. near:read(1)
            end
        end)
        collectgarbage()
        assert.equal(('x'):rep(40), text)
    end))
end)

describe('many readers of one stream', function()
    local COUNT = 100

    -- Feeds them one at a time, and returns what each got and the switches that they took.
    local function serve_each(read, feed)
        local got, readers, done = {}, {}, keep(fiber.channel(COUNT))
        local held = fiber.channel()
        for index = 1, COUNT do
            readers[index] = fiber.create(function()
                got[index] = read(index)
                done:put(true)
                held:get()
            end)
        end
        for index = 1, COUNT do
            feed(index)
            done:get()
        end
        local switches = count_switches(readers)
        held:close()
        return got, switches
    end

    it('are served in order, with a few switches each', test(function()
        local near, far = pair()
        local got, switches = serve_each(function() return near:read('\n') end, function(index)
            far:write(index)
            fiber.yield()
            far:write('\n')
        end)
        for index = 1, COUNT do
            assert.equal(index .. '\n', got[index])
        end
        assert.is_true(switches < 10 * COUNT)
    end))

    it('cost as little when they ask for different sizes, or for datagrams', test(function()
        local near, far = pair()
        local _, switches = serve_each(function(index) return near:read(index) end,
            function(index) far:write(('x'):rep(index)) end)
        assert.is_true(switches < 10 * COUNT)
        local udp = keep(fiber.socket.udp())
        udp:bind(sockets.HOST, 0)
        _, switches = serve_each(function() return udp:recvfrom() end,
            function() udp:sendto(sockets.HOST, udp:name().port, 'x') end)
        assert.is_true(switches < 10 * COUNT)
    end))

    it('do not wait behind one that wants more, or has given up', test(function()
        local near, far = pair()
        local greedy, modest = begin(near.read, near, 100), begin(near.read, near, '\n')
        local last = begin(near.read, near, 4)
        far:write('a\nb')
        assert.same({true, 'a\n'}, {modest:await()})
        greedy:cancel()
        far:write('cde')
        assert.same({true, 'bcde'}, {last:await()})
    end))
end)

describe('a stream in select', function()
    it('is ready for input, buffered or not, and when it is closed', test(function()
        local near, far = pair()
        local cases = {{get = fiber.channel()}, {wait = near}}
        assert.is_nil(fiber.select(cases, 0))
        local waiter = begin(fiber.select, cases)
        far:write('one\ntwo\nthr')
        assert.same({true, 2, true}, {waiter:await()})
        assert.same({'one\n', 2, true}, {near:read('\n', 0), fiber.select(cases)})
        assert.same({'two\n'}, {near:read('\n', 0), (near:read('\n', 0))})
        waiter = begin(fiber.select, cases)
        near:close()
        assert.same({{true, 2, false}, {2, false}}, {{waiter:await()}, {fiber.select(cases)}})
        assert.is_false((pcall(fiber.select, {{wait = fiber.io.stdout}})))
    end))
end)

describe('a fiber that waits for I/O #native', function()
    it('holds no C stack, in any call #glibc #on_demand', function()
        assert.equal('', process.output([[
            local socket, sockets = fiber.socket, require('spec.support.sockets')
            local first_id = fiber.create(function() end):id()
            local near, far = sockets.pair()
            local cat, udp = fiber.io.spawn({'cat'}, {stderr = 'null'}), socket.udp()
            udp:bind('127.0.0.1', 0)
            local silent = require('socket.core').tcp()
            assert(silent:bind('127.0.0.1', 0) and silent:listen(0))
            local port = select(2, silent:getsockname())
            FILLER = socket.tcp_connect('127.0.0.1', port)
            sockets.serve({handler = print, max_connections = 1})
            sockets.connect((sockets.serve(function(peer) peer:write(sockets.FLOOD, 0) end)))
            for _, call in ipairs({
                {near.read, near, '\n'}, {near.read, near, {delimiter = {'a', 'b'}}},
                {near.read_exactly, near, 1}, {near.readable, near}, {near:lines()},
                {cat.stdin.write, cat.stdin, sockets.FLOOD},
                {cat.stdin.write, cat.stdin, 'queued'}, {cat.wait, cat}, {udp.recvfrom, udp},
                {fiber.wait_fd, udp:fd(), 'r'}, {fiber.select, {{wait = near}}},
                {socket.tcp_connect, '127.0.0.1', port}, {fiber.io.run, {'sleep', 60}},
                {socket.getaddrinfo, 'gated.test'},
            }) do
                fiber.create(fiber.with_timeout, 60, call[1], call[2], call[3])
            end
            while not os.remove(os.getenv('GATE') .. '.reached') do fiber.sleep(0.001) end
            local count = 0
            for id, info in pairs(fiber.info({backtrace = false})) do
                count = count + (id > first_id and 1 or 0)
                if id > first_id and info.memory.used > 0 then error(id .. fiber.dump()) end
            end
            assert(count >= 18)
            os.remove(os.getenv('GATE'))
            fiber.shutdown()
        ]], {prefix = ('GATE=%s %s')
            :format(process.temporary_file(''), native.preload('gated_resolver'))}))
    end)
end)

describe("a stream's error", function()
    it('says whether written bytes may have arrived', test(function()
        local near, far = pair()
        assert.is_nil(assert_fails('TimedOut', near:read(1, 0)).may_have_arrived)
        near:write('request')
        far:readable()
        far:linger(true, 0)
        far:close()
        assert.is_true(assert_fails('ECONNRESET', near:read(1)).may_have_arrived)
        assert.is_true(assert_fails('EndOfStream', near:read_exactly(1)).may_have_arrived)
    end))
end)

describe("a stream's buffer", function()
    it('makes the collector close dropped streams', function()
        assert.equal('true\n', process.output([[
            local streams, most = setmetatable({}, {__mode = 'k'}), 0
            for _ = 1, 40 do
                local zeros, count = fiber.io.open('/dev/zero'), 0
                zeros:set_limit(1000000)
                assert(not zeros:read('\n'))
                streams[zeros] = true
                for _ in pairs(streams) do count = count + 1 end
                most = math.max(most, count)
            end
            print(most < 15)
        ]]))
    end)
end)
