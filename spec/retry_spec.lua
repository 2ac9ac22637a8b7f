local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local lowlevel = require('fiber.lowlevel')
local test = require('fiber.test')
local tidy = require('spec.support.tidy')

local pack = helpers.pack

local ERROR = {}

local function refuse() return false end

describe('fiber.retry', function()
    -- The virtual seconds between attempts, to the millisecond.
    local function pauses_of(options)
        return test.run(function()
            local times, pauses = {}, {}
            fiber.retry(function(attempt)
                times[attempt] = fiber.now()
                return false
            end, options)
            assert.equal(times[#times], fiber.now())
            for index = 2, #times do
                local pause = times[index] - times[index - 1]
                pauses[index - 1] = math.floor(pause * 1000 + 0.5) / 1000
            end
            return pauses
        end)
    end

    it('goes on through each kind of failure, and returns all results', tidy(function()
        local failures = {refuse, error, function() return nil, ERROR end}
        assert.same(pack(4, nil, 'x', nil), pack(fiber.retry(function(attempt)
            if failures[attempt] then
                return failures[attempt]()
            end
            return attempt, nil, 'x', nil
        end, {attempts = math.huge, backoff = 0})))
        assert.same(pack(), pack(fiber.retry(function(attempt) assert(attempt == 1) end)))
        assert.same(pack(nil), pack(fiber.retry(function(attempt) return attempt > 1 or nil end)))
    end))

    it('gives the last outcome unchanged', tidy(function()
        assert.same(pack(nil, 3, 'more'),
            pack(fiber.retry(function(attempt) return nil, attempt, 'more' end, {backoff = 0})))
        local function culprit() error(ERROR) end
        local ok, err, traceback =
            lowlevel.try(fiber.retry, function() culprit() end, {backoff = 0})
        assert.is_true(not ok and err == ERROR)
        helpers.assert_contains(traceback, 'culprit')
    end))

    it('doubles the pause up to its limit, and makes none after the last attempt', function()
        assert.same({0.05, 0.1}, pauses_of())
        assert.same({}, pauses_of({attempts = 1}))
        assert.same({2, 4, 5}, pauses_of({attempts = 4, backoff = 2}))
        assert.same({9, 9}, pauses_of({backoff = 9}))
        assert.same({1, 1}, pauses_of({backoff = 9, max_backoff = 1}))
    end)

    it('shortens pauses at random by up to the share of jitter', function()
        local pauses = pauses_of({attempts = 200, backoff = 1, max_backoff = 1, jitter = 0.5})
        table.sort(pauses)
        assert.is_true(pauses[1] >= 0.5 and pauses[1] < 0.7)
        assert.is_true(pauses[199] > 0.8 and pauses[199] <= 1)
    end)

    it('stops at an error that retry_if turns down', tidy(function()
        assert.same({nil, 2}, {fiber.retry(function(attempt) return nil, attempt end,
            {attempts = 9, backoff = 0, retry_if = function(err) return err < 2 end})})
    end))

    it('never retries a cancellation, and is not hurried by a wakeup', tidy(function()
        for _, fn in ipairs({helpers.block, refuse, function() return pcall(helpers.block) end}) do
            local count = 0
            local f = helpers.spawn(fiber.retry, function()
                count = count + 1
                return fn()
            end, {backoff = 1000})
            for _ = 1, 3 do
                fiber.yield()
                f:wakeup()
            end
            f:cancel()
            local ok, first, second = f:join()
            assert.same({1, 'FiberIsCancelled'}, {count, (ok and second or first).type})
        end
    end))

    it('names misuse before any attempt', function()
        helpers.assert_raises('fn must be a function', fiber.retry)
        for part, options in pairs({
            ['attempts must be'] = {attempts = 0}, ['backoff must be'] = {backoff = -1},
            ['jitter must be'] = {jitter = 2}, ['retry_if must be'] = {retry_if = true},
            ["unknown option 'retries'"] = {retries = 1},
        }) do
            helpers.assert_raises(part, fiber.retry, error, options)
        end
    end)
end)

describe('fiber.retry, with deadlines', function()
    local virtual = require('spec.support.virtual')

    it('gives each attempt its `timeout`, and lets `on_retry` choose the pause', virtual(function()
        local start, log = fiber.now(), {}
        local _, err = fiber.retry(function() fiber.sleep(100) end, {
            timeout = 1,
            on_retry = function(failure, attempt)
                log[attempt] = failure.type
                return 10 * attempt
            end,
        })
        assert.same({{'TimedOut', 'TimedOut'}, 'TimedOut', 33},
            {log, err.type, math.floor(fiber.now() - start + 0.5)})
    end))

    for name, seconds in pairs({['in a pause'] = 0, ['in an attempt'] = 0.6}) do
        it('keeps the last failure when one passes ' .. name, virtual(function()
            local _, err = fiber.with_timeout(1, fiber.retry, function()
                fiber.sleep(seconds)
                return nil, 'wrong password'
            end, {attempts = math.huge})
            assert.same({'TimedOut', 'wrong password'}, {err.type, err.prev})
        end))
    end
end)

describe('fiber.retry, around a request', function()
    local sockets = require('spec.support.sockets')

    local function count_arrivals(method, reply, headers)
        local count, client = 0, sockets.keep(fiber.http.new({proxy = ''}))
        local port = sockets.serve(function(connection)
            connection:read('\r\n\r\n')
            count = count + 1
            connection:write(reply and ('HTTP/1.0 %d X\r\n\r\n'):format(reply) or '')
        end)
        fiber.retry(function()
            local url = ('http://%s:%d/'):format(sockets.HOST, port)
            client:request(method, url, '', {headers = headers})
            return nil, 'in its own words'
        end, {backoff = 0})
        return count
    end

    it('repeats no POST or PATCH on which the server may have acted #curl', sockets.test(function()
        assert.same({1, 1, 1, 1}, {count_arrivals('POST'), count_arrivals('PATCH'),
            count_arrivals('POST', 200), count_arrivals('POST', 504)})
        assert.same({3, 3, 3, 3}, {count_arrivals('PUT'), count_arrivals('POST', 503),
            count_arrivals('POST', 429), count_arrivals('POST', nil, {['idempotency-key'] = '1'})})
    end))

    it('knows of one on another fiber or thread, by its future #curl', sockets.test(function()
        local count = 0
        local url = ('http://%s:%d/'):format(sockets.HOST, sockets.serve(function(connection)
            connection:read('\r\n\r\n')
            count = count + 1
        end))
        local function post(to)
            local client = require('fiber').http.new({proxy = ''})
            client:post(to, '')
            client:close()
        end
        local ways = {function() fiber.async(post, url):await() end}
        for _, kind in ipairs({'fibers', 'threads'}) do
            local pool = sockets.keep(fiber.executor[kind]({size = 1}))
            ways[#ways + 1] = function() pool:submit(post, url):await() end
            ways[#ways + 1] = function() pool:map({url}, post) end
        end
        for position, way in ipairs(ways) do
            fiber.retry(function() return way() or false end, {backoff = 0})
            assert.equal(position, count)
        end
    end))
end)
