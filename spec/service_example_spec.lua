-- examples/service, as a process of its own on a real Redis.
local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local lfs = require('lfs')
local make_certificates = require('spec.support.certificates')
local process = require('spec.support.process')
local servers = require('spec.support.servers')
local sockets = require('spec.support.sockets')
local tls = require('fiber.tls')

local MAIN = lfs.currentdir() .. '/examples/service/main.lua'
local HOST, test, keep = sockets.HOST, sockets.test, sockets.keep

describe('the example service #openssl', function()
    local files, redis

    setup(function() files, redis = make_certificates(), servers.redis() end)
    teardown(function()
        files.remove()
        redis.stop()
    end)

    local function spawn(key, deadline)
        return keep(fiber.io.spawn({
            'sh', '-c', 'exec ' .. process.interpreter .. ' "$@"', 'sh', MAIN,
            files.path('server.pem'), files.path(key), 'redis://127.0.0.1:' .. redis.port, '0',
            deadline,
        }, {cwd = '/', stderr = 'pipe'}))
    end

    -- Returns the process, and a function that connects to it.
    local function start(deadline)
        local service = spawn('server.key', deadline)
        local port = service.stdout:read('\n'):match('^listening on port (%d+)')
            or error(service.stderr:read({}))
        return service, function() return tls.connect(HOST, port, {ca_file = files.ca}) end
    end

    local function ask(connection, line)
        assert(connection:write(line))
        return assert(connection:read('\n'))
    end

    local function tell_redis(command)
        return ask(sockets.connect(redis.port), command .. '\r\n')
    end

    it('answers every request, though it is stopped under load', test(function()
        local service, connect = start('60')
        local replies, ids, last_count = 0, {}, 0
        local steady = {}
        for number = 1, 12 do
            steady[number] = keep(connect())
        end

        -- Has a counter of its own, so a reply that is another's has the wrong count.
        local function run_client(name, requests_per_connection, connection)
            local expected = 0
            while connection do
                keep(connection)
                for _ = 1, requests_per_connection do
                    local reply = ask(connection, name .. '\n')
                    local id, count, last = reply:match('^(%S+) ok (%d+)(.*)\n')
                    expected, replies = expected + 1, replies + 1
                    assert.same({expected}, {tonumber(count), ids[id]})
                    ids[id] = true
                    if replies == 600 then
                        service:kill('SIGTERM')
                    end
                    if last == ' last' then
                        last_count = last_count + 1
                        assert.equal('', connection:read(1))
                        break
                    end
                end
                connection:close()
                connection = connect()
            end
            assert.equal(':' .. expected .. '\r\n', tell_redis('INCRBY counter:' .. name .. ' 0'))
        end

        fiber.scope(function(scope)
            scope:spawn(run_client, 'restless', 2, connect())
            for number, connection in ipairs(steady) do
                scope:spawn(run_client, 'steady' .. number, math.huge, connection)
            end
        end)
        assert.is_true(replies > 600 and last_count >= #steady)
        assert.same({'', 0}, {service.stderr:read({}), service:wait()})
    end))

    it('meets its deadline while Redis stalls, and then mixes no replies up', test(function()
        local service, connect = start('0.05')
        local connection = keep(connect())
        tell_redis('SET counter:late 1000000')
        tell_redis('CLIENT PAUSE 60000 WRITE')
        local id = assert(ask(connection, 'late\n'):match('^(%S+) error timeout\n'))
        assert.equal('request ' .. id .. ': timed out\n', service.stderr:read('\n'))
        tell_redis('CLIENT UNPAUSE')
        local count
        repeat
            count = ask(connection, 'prompt\r\n'):match(' ok (%d+)')
        until count
        assert.is_true(tonumber(count) < 1000000)
        -- A client that stays silent does not hold the service up.
        service:kill('SIGINT')
        assert.same({'', 0}, {connection:read(1), (service:wait())})
    end))

    it('names what keeps it from starting', test(function()
        local service = spawn('ca.key', '1')
        helpers.assert_contains(service.stderr:read({}), 'does not match the certificate')
        assert.equal(1, service:wait())
    end))
end)
