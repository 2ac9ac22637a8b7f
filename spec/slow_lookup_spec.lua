-- fiber.http and fiber.luasocket while the system's resolver hangs.
local native = require('spec.support.native')
local process = require('spec.support.process')

-- A lookup that blocked the thread would hang these scripts, since they open the gate themselves.
-- A call with a timeout may end before its lookup begins, so it is not for at_gate, and comes last.
local PRELUDE = [[
    local peers, socket = require('spec.support.peers'), require('socket')
    local gate = os.getenv('GATE')
    local port = peers.answering(peers.response('200 OK', '', 'ok')).port
    -- The loop's own descriptors stay open, so they are there before any count.
    fiber.pollfd()
    local function at_gate(fn, ...)
        local call = fiber.async(fn, ...)
        while not os.remove(gate .. '.reached') do fiber.sleep(0.001) end
        return call
    end
    local function settle_at(count)
        while peers.count_descriptors() > count do fiber.sleep(0.001) end
    end
]]

local function output(source)
    local gate = process.temporary_file('')
    finally(function()
        os.remove(gate)
        os.remove(gate .. '.reached')
    end)
    return process.output(PRELUDE .. source .. ' peers.stop_all()',
        {prefix = ('GATE=%s %s'):format(process.quote(gate), native.preload('gated_resolver'))})
end

describe('while a lookup hangs #native', function()
    it('fiber.http is cancelled, times out, closes, and frees what it held #curl', function()
        assert.equal('FiberIsCancelled\nok\nthe HTTP client is closed\nTimedOut\nok\n6\n', output([[
            local url, before = 'http://gated.test:' .. port, peers.count_descriptors()
            local client = fiber.http.new({proxy = ''})
            local call = at_gate(client.get, client, url)
            call:cancel()
            print(select(2, call:await()).type)
            print(client:get('http://127.0.0.1:' .. port).body)
            call = at_gate(client.get, client, url)
            client:close()
            print((select(3, call:await())))

            client = fiber.http.new({proxy = ''})
            call = at_gate(client.get, client, url)
            print(select(2, client:get(url, {timeout = 0.05})).type)
            os.remove(gate)
            print(select(2, call:await()).body)
            print(select(2, client:get('http://absent.test')).code)
            client:close()
            settle_at(before)
        ]]))
    end)

    it('fiber.http still finds other names after giving up on many #curl', function()
        assert.equal('ok\n', output([[
            local client = fiber.http.new({proxy = ''})
            for number = 1, 25 do
                at_gate(client.get, client, 'http://gated.test:' .. number):cancel()
            end
            print(client:get('http://both.test:' .. port, {timeout = 30}).body)
        ]]))
    end)

    it('the state closes #curl', function()
        assert.equal('', output([[
            at_gate(fiber.http.get, 'http://gated.test:' .. port, {proxy = ''})
            os.exit(0, true)
        ]]))
    end)

    it("fiber.http does not look up an interface's name #curl", function()
        assert.equal('45\n', output([[
            local options = {proxy = '', interface = 'gated.test'}
            print(select(2, fiber.http.get('http://127.0.0.1:' .. port, options)).code)
        ]]))
    end)

    it('each call of LuaSocket that takes a name lets the others run', function()
        assert.equal('closed\ntimeout\nok\n127.0.0.1\n127.0.0.1\ntrue\n1.0\n1.0\n', output([[
            local sock = socket.tcp()
            local call = at_gate(sock.connect, sock, 'gated.test', port)
            sock:close()
            print((select(3, call:await())))

            local udp = socket.udp()
            local calls = {
                at_gate(require('socket.http').request, 'http://gated.test:' .. port),
                at_gate(socket.dns.toip, 'gated.test'),
                at_gate(function() return socket.dns.getaddrinfo('gated.test')[1].addr end),
                at_gate(function() return socket.bind('gated.test', 0) ~= nil end),
                at_gate(udp.setpeername, udp, 'gated.test', port),
                at_gate(sock.bind, socket.tcp(), 'gated.test', 0),
            }
            sock = socket.tcp()
            sock:settimeout(0.01)
            print((select(2, sock:connect('gated.test', port))))
            os.remove(gate)
            for _, each in ipairs(calls) do
                local _, result = each:await()
                print(result == 1 and '1.0' or result)
            end
        ]]))
    end)
end)

describe('a name under fiber.luasocket #native', function()
    it('connects to whichever of its addresses listens, as without it', function()
        local source = [[
            local socket = require('socket')
            -- The same port at the other address must be nobody else's.
            local function listen(host)
                local listener, other = socket.bind(host, 0), socket.tcp()
                local _, err = other:bind(host == '::1' and '127.0.0.1' or '::1',
                    listener and select(2, listener:getsockname()) or 0)
                if err == 'address already in use' then
                    return listen(host)
                end
                return listener, other
            end
            for _, host in ipairs({'127.0.0.1', '::1'}) do
                local listener, other = listen(host)
                if listener then
                    local _, port = listener:getsockname()
                    local sock = socket.tcp()
                    print(sock:connect('both.test', port), sock:send('line\n'), sock:getfamily())
                    print((sock:getpeername()), select(3, sock:getpeername()))
                    print(listener:accept():receive())
                    listener:close()
                    print(socket.connect('both.test', port))
                end
                other:close()
            end
            print(socket.connect('absent.test', 0))
            print(socket.dns.getaddrinfo('absent.test'))
        ]]
        local options = {prefix = native.preload('gated_resolver')}
        local plain = process.output(source, options)
        assert.truthy(plain:find('line'))
        assert.equal(plain, process.output('fiber.luasocket.install() ' .. source, options))
    end)
end)
