local helpers = require('spec.support.helpers')
local native = require('spec.support.native')
local process = require('spec.support.process')
local socket = require('fiber.socket')
local sockets = require('spec.support.sockets')

-- Runs a script whose resolver sends no query, and stalls on 'gated.test' until open_gate().
local function output_with_resolver(source)
    local gate = process.temporary_file('')
    finally(function()
        os.remove(gate)
        os.remove(gate .. '.reached')
    end)
    return process.output([[
        local socket, gate = fiber.socket, os.getenv('GATE')
        local function open_gate() os.remove(gate) end
        local function await_gate()
            while not io.open(gate .. '.reached') do fiber.sleep(0.001) end
        end
    ]] .. source, {prefix = 'GATE=' .. gate .. ' ' .. native.preload('gated_resolver')})
end

describe('socket.getaddrinfo', function()
    it("gives Tarantool's entries", sockets.test(function()
        local expected = {{
            host = '127.0.0.1', port = 80, family = 'AF_INET', type = 'SOCK_STREAM',
            protocol = 'tcp',
        }}
        assert.same(expected, socket.getaddrinfo('127.0.0.1', 80, 0, {type = 'SOCK_STREAM'}))
        assert.same(expected[1],
            socket.getaddrinfo('localhost', '80', {family = 'af_inet', protocol = 'tcp'})[1])
        assert.equal(0, socket.getaddrinfo('127.0.0.1')[1].port)
        assert.equal('0.0.0.0',
            socket.getaddrinfo(nil, 80, {family = 'AF_INET', flags = {'AI_PASSIVE'}})[1].host)
    end))

    it('names what is wrong', sockets.test(function()
        helpers.assert_contains(sockets.assert_fails('LookupError',
            socket.getaddrinfo('127.0.0.1', 'no-such-service')), "'no-such-service'")
        helpers.assert_raises("unknown option 'kind'", socket.getaddrinfo, '::1', 1, {kind = 1})
        helpers.assert_raises("'AF_INET6'", socket.getaddrinfo, '::1', 1, {family = 'inet'})
        helpers.assert_raises('host must be', socket.getaddrinfo, {}, 1)
        helpers.assert_raises('nil at position 1', socket.getaddrinfo, '::1', 1,
            {flags = {nil, 'AI_ALL'}})
    end))
end)

describe('a name lookup #native', function()
    it('holds up no other fiber or lookup', function()
        assert.equal("LookupError\tfalse\n127.0.0.1\n", output_with_resolver([[
            local slow = fiber.async(socket.getaddrinfo, 'gated.test', 80)
            await_gate()
            print(select(2, socket.tcp_connect('missing.test', 0)).type, slow:is_done())
            open_gate()
            print(select(2, slow:await())[1].host)
        ]]))
    end)

    it('tells a resolver that did not answer from a name that does not exist', function()
        assert.equal('LookupError\t11\nLookupError\tnil\n', output_with_resolver([[
            for _, name in ipairs({'busy.test', 'missing.test'}) do
                local _, err = socket.tcp_connect(name, 0)
                print(err.type, err.errno)
            end
        ]]))
    end)

    it('obeys timeouts and cancellation, and does not delay the exit', function()
        assert.equal(('timed out\n'):rep(4) .. 'fiber is cancelled\n', output_with_resolver([[
            print((select(2, socket.getaddrinfo('gated.test', 0, 0.005))))
            print((select(2, socket.tcp_connect('gated.test', 0, 0.005))))
            print((select(2, socket.tcp_server('gated.test', 0, print, 0.005))))
            print((select(2, fiber.with_timeout(0.005, socket.getaddrinfo, 'gated.test'))))
            local slow = fiber.async(socket.getaddrinfo, 'gated.test')
            fiber.yield()
            slow:cancel()
            print((select(2, slow:await())))
        ]]))
    end)

    it('takes at most 64 threads, and the rest wait their turn', function()
        assert.equal('true\n200\n', output_with_resolver([[
            local count = 0
            fiber.scope(function(scope)
                for _ = 1, 200 do
                    scope:spawn(function()
                        local found = socket.getaddrinfo('gated.test')
                        count = count + (found and 1 or 0)
                    end)
                end
                await_gate()
                local threads = io.open('/proc/self/status'):read('*a'):match('Threads:%s*(%d+)')
                print(tonumber(threads) < 70)
                open_gate()
            end)
            print(count)
        ]]))
    end)

    it('lets tcp_connect go on to the next address', function()
        assert.equal('127.0.0.1\n', output_with_resolver([[
            local server = socket.tcp_server('127.0.0.1', 0, function(peer) peer:read(1) end)
            local connection = socket.tcp_connect('both.test', server:name().port)
            print(connection:peer().host)
            connection:close()
            server:close()
        ]]))
    end)

    it('outlives lua_close, which closes every descriptor #glibc', function()
        assert.equal('0\n', output_with_resolver(native.require('host') .. [=[
            local function count(directory)
                local entries = 0
                for _ in require('lfs').dir('/proc/self/' .. directory) do entries = entries + 1 end
                return entries
            end
            local descriptors, threads, state = count('fd'), count('task'), host.open()
            host.run(state, [[
                local fiber = require('fiber')
                local function in_daemon(...) fiber.new(...):set_daemon(true) end
                in_daemon(fiber.socket.getaddrinfo, 'gated.test')
                local cat = fiber.io.spawn({'cat'})
                in_daemon(cat.wait, cat)
                in_daemon(cat.stdout.read, cat.stdout, 1)
                local udp = fiber.socket.udp()
                udp:bind('127.0.0.1', 0)
                in_daemon(udp.recvfrom, udp)
                in_daemon(fiber.wait_fd, udp:fd(), 'r')
                fiber.yield()
            ]])
            host.close(state)
            open_gate()
            while count('task') > threads do fiber.sleep(0.001) end
            collectgarbage()
            print(count('fd') - descriptors)
        ]=]))
    end)
end)
