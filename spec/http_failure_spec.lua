-- fiber.http with peers that misbehave, and every way out of a request.
local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local http = require('fiber.http')
local native = require('spec.support.native')
local peers = require('spec.support.peers')
local process = require('spec.support.process')
local servers = require('spec.support.servers')

local OK = peers.response('200 OK', '', 'ok')
local ENDLESS = 'HTTP/1.1 200 OK\r\n\r\n'
local STALLS = {
    ['never answers'] = '',
    ['stalls in a header'] = 'HTTP/1.1 200 OK\r\nContent-Le',
    ['stalls in the body'] = OK:sub(1, -2),
}

local function failure_of(response, err)
    assert.is_nil(response)
    return err
end

describe('fiber.http', function()
    local client

    before_each(function() client = http.new({proxy = ''}) end)
    after_each(function()
        client:close()
        peers.stop_all()
    end)

    -- A future of a request that has reached a stalling peer.
    local function stalled_on(peer)
        local request = fiber.async(client.get, client, peer.url)
        assert.equal('stalled', peer.events:get())
        return request
    end

    for name, text in pairs(STALLS) do
        it('leaves a peer that ' .. name .. ', on every way out', function()
            peers.assert_no_leak(function()
                local peer = peers.stalling(text)
                local request = stalled_on(peer)
                request:cancel()
                assert.equal('FiberIsCancelled', select(2, request:await()).type)
                assert.equal('hung up', peer.events:get())

                assert.equal('TimedOut', failure_of(client:get(peer.url, {timeout = 0.02})).type)
                local ok, err =
                    fiber.with_timeout(0.02, client.get, client, peer.url, {timeout = 60})
                assert.same({false, 'TimedOut'}, {ok, err.type})
                client:close()
            end)
        end)
    end

    it('assembles a response that drips', function()
        local peer = peers.dripping('HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n'
            .. '2\r\nab\r\n1\r\nc\r\n0\r\n\r\n')
        assert.equal('abc', client:get(peer.url).body)
    end)

    it('keeps one deadline over an endless drip, and over redirects', function()
        assert.equal('TimedOut',
            failure_of(client:get(peers.dripping(ENDLESS, 'x').url, {timeout = 0.1})).type)
        local loop = peers.answering(function()
            fiber.sleep(0.005)
            return peers.response('302 Found', 'Location: /\r\n', '')
        end)
        assert.equal('TimedOut',
            failure_of(client:get(loop.url, {timeout = 0.05, max_redirects = 500})).type)
    end)

    it('gives up on a transfer below low_speed_limit', function()
        local err = failure_of(client:get(peers.stalling(ENDLESS).url,
            {low_speed_limit = 1000, low_speed_time = 1}))
        assert.equal('TimedOut', err.type)
    end)

    it('limits a body of unknown length, an announced one, and the headers', function()
        local block = ('x'):rep(60000)
        for part, peer in pairs({
            ['max_body_size'] = peers.dripping(ENDLESS, block),
            ['100000 bytes'] = peers.stalling('HTTP/1.1 200 OK\r\nContent-Length: 100001\r\n\r\n'),
            ['100 KB'] = peers.stalling('HTTP/1.1 200 OK\r\nA: ' .. block:rep(2) .. '\r\n\r\n'),
            ['headers are'] = peers.dripping('HTTP/1.1 200 OK\r\n', 'A: ' .. block .. '\r\n'),
        }) do
            local err = failure_of(client:get(peer.url, {max_body_size = 100000}))
            helpers.assert_contains(err, part)
            assert.equal(63, err.code)
        end
    end)

    it('reports a reset, a cut body, nonsense and a refusal', function()
        for _, text in pairs(STALLS) do
            helpers.assert_contains(failure_of(client:get(peers.resetting(text).url)), 'reset')
        end
        assert.equal(18, failure_of(client:get(peers.dripping(OK:sub(1, -2)).url)).code)
        assert.equal('HttpError', failure_of(client:get(peers.dripping('-ERR what\r\n').url)).type)
        local gone = peers.stalling('')
        peers.stop_all()
        local err = failure_of(client:get(gone.url))
        assert.same({'HttpError', 7, 111}, {err.type, err.code, err.errno})
    end)

    it('lets other fibers run between requests that fail at once', function()
        local other = fiber.async(function() end)
        assert.equal(3, failure_of(client:get('')).code)
        assert.is_true(other:is_done())
    end)

    it('does not take half of the headers for a response', function()
        for _, text in ipairs({
            'HTTP/1.1 200 OK\r\nContent-Le', 'HTTP/1.1 200 OK\r\nA: b\r\n', 'HTTP/1.1 20',
            'HTTP/1.1 100 Continue\r\n\r\n',
        }) do
            assert.equal('HttpError', failure_of(client:get(peers.dripping(text).url)).type)
        end
    end)

    it('reconnects when the peer has closed an idle connection', function()
        local peer = peers.dripping(OK)
        for _ = 1, 3 do
            assert.equal('ok', client:get(peer.url).body)
        end
    end)

    it('sends nothing for a cancelled fiber or a timeout of 0', function()
        local peer = peers.answering(OK)
        assert.equal('TimedOut', failure_of(client:get(peer.url .. '/a', {timeout = 0})).type)
        assert.is_false((fiber.with_timeout(0, client.get, client, peer.url .. '/b')))
        assert(fiber.with_timeout(0, fiber.shield, client.get, client, peer.url .. '/shielded'))
        assert.equal('GET /shielded HTTP/1.1', peer.events:get().line)
    end)

    it('goes on with the other requests, whichever are cancelled', function()
        local peer = peers.serve(function(connection, self)
            peers.read_request(connection)
            local go = fiber.channel(1)
            self.events:put(go)
            connection:send(go:get())
        end)
        for cancelled = 0, 15 do
            local requests, gates = {}, {}
            for index = 1, 4 do
                requests[index] = fiber.async(client.get, client, peer.url)
                gates[index] = peer.events:get()
            end
            local function is_cancelled(index)
                return math.floor(cancelled / 2 ^ (index - 1)) % 2 == 1
            end
            for index = 1, 4 do
                if is_cancelled(index) then
                    requests[index]:cancel()
                end
            end
            for index = 4, 1, -1 do
                gates[index]:put(peers.response('200 OK', 'Connection: close\r\n', 'n' .. index))
                local ok, response = requests[index]:await()
                assert.equal(not is_cancelled(index) and 'n' .. index, ok and response.body)
            end
        end
    end)

    it('starts a queued request when the one before it is cancelled', function()
        client = http.new({proxy = '', max_total_connections = 1})
        local first = stalled_on(peers.stalling(''))
        local url = peers.answering(OK).url
        assert.equal('TimedOut', failure_of(client:get(url, {timeout = 0.02})).type)
        local queued = helpers.waiting(client.get, client, url)
        first:cancel()
        assert.equal('ok', select(2, queued:await()).body)
    end)

    it('ends the requests of a client that is closed', function()
        peers.assert_no_leak(function()
            local peer = peers.stalling('')
            local requests = {stalled_on(peer), stalled_on(peer), stalled_on(peer)}
            client:close()
            client:close()
            for _, request in ipairs(requests) do
                helpers.assert_contains(failure_of(select(2, request:await())), 'client is closed')
            end
            helpers.assert_contains(failure_of(client:get(peer.url)), 'client is closed')
        end)
    end)

    it('closes the connections of a client that is collected', function()
        local peer = peers.stalling(OK)
        assert(fiber.async(function() http.new({proxy = ''}):get(peer.url) end):await())
        collectgarbage()
        collectgarbage()
        assert.same({'stalled', 'hung up'}, {peer.events:get(), peer.events:get(30)})
    end)

    it('holds no C stack while it waits for a response #linux #on_demand', function()
        assert.equal('true\n', process.output([[
            local function virtual_kib()
                return tonumber(io.open('/proc/self/status'):read('*a'):match('VmSize:%s*(%d+)'))
            end
            local server = fiber.socket.tcp_server('127.0.0.1', 0, function(c) c:read(1e6) end)
            local client = fiber.http.new({proxy = '', max_total_connections = 1})
            local before = virtual_kib()
            for _ = 1, 1000 do
                fiber.create(client.get, client, '127.0.0.1:' .. server:name().port)
            end
            print((virtual_kib() - before) * 1024 < 500 * fiber.configure().stack_size)
            client:close()
            server:close()
        ]]))
    end)

    it('waits inside gsub and a coroutine', function()
        local url = peers.answering(OK).url
        assert.equal('ok ok', coroutine.wrap(function()
            return (('a b'):gsub('%a', function() return client:get(url).body end))
        end)())
    end)
end)

