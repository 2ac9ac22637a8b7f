-- What one reader costs among 4,000, as a ratio to its cost among 250. Linear time gives about 1.
local fiber = require('fiber')
local socket = require('fiber.socket')

local HOST, FEW, MANY = '127.0.0.1', 250, 4000

local function pipe()
    local cat = assert(fiber.io.spawn({'cat'}))
    return cat, function() cat.stdin:write('x\n') end
end

-- Each returns what to close, how to feed one reader, and how to read.
local kinds = {}

function kinds.lines()
    local cat, feed = pipe()
    return cat, feed, function() cat.stdout:read('\n') end
end

function kinds.wait_fd()
    local cat, feed = pipe()
    return cat, feed, function()
        repeat fiber.wait_fd(cat.stdout:fd(), 'r') until cat.stdout:sysread()
    end
end

function kinds.datagrams()
    local udp = socket.udp()
    assert(udp:bind(HOST, 0))
    local port = udp:name().port
    return udp, function() udp:sendto(HOST, port, 'x') end, function() udp:recvfrom() end
end

-- One signal serves them all, each on a channel of its own.
function kinds.signals()
    local shell, is_sent = assert(fiber.io.spawn({'sh', '-c', 'read x; kill -USR1 $PPID'})), false
    return shell, function()
        is_sent = is_sent or shell.stdin:write('\n')
    end, function()
        local signals = assert(fiber.signal('USR1'))
        signals:get()
        signals:close()
    end
end

local function seconds_each(kind, count)
    local source, feed, read = kinds[kind]()
    local done, started = fiber.channel(count), os.clock()
    for _ = 1, count do
        fiber.create(function() done:put(read() or true) end)
    end
    for _ = 1, count do
        feed()
        done:get()
    end
    source:close()
    return (os.clock() - started) / count
end

for _, kind in ipairs({'lines', 'datagrams', 'wait_fd', 'signals'}) do
    local few, many = seconds_each(kind, FEW), seconds_each(kind, MANY)
    print(('%-10s %6.1f us  %5.2f'):format(kind, many * 1e6, many / few))
end
