-- The library's own combinators and clients, cancelled at each of their waits.
local fiber = require('fiber')
local make_certificates = require('spec.support.certificates')
local peers = require('spec.support.peers')
local sockets = require('spec.support.sockets')
local test = require('fiber.test')

local HOST = sockets.HOST

local function cancel_each_wait(least_runs, fn, check)
    -- The usual order is always tried in full.
    assert(test.cancel_each_wait(fn, check, {seconds = 0}) >= least_runs, 'too few waits')
    test.cancel_each_wait(fn, check, {seconds = 0.05})
end

local function work()
    fiber.yield()
    fiber.sleep(1)
    return true
end

describe('cancelled at each wait,', function()
    it('nested scopes run all that was deferred, and give their permits back', function()
        local permits, open = fiber.semaphore(2), 0
        local function nest(depth)
            fiber.scope(function(scope)
                open = open + 1
                scope:defer(function()
                    work()
                    open = open - 1
                end)
                for _ = 1, depth > 0 and 2 or 0 do
                    scope:spawn(nest, depth - 1)
                end
                permits:with(work)
            end)
        end
        cancel_each_wait(30, function() nest(2) end, function()
            assert.same({0, true, true}, {open, permits:acquire(0), permits:acquire(0)})
            permits:release()
            permits:release()
        end)
    end)

    it('gather, race, retry and a limiter leave no task running', function()
        local running = 0
        local function task()
            running = running + 1
            local ok, err = pcall(work)
            running = running - 1
            return ok or error(err)
        end
        cancel_each_wait(20, function()
            local limiter = fiber.limiter(0.5)
            fiber.gather({task, task, function() limiter:acquire() limiter:acquire() end, task},
                {limit = 2, timeout = 2.5})
            fiber.race({task, function() task() task() end})
            fiber.retry(function(attempt) return task() and attempt == 3, 'not yet' end)
        end, function() assert.equal(0, running) end)
    end)

    it('a batch loses no message', function()
        local ch, sent, received
        cancel_each_wait(10, function()
            ch, sent, received = fiber.channel(1), 0, 0
            fiber.scope(function(scope)
                scope:spawn(function()
                    for _ = 1, 7 do
                        ch:put(work())
                        sent = sent + 1
                    end
                    ch:close()
                end)
                for batch in function() return ch:batch(3, 1.5) end do
                    received = received + batch.n
                end
            end)
        end, function() assert.equal(sent, received + ch:count()) end)
    end)

    for _, last_fails in ipairs({false, true}) do
        it('a saga does all or nothing' .. (last_fails and ', as it is undone' or ''), function()
            local effects
            local function step(name)
                local attempts = 0
                return {
                    name = name, retries = 1, timeout = 10,
                    action = function()
                        attempts = attempts + 1
                        fiber.yield()
                        if attempts == 1 or last_fails and name == 'd' then
                            return nil, 'refused'
                        end
                        effects[name] = true
                        return work()
                    end,
                    compensate = function()
                        work()
                        effects[name] = nil
                    end,
                }
            end
            local is_done
            cancel_each_wait(20, function()
                effects, is_done = {}, false
                -- A cancelled saga has no report, and gives its steps' errors to on_error.
                fiber.configure({on_error = function(err)
                    effects[err] = err ~= 'refused' or nil
                end})
                is_done = fiber.saga.run(
                    {step('a'), {parallel = {step('b'), step('c')}}, step('d')})
            end, function()
                assert.same(is_done and {a = true, b = true, c = true, d = true} or {}, effects)
            end)
        end)
    end

    it('fiber.pool keeps its places, and lends no resource that was left in use', function()
        local pool, open
        cancel_each_wait(15, function()
            open = 0
            pool = fiber.pool({
                size = 2,
                open = function()
                    work()
                    open = open + 1
                    return {}
                end,
                close = function()
                    work()
                    open = open - 1
                end,
            })
            local function use()
                pool:with(function(resource)
                    resource.is_busy = true
                    resource.is_busy = not work()
                end)
            end
            -- A cancelled gather gives its task's failure, which is a resource, to on_error.
            fiber.configure(
                {on_error = function(err) assert.is_table(err) assert.is_nil(err.type) end})
            fiber.gather({use, use, use, use, function() pool:with(error) end})
        end, function()
            local stats = pool:stats()
            assert.same({0, 0, open}, {stats.in_use, stats.waiting, stats.idle})
            local function is_clean()
                return pool:with(function(resource) return work() and not resource.is_busy end)
            end
            assert.same({true, true}, (fiber.gather({is_clean, is_clean}, {timeout = 2.5})))
            pool:close()
            assert.equal(0, open)
        end)
    end)

    for _, kind in ipairs({'fibers', 'threads'}) do
        it(('an executor of %s accounts for every task, and stays usable'):format(kind), function()
            local pool = fiber.executor[kind]({size = 2, queue = 1})
            finally(function() pool:close() end)
            cancel_each_wait(4, function()
                pool:map({0, 0, 0, 0}, 'fiber.sleep')
                fiber.scope(function(scope)
                    for _ = 1, 4 do
                        scope:submit(pool, 'fiber.yield')
                    end
                end)
                local left = 3
                for _, result in pool:imap(function()
                    left = left - 1
                    return left >= 0 and -1 or nil
                end, 'math.abs') do
                    assert.equal(1, result)
                end
            end, function()
                assert.same({true, 2}, {pool:submit('math.abs', -2):await()})
            end)
            pool:close()
            local stats = pool:stats()
            assert.same({0, 0, 0}, {stats.running, stats.queued, stats.failed})
        end)
    end

    -- Makes a server for each run, and fails if a descriptor is open once that has drained.
    local function with_server(least_runs, start, fn)
        local server, before
        local function run()
            collectgarbage('stop')
            before = peers.count_descriptors()
            server = assert(fiber.shield(start))
            fn(server:name().port)
        end
        local function stop()
            test.settle()
            assert(server:drain(60))
            test.settle()
        end
        finally(function() collectgarbage('restart') end)
        -- The first use opens descriptors that are kept.
        test.run(function() run() stop() end)
        cancel_each_wait(least_runs, run, function()
            stop()
            assert.equal(before, peers.count_descriptors())
        end)
    end

    it('an HTTP request leaves no connection open, and its client usable #curl', function()
        local function start()
            return fiber.socket.tcp_server(HOST, 0, function(connection)
                local request = connection:read('\r\n\r\n') or ''
                fiber.sleep(1)
                connection:write('HTTP/1.1 ' .. (request:find('GET /ok') and '200 OK'
                    or '302 Found\r\nLocation: /ok') .. '\r\nContent-Length: 2\r\n\r\no')
                fiber.sleep(1)
                connection:write('k')
            end)
        end
        with_server(3, start, function(port)
            fiber.scope(function(scope)
                local client = fiber.http.new({proxy = '', max_total_connections = 1, timeout = 50})
                local function get()
                    return assert(client:get(('http://%s:%d/'):format(HOST, port))).body
                end
                scope:defer(function() client:close() end)
                scope:defer(function() assert.equal('ok', get()) end)
                assert.same({'ok', 'ok'}, (fiber.gather({get, get})))
            end)
        end)
    end)

    it('a streamed HTTP exchange closes its connection #curl', function()
        local function start()
            return fiber.socket.tcp_server(HOST, 0, function(connection)
                fiber.sleep(1)
                connection:read('\r\n0\r\n\r\n')
                connection:write('HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n')
                for _ = 1, 3 do
                    fiber.sleep(1)
                    connection:write('piece\n')
                end
            end)
        end
        with_server(5, start, function(port)
            fiber.scope(function(scope)
                local client = fiber.http.new({proxy = ''})
                scope:defer(function() client:close() end)
                local exchange =
                    assert(client:put(('http://%s:%d/'):format(HOST, port), nil, {chunked = true}))
                assert(exchange:write('up'))
                assert(exchange:write('load'))
                assert(exchange:write(''))
                for _ = 1, 3 do
                    assert.equal('piece\n', exchange:read('\n'))
                end
            end)
        end)
    end)

    it('a TLS connection is closed on both sides #openssl', function()
        local files = make_certificates()
        local function start()
            local options = files.of('server')
            return fiber.tls.server(HOST, 0, function(connection)
                pcall(sockets.echo, connection)
            end, options)
        end
        local ok, err = pcall(with_server, 3, start, function(port)
            fiber.scope(function(scope)
                local stream = assert(fiber.tls.connect(HOST, port, {ca_file = files.ca}))
                scope:defer(function() stream:close() end)
                for _ = 1, 2 do
                    assert(stream:write('hello\n'))
                    assert.equal('hello\n', stream:read('\n'))
                end
            end)
        end)
        files.remove()
        assert(ok, err)
    end)
end)
