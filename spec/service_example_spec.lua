-- examples/service, as a process of its own on a real Redis.
local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local lfs = require('lfs')
local process = require('spec.support.process')
local servers = require('spec.support.servers')
local sockets = require('spec.support.sockets')
local support = require('spec.support.httpd')

local MAIN = lfs.currentdir() .. '/examples/service/main.lua'
local test, keep = sockets.test, sockets.keep

describe('the example service', function()
    local redis

    setup(function() redis = servers.redis() end)
    teardown(function() redis.stop() end)

    local function spawn(redis_port, timeout)
        return keep(fiber.io.spawn({
            'sh', '-c', 'exec ' .. process.interpreter .. ' "$@"', 'sh', MAIN,
            'redis://127.0.0.1:' .. redis_port, '0', timeout,
        }, {cwd = '/', stderr = 'pipe'}))
    end

    local function start(timeout)
        local service = spawn(redis.port, timeout)
        return service, service.stdout:read('\n'):match('^listening on port (%d+)')
            or error(service.stderr:read({}))
    end

    local function tell_redis(command)
        return support.send(redis.port, command .. '\r\n'):read('\n')
    end

    local function add(name, amount)
        return support.request('POST /counters/' .. name, nil, fiber.json.encode({add = amount}))
    end

    it('tells every reader of the feed of each change, and then that it stops', test(function()
        local service, port = start('60')
        local readers = {}
        for number = 1, 8 do
            readers[number] = keep(fiber.websocket.connect('ws://127.0.0.1:' .. port .. '/feed'))
        end
        assert.equal(400, support.read_response(support.send(port, add('a', 0.5))).status)
        for count = 2, 8, 2 do
            local expected = {name = 'é', count = count}
            assert.same(expected,
                fiber.json.decode(support.read_response(support.send(port, add('%C3%A9', 2))).body))
            for _, ws in ipairs(readers) do
                assert.same(expected, fiber.json.decode((ws:receive())))
            end
        end
        assert.equal(8, fiber.json.decode(support.ask(port, 'GET /counters/%C3%A9').body).count)
        service:kill('SIGINT')
        for _, ws in ipairs(readers) do
            assert.equal(1001, select(2, ws:receive()).code)
        end
        assert.same({'', 0}, {service.stderr:read({}), service:wait()})
    end))

    it('answers every request that it has acted on, though it is stopped under load',
        test(function()
        local service, port = start('60')
        local replies = 0

        -- Has a counter of its own, so a reply that is another's has the wrong count.
        local function run_client(name, connection)
            local expected = 0
            while connection:write(add(name, 1)) and (connection:read('{') or '') ~= '' do
                expected, replies = expected + 1, replies + 1
                assert.equal(expected, fiber.json.decode('{' .. connection:read('}')).count)
                if replies == 600 then
                    service:kill('SIGTERM')
                end
            end
            assert.equal(':' .. expected .. '\r\n', tell_redis('INCRBY counter:' .. name .. ' 0'))
        end

        fiber.scope(function(scope)
            for number = 1, 12 do
                scope:spawn(run_client, 'client' .. number, sockets.connect(port))
            end
        end)
        assert.is_true(replies >= 600)
        assert.same({'', 0}, {service.stderr:read({}), service:wait()})
    end))

    it('meets its deadline while Redis stalls, and then mixes no replies up', test(function()
        local _, port = start('0.05')
        tell_redis('SET counter:late 1000000')
        tell_redis('CLIENT PAUSE 60000 WRITE')
        local connection = support.send(port, add('late', 1))
        assert.equal(503, support.read_response(connection).status)
        tell_redis('CLIENT UNPAUSE')
        local response
        repeat
            connection:write(add('prompt', 1))
            response = support.read_response(connection)
        until response.status ~= 503
        assert.is_true(fiber.json.decode(response.body).count < 1000000)
    end))

    it('names what keeps it from starting', test(function()
        local service = spawn(servers.free_ports(1)[1], '1')
        helpers.assert_contains(service.stderr:read({}), 'could not connect')
        assert.equal(1, service:wait())
    end))
end)
