-- usage: tls.lua DIRECTORY    which has cert.pem and key.pem
-- Each figure is the best of three runs of a client and a server, both on the same library. LuaSec
-- runs as it is fastest: blocking, with no scheduler.
local directory, role, library_name, workload_number, server_port = ...

local HOST, RUNS = '127.0.0.1', 3
local CERT, KEY = directory .. '/cert.pem', directory .. '/key.pem'
local BLOCK = ('x'):rep(64 * 1024)

-- A connection is used through the library's functions `read` and `write`.
local workloads = {
    {
        name = 'bulk, us/MiB', connections = 1, units = 256,
        client = function(connection, read, write)
            for _ = 1, 256 * 16 do assert(write(connection, BLOCK)) end
            assert(read(connection, 1) == '.')
        end,
        server = function(connection, read, write)
            for _ = 1, 256 * 16 do assert(#read(connection, #BLOCK) == #BLOCK) end
            assert(write(connection, '.'))
        end,
    },
    {
        name = 'round trip, us', connections = 1, units = 10000,
        client = function(connection, read, write)
            for _ = 1, 10000 do assert(write(connection, 'ping') and #read(connection, 4) == 4) end
        end,
        server = function(connection, read, write)
            for _ = 1, 10000 do assert(write(connection, read(connection, 4))) end
        end,
    },
    {
        name = 'handshake, us', connections = 300, units = 300,
        client = function(connection, read) assert(read(connection, 1) == '.') end,
        server = function(connection, _, write) assert(write(connection, '.')) end,
    },
}

local libraries = {}

function libraries.fiber()
    local tls = require('fiber.tls')
    local function use(connection, fn)
        fn(connection, connection.read, connection.write)
        connection:close()
    end
    return function(port, fn)
        use(assert(tls.connect(HOST, port, {ca_file = CERT})), fn)
    end, function(announce, count, fn)
        local served = require('fiber').channel(count)
        local server = assert(tls.server(HOST, 0, function(connection)
            use(connection, fn)
            served:put(true)
        end, {cert = CERT, key = KEY}))
        announce(server:name().port)
        for _ = 1, count do served:get() end
        server:close()
    end
end

function libraries.luasec()
    local socket, ssl = require('socket'), require('ssl')
    local context = assert(ssl.newcontext(role == 'server'
        and {mode = 'server', protocol = 'any', certificate = CERT, key = KEY}
        or {mode = 'client', protocol = 'any', verify = 'peer', cafile = CERT}))
    local function use(plain, fn)
        plain:setoption('tcp-nodelay', true)
        local connection = assert(ssl.wrap(plain, context))
        assert(connection:dohandshake())
        fn(connection, connection.receive, connection.send)
        connection:close()
    end
    return function(port, fn)
        use(assert(socket.connect(HOST, port)), fn)
    end, function(announce, count, fn)
        local listener = assert(socket.bind(HOST, 0))
        announce((select(2, listener:getsockname())))
        for _ = 1, count do use(assert(listener:accept()), fn) end
    end
end

-- Prints the seconds of processor time that it took, and the seconds that passed.
local function play(workload)
    local now = require('socket').gettime
    local connect, serve = libraries[library_name]()
    local cpu, wall = os.clock(), now()
    if role == 'server' then
        local function announce(port)
            print(port)
            io.stdout:flush()
        end
        serve(announce, workload.connections, workload.server)
    else
        for _ = 1, workload.connections do connect(tonumber(server_port), workload.client) end
    end
    print(os.clock() - cpu, now() - wall)
end

local function measure(library, number)
    local function start(side, port)
        return assert(io.popen(table.concat(
            {os.getenv('LUA_PROGRAM'), arg[0], directory, side, library, number, port}, ' ')))
    end
    local server = start('server')
    local client = start('client', server:read())
    local cpu, wall = client:read('*n', '*n')
    cpu = cpu + server:read('*n')
    client:close()
    server:close()
    return cpu, wall
end

if role then
    return play(workloads[tonumber(workload_number)])
end

print(('%-16s %25s   %25s'):format('', 'processor time', 'elapsed time'))
print(('%-16s' .. (' %8s %8s %7s  '):rep(2))
    :format('', 'fiber', 'LuaSec', 'ratio', 'fiber', 'LuaSec', 'ratio'))
for number, workload in ipairs(workloads) do
    local cpu, wall = {}, {}
    for _ = 1, RUNS do
        for library in pairs(libraries) do
            local used, elapsed = measure(library, number)
            cpu[library] = math.min(cpu[library] or math.huge, used * 1e6 / workload.units)
            wall[library] = math.min(wall[library] or math.huge, elapsed * 1e6 / workload.units)
        end
    end
    print(('%-16s' .. (' %8.1f %8.1f %7.2f  '):rep(2)):format(workload.name, cpu.fiber, cpu.luasec,
        cpu.fiber / cpu.luasec, wall.fiber, wall.luasec, wall.fiber / wall.luasec))
end
