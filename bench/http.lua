-- usage: http.lua LABEL    prints the rows of bench/http for one VM
--        http.lua URL VERSION PAUSE    one download, in a process of its own for the sake of its peak
local fiber = require('fiber')
local process = require('spec.support.process')

local SIZE = 2 ^ 30

-- The reader first rests for `pause`, which back-pressure must make free.
local function download(url, version, pause)
    -- Processor time, so that a machine which is busy with other work is no stall of ours.
    local stall, started = 0, fiber.now()
    fiber.create(function()
        while true do
            local before = os.clock()
            fiber.sleep(0.001)
            stall = math.max(stall, os.clock() - before)
        end
    end):set_daemon(true)
    local response = assert(fiber.http.get(url,
        {chunked = true, proxy = '', verify_peer = false, http_version = version}))
    fiber.sleep(pause)
    local total = 0
    repeat
        local piece = assert(response:read(65536))
        total = total + #piece
    until piece == ''
    assert(total == SIZE)
    local peak = process.read_file('/proc/self/status'):match('VmHWM:%s*(%d+)')
    print(fiber.now() - started - pause, peak * 1024 / 1e6, stall * 1000)
end

local function compare(label)
    local nginx = require('spec.support.servers').nginx()
    assert(process.shell(('truncate -s 1G %s/huge'):format(process.quote(nginx.directory))))
    for _, case in ipairs({
        {'HTTP/1.1', nginx.http, '1.1', 0}, {'HTTP/1.1, late reader', nginx.http, '1.1', 1},
        {'TLS', nginx.https, '1.1', 0}, {'HTTP/2', nginx.https, '2', 0},
    }) do
        local url = case[2] .. '/huge'
        local ours = process.run_file(arg[0], {args = table.concat({url, case[3], case[4]}, ' ')})
        local seconds, memory, stall = ours.stdout:match('(%S+)%s+(%S+)%s+(%S+)')
        local curls = process.shell(("curl -sk --noproxy '*' --http%s -o /dev/null -w %s %s")
            :format(case[3], "'%{time_total}'", url)).stdout
        print(('%-8s %-22s %8.2f %8.2f %6.2f %6.1f MB %6.1f ms  under 30 MB and 50 ms'):format(
            label, case[1], assert(seconds, ours.stderr), curls, seconds / curls, memory, stall))
    end
    nginx.stop()
end

if arg[2] then
    download(arg[1], arg[2], tonumber(arg[3]))
else
    compare(arg[1])
end
