-- fiber.httpd and fiber.websocket with other people's clients and servers, plain and over TLS.
local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local make_certificates = require('spec.support.certificates')
local process = require('spec.support.process')
local sockets = require('spec.support.sockets')
local support = require('spec.support.httpd')

local test, keep = sockets.test, sockets.keep

local LARGE = ('\0\255\r\n0123456789'):rep(100000)
local NODE = 'NODE_PATH=$NODE_PATH:/usr/share/nodejs exec node spec/support/ws_peer.js "$@"'

local site = fiber.httpd.router({
    ['GET /port'] = function(request) return tostring(request.peer.port) end,
    ['POST /json'] = function(request) return {status = 201, json = request:decode()} end,
    ['PUT /stream'] = function(request)
        local body = request:body()
        return {body = function(write)
            write(body:sub(1, 1000))
            write(body:sub(1001))
        end}
    end,
    ['GET /echo'] = function(request)
        return request:websocket(support.echo, {protocols = {'echo'}})
    end,
})

local function output_of(argv, input)
    local result = assert(fiber.io.run(argv, {input = input}))
    assert.same({0, ''}, {result.code, result.stderr})
    return result.stdout
end

describe('with real peers', function()
    local files

    setup(function() files = make_certificates() end)
    teardown(function() files.remove() end)

    -- The plain URL and the encrypted one.
    local function start(scheme)
        return {
            scheme .. '://127.0.0.1:' .. support.serve(site),
            scheme .. 's://127.0.0.1:' .. support.serve(site, {tls = files.of('server')}),
        }
    end

    it('the server answers curl', test(function()
        local function curl(input, ...)
            return output_of({'curl', '-qsS', '--noproxy', '*', '--cacert', files.ca, ...}, input)
        end
        for _, url in ipairs(start('http')) do
            local first, second =
                curl(nil, '--http2', '-w', ' ', url .. '/port', url .. '/port'):match('(%d+) (%d+)')
            assert.equal(assert(first), second)
            -- It sends in chunks, and only once it is told to continue.
            assert.is_true(
                LARGE == curl(LARGE, '--expect100-timeout', '999', '-T-', url .. '/stream'))
            assert.equal('old', curl(nil, '--http1.0', '-XPUT', '-dold', url .. '/stream'))
            helpers.assert_contains(curl(nil, '-I', url .. '/json'), '405 Method Not Allowed\r\n')
        end
    end))

    it('the server answers fiber.http', test(function()
        local client = keep(fiber.http.new({ca_file = files.ca, proxy = ''}))
        for _, url in ipairs(start('http')) do
            assert.equal(client:get(url .. '/port').body, client:get(url .. '/port').body)
            local response = assert(client:post(url .. '/json', {name = 'é'}))
            assert.same({201, {name = 'é'}}, {response.status, response:decode()})
            assert.is_true(LARGE == client:put(url .. '/stream', LARGE).body)
            assert.equal(413, client:put(url .. '/stream', LARGE:rep(20)).status)
        end
    end))

    it("the server talks to npm's ws", test(function()
        local urls = start('ws')
        assert.equal('4321\n4321\n', output_of(
            {'sh', '-c', NODE, 'sh', 'client', files.ca, urls[1] .. '/echo', urls[2] .. '/echo'}))
    end))

    it("the client talks to npm's ws", test(function()
        local node = keep(fiber.io.spawn(
            {'sh', '-c', NODE, 'sh', 'server', files.path('server.pem'), files.path('server.key')}))
        local next_line = node.stdout:lines()
        local urls = {'WS://127.0.0.1:' .. next_line(), 'wss://localhost:' .. next_line()}
        for _, url in ipairs(urls) do
            local ws = keep(fiber.websocket.connect(url .. '?a=b',
                {tls = {ca_file = files.ca}, headers = {Token = 7}}))
            assert.equal('pong /?a=b 7', ws:receive())
            assert.same({true, 'é', 'text'}, {ws:send('é'), ws:receive()})
            assert.is_true(ws:send(LARGE, 'binary') and ws:receive() == LARGE)
            assert.same({true, '4000 bye'}, {ws:close(4000, 'bye'), next_line()})
        end
        sockets.assert_fails('TlsError', fiber.websocket.connect(urls[2]))
    end))

    it('the server outlasts a want of descriptors', test(function()
        local script = process.temporary_file([[
            local fiber = require('fiber')
            local _, address = fiber.httpd.serve('127.0.0.1', 0, function()
                return {json = fiber.gather({function() return 1 end})}
            end)
            fiber.io.stdout:write(address.port .. '\n')
        ]])
        local server = keep(fiber.io.spawn(
            {'sh', '-c', 'ulimit -n 24; exec ' .. process.interpreter .. ' ' .. script},
            {stderr = 'pipe'}))
        local port, clients = server.stdout:lines()(), {}
        os.remove(script)
        for number = 1, 40 do
            clients[number] = sockets.connect(port)
        end
        helpers.assert_contains(server.stderr:read('\n'), 'Too many open files')
        for _, client in ipairs(clients) do
            client:write(support.request('GET /', {'Connection: close'}))
            assert.equal('[1]', support.read_response(client).body)
        end
        server:kill()
        server:wait()
    end))
end)
