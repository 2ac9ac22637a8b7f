local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local tidy = require('spec.support.tidy')

local assert_raises, pack, spawn = helpers.assert_raises, helpers.pack, helpers.spawn

local function taken_mutex()
    local mutex = fiber.semaphore(1)
    assert.is_true(mutex:acquire())
    return mutex
end

local function assert_one_free(mutex)
    assert.same({true, false}, {mutex:acquire(0), mutex:acquire(0)})
end

describe('a semaphore', function()
    for _, permits in ipairs({1, 3}) do
        it(('of %d lets that many in at once, in order of arrival'):format(permits), tidy(function()
            local semaphore, inside, most, order = fiber.semaphore(permits), 0, 0, {}
            fiber.scope(function(scope)
                for i = 1, 9 do
                    scope:spawn(semaphore.with, semaphore, function()
                        inside = inside + 1
                        most, order[#order + 1] = math.max(most, inside), i
                        fiber.yield()
                        inside = inside - 1
                    end)
                end
            end)
            assert.equal(permits, most)
            assert.same({1, 2, 3, 4, 5, 6, 7, 8, 9}, order)
        end))
    end

    it('does not let a latecomer take a permit that was released for a waiter', tidy(function()
        local mutex = taken_mutex()
        local waiter = spawn(mutex.acquire, mutex)
        fiber.yield()
        mutex:release()
        assert.is_false(mutex:acquire(0))
        assert.same({true, true}, {waiter:join()})
    end))

    it('gives false after a timeout, and takes no permit', tidy(function()
        local mutex = taken_mutex()
        assert.same({n = 1, false}, pack(mutex:acquire(0.001)))
        mutex:release()
        assert_one_free(mutex)
    end))

    it('loses no permit to a cancel, before or after the release', tidy(function()
        for _, is_cancel_first in ipairs({true, false}) do
            local mutex = taken_mutex()
            local waiter = spawn(mutex.with, mutex, helpers.block)
            fiber.yield()
            if is_cancel_first then
                waiter:cancel()
            end
            mutex:release()
            waiter:cancel()
            assert.equal('FiberIsCancelled', select(2, waiter:join()).type)
            assert_one_free(mutex)
        end
    end))

    it('can be released by a cancelled fiber', tidy(function()
        local mutex = taken_mutex()
        local waiter = spawn(mutex.acquire, mutex)
        fiber.yield()
        assert.is_true(fiber.with_timeout(0, mutex.release, mutex))
        assert.same({true, true}, {waiter:join()})
    end))

    it('passes arguments, results and errors through with(), and releases', tidy(function()
        local mutex, err = fiber.semaphore(1), {}
        assert.same({n = 3, nil, false}, pack(mutex:with(select, 1, nil, false, nil)))
        assert.equal(err, helpers.error_of(mutex.with, mutex, error, err))
        assert_one_free(mutex)
    end))

    it('is named in dumps and deadlock reports', function()
        local result = require('spec.support.process').run([[
            local mutex = fiber.semaphore(1)
            mutex:acquire()
            fiber.create(mutex.acquire, mutex)
            print(fiber.dump())
            mutex:acquire()
        ]])
        helpers.assert_contains(result.stdout, 'waiting in semaphore:acquire')
        helpers.assert_contains(result.stderr, 'is a release() missing')
        assert.is_nil(result.stderr:find('channel', 1, true))
    end)

    it('names misuse', tidy(function()
        for _, bad in ipairs({0, -1, 1.5, 0 / 0, math.huge, 'some', {}}) do
            assert_raises('n must be a whole number', fiber.semaphore, bad)
        end
        assert_raises('got nil', fiber.semaphore)
        local mutex = fiber.semaphore(1)
        assert_raises('no permit is taken', mutex.release, mutex)
        assert_raises('timeout must be', mutex.acquire, mutex, -1)
        assert_raises('got NaN', mutex.acquire, mutex, 0 / 0)
        assert_raises('fn must be a function', mutex.with, mutex)
        for _, method in ipairs({'acquire', 'release', 'with'}) do
            assert_raises("call a method with ':'", mutex[method])
        end
        assert_one_free(mutex)
    end))
end)
