-- The examples that use fiber.http and fiber.luasocket, each run from another directory.
local fiber = require('fiber')
local lfs = require('lfs')
local process = require('spec.support.process')
local servers = require('spec.support.servers')
local sockets = require('spec.support.sockets')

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

    it('crawler keeps to its site, its rate and its workers #curl', sockets.test(function()
        local strays, requests, running, most = 0, {}, 0, 0
        local other_site = 'http://127.0.0.1:' .. sockets.serve(function() strays = strays + 1 end)
        local all_busy = fiber.promise()
        local pages = {
            ['/'] = ('<a href=a/1><a HREF = "/a/2#top"><a href=\'a/3\'><a href=a/4><a href=a/5>'
                .. '<a href="mailto:x"><a href="%s/"><a href=/away>'):format(other_site),
            ['/a/1'] = '<a href="../"><a href=2><a href="?x=1&amp;y=2"><a href="../back">',
        }
        local redirects = {['/away'] = other_site .. '/', ['/back'] = '/a/1'}
        local port = sockets.serve(function(connection)
            local path = connection:read('\r\n\r\n'):match('^GET (%S+)')
            requests[#requests + 1], running, most = path, running + 1, math.max(most, running + 1)
            if running == 4 and not all_busy:is_done() then
                fiber.sleep(0.05) -- A fifth would be due by then.
                all_busy:resolve()
            elseif path ~= '/' then
                all_busy:await()
            end
            running = running - 1
            connection:write(redirects[path]
                and 'HTTP/1.0 302 Found\r\nLocation: ' .. redirects[path]
                or 'HTTP/1.0 200 OK\r\nContent-Type: Text/HTML')
            connection:write('\r\n\r\n' .. (pages[path] or ''))
        end)
        local start = fiber.now()
        local result = assert(fiber.io.run({'sh', '-c', ('cd / && %s %s %d 30 | sort')
            :format(process.interpreter, process.quote(EXAMPLES .. 'crawler.lua'), port)},
            {add_env = {LC_ALL = 'C'}}))
        assert.same({'200 /\n200 /a/1\n200 /a/1?x=1&y=2\n200 /a/2\n200 /a/3\n200 /a/4\n200 /a/5\n'
            .. '302 /away\n302 /back\n', ''}, {result.stdout, result.stderr})
        assert.same({9, 4, 0}, {#requests, most, strays})
        assert.is_true(fiber.now() - start > 8 / 30 - 0.01)
    end))

    it('crawler fails if a page cannot be had #curl', sockets.test(function()
        local result = assert(fiber.io.run({'sh', '-c', ('%s examples/crawler.lua %d')
            :format(process.interpreter, (sockets.serve(function() end)))}))
        assert.same({1, ''}, {result.code, result.stderr})
        assert.matches(' /\n$', result.stdout)
    end))

    it('redis_jobs loses no job when a worker is killed', function()
        local redis = servers.redis()
        finally(redis.stop)
        -- The first worker would never finish, and is killed once it holds four jobs and renews.
        local result = process.shell(([[
            cd %s && touch first
            lua=%s jobs=%s url=redis://127.0.0.1:%d
            $lua "$jobs/producer.lua" $url 10 & producer=$!
            $lua "$jobs/worker.lua" $url first 600 0.3 >first & first=$!
            until [ "$(wc -l <first)" = 4 ]; do sleep 0.01; done
            until redis-cli -u $url info commandstats | grep -q _xclaim; do sleep 0.01; done
            kill -KILL $first; wait $first 2>/dev/null
            $lua "$jobs/worker.lua" $url second 0.01 0.3 >/dev/null & second=$!
            wait $producer && kill -TERM $second && wait $second 2>/dev/null
        ]]):format(process.quote(redis.directory), process.quote(process.interpreter),
            process.quote(EXAMPLES .. 'redis_jobs'), redis.port))
        local expected = {}
        for number = 1, 10 do
            expected[number] = ('%d squared is %d\n'):format(number, number * number)
        end
        assert.same({status = 128 + 15, stderr = '', stdout = table.concat(expected)}, result)
    end)

    it('redis_jobs finishes at SIGTERM the jobs that it has begun, and no others', function()
        local redis = servers.redis()
        finally(redis.stop)
        local result = process.shell(([[
            cd %s && touch taken
            lua=%s jobs=%s port=%d
            add() { for n; do redis-cli -p $port xadd jobs '*' payload $n >/dev/null; done; }
            add 1 2 3 4 5 6
            $lua "$jobs/worker.lua" redis://127.0.0.1:$port only 0.6 60 >taken & worker=$!
            until [ "$(wc -l <taken)" = 4 ]; do sleep 0.01; done
            kill -TERM $worker; wait $worker 2>/dev/null
            redis-cli -p $port hvals jobs:results | sort -n; wc -l <taken
        ]]):format(process.quote(redis.directory), process.quote(process.interpreter),
            process.quote(EXAMPLES .. 'redis_jobs'), redis.port))
        assert.same({status = 0, stderr = '', stdout = '1\n4\n9\n16\n4\n'}, result)
    end)
end)
