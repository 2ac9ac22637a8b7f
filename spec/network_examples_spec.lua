-- The examples that use fiber.http and fiber.luasocket, each run from another directory.
local lfs = require('lfs')
local process = require('spec.support.process')
local servers = require('spec.support.servers')

local EXAMPLES = lfs.currentdir() .. '/examples/'

describe('example', function()
    it('dashboard_http renders with one service down #curl', function()
        local result = process.run_file(EXAMPLES .. 'dashboard_http.lua',
            {prefix = 'cd / &&', args = '2'})
        assert.same({
            status = 0,
            stderr = '',
            stdout = 'orders   17 open\nbilling  unavailable (timed out)\nstock    4,210 items\n',
        }, result)
    end)

    it('redis_jobs loses no job when a worker is killed', function()
        local redis = servers.redis()
        finally(redis.stop)
        -- The first worker would never finish, and is killed once it holds four jobs.
        local result = process.shell(([[
            cd %s && touch first
            lua=%s jobs=%s url=redis://127.0.0.1:%d
            $lua "$jobs/producer.lua" $url 10 & producer=$!
            $lua "$jobs/worker.lua" $url first 600 0.3 >first & first=$!
            until [ "$(wc -l <first)" = 4 ]; do sleep 0.01; done
            kill -KILL $first; wait $first 2>/dev/null
            $lua "$jobs/worker.lua" $url second 0.01 0.3 >/dev/null & second=$!
            wait $producer && kill -TERM $second && wait $second
        ]]):format(process.quote(redis.directory), process.quote(process.interpreter),
            process.quote(EXAMPLES .. 'redis_jobs'), redis.port))
        local expected = {}
        for number = 1, 10 do
            expected[number] = ('%d squared is %d\n'):format(number, number * number)
        end
        assert.same({status = 0, stderr = '', stdout = table.concat(expected)}, result)
    end)
end)