describe('a process that uses fiber.http', function()
    local nginx

    setup(function() nginx = servers.nginx() end)
    teardown(function() nginx.stop() end)

    local function output(source, prefix)
        return process.output(([[
            local url, client = %q, fiber.http.new({proxy = ''})
        ]]):format(nginx.http .. '/hello') .. source, {prefix = prefix})
    end

    it('ends with a connection idle, after the requests of its fibers', function()
        assert.equal('hello\n', output('fiber.new(function() print(client:get(url).body) end)'))
    end)

    it('still finds a deadlock', function()
        assert.equal('Deadlock\n', output([[
            client:get(url)
            print(select(2, pcall(function() fiber.channel():get() end)).type)
        ]]))
    end)

    it('lets a daemon make a request in its clean-up, and drops one that will not stop', function()
        assert.equal('hello\n', output([[
            require('fiber.core').report_loss = function() end -- It would be named.
            fiber.create(function() while true do pcall(client.get, client, url) end end)
                :set_daemon(true)
            fiber.create(function()
                pcall(fiber.sleep, 100)
                print(fiber.shield(client.get, client, url).body)
            end):set_daemon(true)
        ]]))
    end)

    it('closes its state with requests in progress', function()
        assert.equal('', output([[
            for _ = 1, 5 do fiber.create(client.get, client, url) end
            os.exit(0, true)
        ]]))
    end)

    it('frees every descriptor in lua_close #native', function()
        assert.equal('0\n', output(native.require('host') .. [=[
            local count = require('spec.support.peers').count_descriptors
            local before, state = count(), host.open()
            host.run(state, ([[
                local fiber, url, options = require('fiber'), %q, {proxy = ''}
                assert(fiber.http.get(url, options))
                for _ = 1, 5 do fiber.create(fiber.http.get, url, options):set_daemon(true) end
                fiber.step()
                return 1
            ]]):format(url))
            assert(count() > before)
            host.close(state)
            print(count() - before)
        ]=]))
    end)

    it('gets an error and recovers when it runs out of descriptors', function()
        assert.equal('true\thello\n', output([[
            fiber.sleep(0.001)
            local files, failures, response = {}, 0, nil
            for file in function() return (io.open('/dev/null')) end do
                files[#files + 1] = file
            end
            repeat
                local err
                response, err = client:get(url)
                assert(response or err.errno == 24 and tostring(err):find('Too many open files'))
                failures = failures + (response and 0 or 1)
                table.remove(files):close()
            until response
            print(failures > 2, response.body)
        ]], 'ulimit -n 64;'))
    end)

    it('does not run out of descriptors through dropped clients', function()
        assert.equal('', output([[
            collectgarbage('stop')
            for _ = 1, 40 do assert(require('fiber.http').new({proxy = ''}):get(url)) end
        ]], 'ulimit -n 64;'))
    end)

    it('gets an error, not SIGPIPE, when the peer hangs up on an upload', function()
        assert.equal('HttpError\nHttpError\n', output(([[
            local options = {verify_peer = false, http_version = '1.1'}
            for _, base in ipairs({%q, %q}) do
                print(select(2, client:post(base .. '/hang-up', ('x'):rep(2e7), options)).type)
            end
        ]]):format(nginx.http, nginx.https), 'env --default-signal=PIPE'))
    end)

    it('takes its proxy from the environment', function()
        assert.equal('hello\n', output([[
            print(fiber.http.get('http://127.0.0.1:0/hello', {no_proxy = ''}).body)
        ]], 'http_proxy=' .. nginx.http))
    end)

    it('gives no connection to a child', function()
        assert.equal('0\n', output([[
            local function count_sockets()
                local pipe = io.popen('ls -l /proc/self/fd/ | grep -c socket')
                return pipe:read('*n'), pipe:close()
            end
            client:get('')
            local before = count_sockets()
            assert(client:get(url))
            print(count_sockets() - before)
        ]]))
    end)

    it('is told which rock is missing', function()
        local result = process.run("package.cpath = '' require('fiber.http')")
        assert.equal(1, result.status)
        helpers.assert_contains(result.stderr, 'fiber-ev-http')
    end)
end)
