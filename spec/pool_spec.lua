local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local process = require('spec.support.process')
local servers = require('spec.support.servers')
local sockets = require('spec.support.sockets')
local tidy = require('spec.support.tidy')
local virtual = require('spec.support.virtual')

local begin, results_of = sockets.begin, sockets.results_of

-- Its resources are 1, 2, 3 and so on. Also returns the list of those that were closed.
local function new_pool(size)
    local opened, closed = 0, {}
    return fiber.pool({
        size = size,
        open = function()
            opened = opened + 1
            return opened
        end,
        close = function(resource) closed[#closed + 1] = resource end,
    }), closed
end

local function identity(...)
    return ...
end

describe('fiber.pool', function()
    it('opens on demand, passes values both ways, and uses a resource again', tidy(function()
        local pool, closed = new_pool(2)
        assert.same({size = 2, open = 0, idle = 0, in_use = 0, waiting = 0}, pool:stats())
        assert.same({n = 4, 1, nil, 'b'}, helpers.pack(pool:with(identity, nil, 'b', nil)))
        assert.is_false(pool:with(function() return false end))
        assert.same({1, 2}, {pool:with(function(first) return first, pool:with(identity) end)})
        assert.same({{}, 2}, {closed, pool:stats().idle})
    end))

    it('serves waiters in order, passing over those that have left', tidy(function()
        local pool, gate, order, callers = new_pool(1), fiber.channel(), {}, {}
        local holder = begin(pool.with, pool, function() gate:get() end)
        for number = 1, 4 do
            callers[number] = begin(pool.with, pool, function() order[#order + 1] = number end)
        end
        assert.same({size = 1, open = 1, idle = 0, in_use = 1, waiting = 4}, pool:stats())
        callers[2]:cancel()
        gate:put(true)
        holder:await()
        pool:with(function() order[#order + 1] = 'latecomer' end)
        assert.same({1, 3, 4, 'latecomer'}, order)
        assert.same({size = 1, open = 1, idle = 1, in_use = 0, waiting = 0}, pool:stats())
    end))

    for name, use in pairs({
        ['raises'] = function(pool) pcall(pool.with, pool, error) end,
        ['is cancelled'] = function(pool) begin(pool.with, pool, helpers.block):cancel() end,
        ['is in a scope that is cancelled'] = function(pool)
            local region = fiber.lowlevel.cancel_scope()
            region:run(pool.with, pool, function() region:cancel() end)
        end,
        ['catches its cancellation'] = function(pool)
            begin(pool.with, pool, function() pcall(helpers.block) end):cancel()
        end,
        ['meets a deadline of its own'] = function(pool)
            pool:with(function() fiber.with_timeout(0, helpers.block) end)
        end,
        ['has a child that meets a deadline'] = function(pool)
            pool:with(function()
                fiber.gather({function() fiber.with_timeout(0, helpers.block) end})
            end)
        end,
        ['loses a race'] = function(pool)
            pool:with(function() fiber.race({helpers.block, fiber.yield}) end)
        end,
        ['returns a failure'] = function(pool) pool:with(function() return nil, 'no' end) end,
        ['returns a timeout'] = function(pool)
            pool:with(function() return nil, fiber.lowlevel.new_error('TimedOut', 'timed out') end)
        end,
    }) do
        it('closes the resource of a user that ' .. name, tidy(function()
            local pool, closed = new_pool(1)
            use(pool)
            assert.same({2, {1}}, {pool:with(identity), closed})
        end))
    end

    it('keeps the resource after deadlines and scopes that ended well', tidy(function()
        local pool, closed = new_pool(1)
        pool:with(function()
            fiber.with_timeout(60, fiber.yield)
            fiber.gather({fiber.yield, fiber.yield})
            fiber.scope(function(scope) scope:spawn(fiber.yield) end)
        end)
        assert.is_false(fiber.with_timeout(0, pool.with, pool, error))
        assert.same({1, {}}, {pool:with(identity), closed})
    end))

    it('raises the very error of its user', tidy(function()
        local pool, err = new_pool(1), {}
        assert.equal(err, helpers.error_of(pool.with, pool, function() error(err) end))
    end))

    it('frees the place of an open that fails in any way', tidy(function()
        local ways = {
            function() error('down', 0) end, function() return nil, 'refused' end, identity,
            function() fiber.self():cancel() end, function() return 'up' end,
        }
        local pool = fiber.pool({size = 1, open = function()
            fiber.yield()
            return table.remove(ways, 1)()
        end})
        local callers = {}
        for number = 1, 5 do
            callers[number] = fiber.async(pool.with, pool, identity)
        end
        assert.same({false, 'down'}, {callers[1]:await()})
        assert.same({nil, 'refused'}, {results_of(callers[2])})
        helpers.assert_contains(select(2, results_of(callers[3])), 'open returned no resource')
        assert.equal('FiberIsCancelled', select(2, callers[4]:await()).type)
        assert.equal('up', results_of(callers[5]))
    end))

    it('lets close wait, holds the place meanwhile, and reports its error', function()
        local log = {}
        local reports = helpers.reported_by(function()
            local pool = fiber.pool({
                size = 1,
                open = function() return table.insert(log, 'open') or true end,
                close = function()
                    fiber.yield()
                    fiber.yield()
                    table.insert(log, 'closed')
                    error('cannot close', 0)
                end,
            })
            local user = begin(pool.with, pool, helpers.block)
            user:cancel()
            pool:with(identity)
            assert.equal('FiberIsCancelled', select(2, user:await()).type)
        end)
        assert.same({{'open', 'closed', 'open'}, 'cannot close'}, {log, reports[1].error})
    end)

    it("uses a resource's own close by default", tidy(function()
        local ch = fiber.channel()
        local pool = fiber.pool({size = 1, open = function() return ch end})
        pool:with(identity)
        assert.same({true, true}, {pool:close(), ch:is_closed()})
    end))

    it('closes the idle at once, the busy later, and turns callers away', tidy(function()
        local pool, closed = new_pool(2)
        local gate = fiber.channel()
        local user = begin(pool.with, pool, function() return gate:get() end)
        pool:with(identity)
        pool:close()
        assert.same({2}, closed)
        assert.equal('Closed', helpers.error_of(pool.with, pool, identity).type)
        gate:put('done')
        assert.same({'done', {2, 1}, true}, {results_of(user), closed, pool:close()})

        pool = new_pool(1)
        local waiter = pool:with(function()
            return begin(pool.with, pool, identity), pool:close()
        end)
        assert.equal('Closed', select(2, waiter:await()).type)
    end))

    it('raises for a call that only its own caller could serve', virtual(function()
        local pool = new_pool(2)
        local _, errors = fiber.gather({
            function() pool:with(function() fiber.yield() return pool:with(identity) end) end,
            function() pool:with(function() fiber.yield() return pool:with(identity) end) end,
        })
        assert.same({nil, 'Deadlock'}, {errors[1], errors[2].type})
    end))

    it('asks `check`, and closes what has been idle or open for too long', virtual(function()
        local opened, closed = 0, {}
        local pool = fiber.pool({
            size = 1, max_idle = 10, max_age = 25,
            open = function() opened = opened + 1 return opened end,
            close = function(resource) closed[#closed + 1] = resource end,
            check = function(resource) return resource > 1 end,
        })
        local lent = {}
        for position, pause in ipairs({0, 0, 9, 9, 9, 11}) do
            fiber.sleep(pause)
            lent[position] = pool:with(identity)
        end
        fiber.sleep(11)
        assert.same({{1, 2, 2, 2, 3, 4}, {1, 2, 3, 4}}, {lent, closed})
    end))

    it("finishes an open that has outlasted its caller's deadline", virtual(function()
        local opened = 0
        local pool = fiber.pool({size = 1, open = function()
            opened = opened + 1
            fiber.sleep(2)
            return opened
        end})
        assert.is_false((fiber.with_timeout(1.5, pool.with, pool, identity)))
        assert.same({true, 1}, {fiber.with_timeout(1.5, pool.with, pool, identity)})
    end))

    it('is back at its rate within a second of a stall', virtual(function()
        local start, served = fiber.now(), 0
        local function elapsed() return fiber.now() - start end
        local pool = fiber.pool({size = 4, open = function() fiber.sleep(0.03) return {} end})
        local function query()
            fiber.sleep((elapsed() > 1 and math.max(1.4 - elapsed(), 0) or 0) + 0.01)
        end
        fiber.scope(function(scope)
            -- 85% of what it can do.
            for number = 1, 3.4 * 340 do
                fiber.sleep(number / 340 - elapsed())
                scope:spawn(function()
                    if fiber.with_timeout(0.2, pool.with, pool, query) and number > 2.4 * 340 then
                        served = served + 1
                    end
                end)
            end
        end)
        assert.is_true(served >= 0.9 * 340, served)
    end))

    it('raises for bad options', function()
        helpers.assert_raises('options must be a table', fiber.pool, 4)
        helpers.assert_raises('size must be a whole number', fiber.pool, {size = 0, open = print})
        helpers.assert_raises('open must be a function', fiber.pool, {size = 1})
        helpers.assert_raises('close must be', fiber.pool, {size = 1, open = print, close = false})
        helpers.assert_raises('unknown option', fiber.pool, {size = 1, open = print, max = 1})
    end)

    it('stays whole while finalizers use it', function()
        assert.equal('true\n', process.output([[
            local on_collect = require('fiber.base.vm').on_collect
            local live, uses = {}, 0
            local pool = fiber.pool({
                size = 3,
                open = function() local resource = {} live[resource] = true return resource end,
                close = function(resource) assert(live[resource]) live[resource] = nil end,
            })
            local function use(resource, fails)
                assert(live[resource] and not resource.is_lent)
                resource.is_lent = {}
                resource.is_lent = nil
                if fails then error({is_thrown = true}) end
            end
            -- LuaJIT replaces the error of a finalizer that has interrupted a message handler.
            local function check(ok, err)
                local is_expected = ok or err == 'error in error handling' or err.is_thrown
                if not is_expected then io.stderr:write(tostring(err)) end
            end
            local function in_finalizer()
                uses = uses + 1
                check(pcall(pool.with, pool, use, uses % 3 == 0))
            end
            require('spec.support.helpers').set_collector_pause(100)
            for round = 1, 2000 do
                on_collect(in_finalizer)
                check(pcall(pool.with, pool, use, round % 5 == 0))
            end
            local has_met_finalizers = uses > 500
            collectgarbage()
            collectgarbage()
            assert(pool:stats().in_use == 0 and pool:stats().waiting == 0 and pool:close())
            print(has_met_finalizers and next(live) == nil)
        ]]))
    end)
end)

describe('a pool of streams', function()
    local function echo_pool()
        local port = sockets.serve(function(connection)
            for line in connection:lines() do
                connection:write(line .. '\n')
                if line == 'bye' then return end
            end
        end)
        return fiber.pool({size = 1, open = function() return sockets.connect(port) end})
    end

    local function ask(connection, text, timeout)
        connection:write(text .. '\n')
        return connection:read('\n', timeout) or 'a default'
    end

    it('lends none again on which a read has timed out', sockets.test(function()
        local pool = echo_pool()
        assert.same({'a default', 'bob\n'}, {pool:with(ask, 'alice', 0), pool:with(ask, 'bob')})
    end))

    for name, give_up in pairs({
        ['a select'] = function(connection) fiber.select({{wait = connection}}, 1) end,
        ['another fiber'] = function(connection)
            fiber.async(connection.read, connection, '\n', 1):await()
        end,
        ['a cancelled future'] = function(connection)
            local reading = fiber.async(connection.read, connection, '\n')
            fiber.yield()
            reading:cancel()
        end,
    }) do
        it('keeps none whose reply is given up by ' .. name, sockets.virtual(function()
            local pool = echo_pool()
            pool:with(function(connection)
                connection:write('no whole line')
                give_up(connection)
            end)
            assert.equal(0, pool:stats().open)
        end))
    end

    it('lends none that its peer has closed', sockets.test(function()
        local pool = echo_pool()
        pool:with(function(connection) return ask(connection, 'bye'), connection:readable() end)
        assert.equal('bob\n', pool:with(ask, 'bob'))
    end))
end)

describe('lua-redis under random cancellation', function()
    -- Debian has no lua-redis for 5.4, where the same file works.
    local redis = dofile('/usr/share/lua/5.1/redis.lua')
    local server

    setup(function() server = servers.redis() end)
    teardown(function() server.stop() end)

    local function connect()
        return redis.connect(sockets.HOST, server.port)
    end

    local function disconnect(client)
        client.network.socket:close()
    end

    -- Each caller has Redis echo a text of its own. That goes on until 500 have got theirs and 50
    -- were cut short between request and reply, or until one has got another's, which is returned.
    local function find_wrong_reply(with)
        local right, cut_short, state, wrong = 0, 0, 1, nil
        local function random(count)
            state = state * 16807 % 2147483647
            return state % count + 1
        end
        local function exchange(client, text)
            cut_short = cut_short + 1
            local reply = client:echo(text)
            cut_short = cut_short - 1
            right, wrong = right + 1, wrong or reply ~= text and reply or nil
        end
        local function stall()
            for _ = 1, random(12) do
                fiber.yield()
            end
        end
        local ways = {
            function(text) with(exchange, text) end,
            function(text) fiber.with_timeout(random(300) / 1e6, with, exchange, text) end,
            function(text) fiber.race({stall, function() with(exchange, text) end}) end,
            function(text)
                with(function(client)
                    fiber.race({stall, function() pcall(exchange, client, text) end})
                end)
            end,
        }
        fiber.scope(function(scope)
            for caller = 1, 6 do
                scope:spawn(function()
                    local round = 0
                    while not wrong and (right < 500 or cut_short < 50) do
                        round = round + 1
                        ways[random(#ways)](caller .. ':' .. round)
                    end
                end)
            end
        end)
        return wrong
    end

    it("fails behind a mutex, rather than give callers one another's replies", tidy(function()
        local client, mutex = connect(), fiber.semaphore(1)
        -- The other callers fail likewise.
        helpers.reported_by(function()
            helpers.assert_raises('cancelled before its reply', find_wrong_reply,
                function(fn, text) return mutex:with(fn, client, text) end)
        end)
        disconnect(client)
    end))

    it('gives each caller its own reply behind a pool', tidy(function()
        local open, most_open = 0, 0
        local pool = fiber.pool({
            size = 4,
            open = function()
                local client = connect()
                open, most_open = open + 1, math.max(most_open, open + 1)
                return client
            end,
            close = function(client)
                open = open - 1
                disconnect(client)
            end,
        })
        local wrong = find_wrong_reply(function(fn, text) return pool:with(fn, text) end)
        pool:close()
        assert.same({nil, 0, 4}, {wrong, open, most_open})
    end))

    it('serves on through a stall with timeouts, and through a restart', tidy(function()
        local pool = fiber.pool({size = 4, open = connect, close = disconnect})
        -- Four callers at once. Returns how many got a reply, each of which must be their own.
        local function count_replies(round, timeout)
            local count = 0
            fiber.scope(function(scope)
                for caller = 1, 4 do
                    scope:spawn(function()
                        local text = round .. caller
                        local _, reply = pcall(pool.with, pool, function(client)
                            client.network.socket:settimeout(timeout)
                            local ok, echo = pcall(client.echo, client, text)
                            return ok and echo or 'a default'
                        end)
                        assert(reply == text or reply == 'a default', reply)
                        count = count + (reply == text and 1 or 0)
                    end)
                end
            end)
            return count
        end
        assert.equal(4, count_replies('first'))
        server.signal('STOP')
        assert.equal(0, count_replies('stalled', 0.001))
        server.signal('CONT')
        assert.equal(4, count_replies('recovered'))
        server.restart()
        pcall(pool.with, pool, function(client) client:ping() end)
        assert.equal(4, count_replies('restarted'))
        pool:close()
    end))
end)
