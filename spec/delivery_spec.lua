-- What was written arrives, however the stream and the script end; or else someone is told.
local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local make_certificates = require('spec.support.certificates')
local native = require('spec.support.native')
local process = require('spec.support.process')
local socket = require('fiber.socket')
local sockets = require('spec.support.sockets')

local HOST, keep, test = sockets.HOST, sockets.keep, sockets.test

-- Each has the script's last words, and the signal that it is sent once it has said them.
local ENDINGS = {
    ['its normal end'] = {source = ''},
    ['an error'] = {source = "error('on purpose')"},
    ['os.exit'] = {source = 'os.exit(0)'},
    ['Ctrl-C'] = {source = 'fiber.sleep(60)', signal = 'SIGINT'},
    ['SIGTERM'] = {source = 'fiber.sleep(60)', signal = 'SIGTERM'},
    ['SIGHUP'] = {source = 'fiber.sleep(60)', signal = 'SIGHUP'},
}

local function temporary_path()
    local path = os.tmpname()
    os.remove(path)
    keep({close = function() os.remove(path) end})
    return path
end

local function start(source, ...)
    local path = process.temporary_file("local fiber = require('fiber') " .. source)
    keep({close = function() os.remove(path) end})
    return keep(fiber.io.spawn({'sh', '-c',
        'exec env --default-signal=INT ' .. process.interpreter .. ' "$@"', 'sh', path, ...},
        {stderr = 'pipe'}))
end

-- Reads to the end, more slowly than a script writes. On a socket it chatters too, which resets a
-- connection that is closed too early. Returns the count, or the failure.
local function count_slowly(stream, chatters)
    local count = 0
    repeat
        fiber.sleep(0.001)
        local _ = chatters and count < 300000 and stream:write('never read\n')
        local piece, err = stream:read(20000)
        if not piece then
            return tostring(err)
        end
        count = count + #piece
    until piece == ''
    return count
end

-- Returns the port, and a channel that gets each connection. The system holds little of its input.
local function serve_ends()
    local ends = keep(fiber.channel())
    return sockets.serve({
        prepare = function(server) server:setsockopt('SOL_SOCKET', 'SO_RCVBUF', 4096) end,
        handler = function(connection)
            ends:put(connection)
            ends:put('until the test ends')
        end,
    }), ends
end

local DIAL = [[
    local function dial(port)
        local stream = assert(fiber.socket.tcp_connect('127.0.0.1', port))
        stream:setsockopt('SOL_SOCKET', 'SO_SNDBUF', 200000)
        return stream
    end
]]

describe('delivery #openssl', function()
    local files

    setup(function() files = make_certificates() end)
    teardown(function() files.remove() end)

    local WRITER = DIAL .. [[
        local file, tcp_port, unix_path, tls_port, buffer = ...
        local accepted = fiber.channel(1)
        local server = fiber.socket.tcp_server('127.0.0.1', 0, function(connection)
            fiber.self():set_daemon(true)
            connection:setsockopt('SOL_SOCKET', 'SO_SNDBUF', 200000)
            accepted:put(connection)
            fiber.sleep(60)
        end)
        io.stderr:write(server:name().port, '\n')
        CHILD = fiber.io.spawn({'sh', '-c', 'echo counted $(wc -c) >&2'}, {stderr = 'inherit'})
        STREAMS = {
            accepted:get(), dial(tcp_port), fiber.socket.tcp_connect('unix/', unix_path),
            fiber.tls.wrap(dial(tls_port), {verify_peer = false}),
            fiber.io.open(file, 'w'), CHILD.stdin, fiber.io.stdout,
        }
        server:close()
        local tasks = {}
        for index, stream in ipairs(STREAMS) do
            tasks[index] = function()
                stream:set_buffer(tonumber(buffer))
                for _ = 1, 400 do assert(stream:write(('x'):rep(1000))) end
            end
        end
        fiber.gather(tasks)
        io.stderr:write('written\n')
    ]]

    for name, ending in pairs(ENDINGS) do
        for manner, buffer in pairs({unbuffered = 0, buffered = 1000000}) do
            it(('brings every byte, %s, at %s'):format(manner, name), test(function()
                local counts, done = {}, keep(fiber.channel(5))
                local function counter(kind)
                    return function(stream)
                        counts[kind] = count_slowly(stream, kind ~= 'stdout')
                        done:put(true)
                    end
                end
                local file, unix_path = temporary_path(), temporary_path()
                keep(socket.tcp_server('unix/', unix_path, counter('unix')))
                local secure = keep(fiber.tls.server(HOST, 0, counter('tls'), files.of('server')))
                local child = start(WRITER .. ending.source, file,
                    (sockets.serve(counter('dialled'))), unix_path, secure:name().port, buffer)
                fiber.new(counter('accepted'), sockets.connect(tonumber(child.stderr:read('\n'))))
                fiber.new(counter('stdout'), child.stdout)
                assert.equal('written\n', child.stderr:read('\n'))
                local _ = ending.signal and child:kill(ending.signal)
                local messages = child.stderr:read({})
                for _ = 1, 5 do
                    done:get()
                end
                counts.file = #process.read_file(file)
                counts.pipe = tonumber(messages:match('counted (%d+)'))
                assert.same({file = 400000, pipe = 400000, stdout = 400000, dialled = 400000,
                    accepted = 400000, unix = 400000, tls = 400000}, counts)
                assert.is_nil(messages:find('not all'))
            end))
        end
    end

    local UPLOAD = DIAL .. [[
        STREAM = fiber.tls.wrap(dial(PORT), {verify_peer = false})
        assert(STREAM:write(('x'):rep(400000)))
    ]]
    local IN_WORKER = [[
        POOL = fiber.executor.threads({size = 1})
        assert(POOL:submit(function(source) assert(load(source))() end, SOURCE):await())
    ]]

    for name, source in pairs({
        ['a stream that is collected'] =
            'assert(load(SOURCE))() STREAM = nil collectgarbage() fiber.io.stdin:read(1)',
        ["a worker's state that is closed"] = IN_WORKER .. 'POOL:close() io.read()',
        ["a worker's state at os.exit"] = IN_WORKER .. 'os.exit(0)',
        ["a host's state that is closed #native"] =
            'local state = host.open() host.run(state, SOURCE) host.close(state) io.read()',
    }) do
        it('brings every byte of ' .. name, test(function()
            local count = fiber.promise()
            local server = keep(fiber.tls.server(HOST, 0, function(connection)
                count:resolve(count_slowly(connection, true))
            end, files.of('server')))
            local upload = "local fiber = require('fiber') "
                .. UPLOAD:gsub('PORT', server:name().port)
            local child = start((name:find('host') and native.require('host') or '')
                .. ('local SOURCE = %q '):format(upload) .. source)
            assert.same({true, 400000}, {count:await()})
            child.stdin:close()
            assert.same({'', 0}, {child.stderr:read({}), child:wait()})
        end))
    end

    for name, ending in pairs({
        ["by close's result"] = 'io.read() io.stderr:write(tostring(select(2, stream:close())))',
        ['if it closes at once'] = 'assert(stream:close())',
    }) do
        it('tells a client that only writes of its refused certificate ' .. name, test(function()
            local refused = fiber.promise()
            local server = keep(fiber.tls.server(HOST, 0, print, files.of('server',
                {ca_file = files.ca, on_handshake_error = function() refused:resolve() end})))
            local child = start([[
                local stream = fiber.tls.connect('127.0.0.1', ..., {verify_peer = false})
                assert(stream:write('a line'))
            ]] .. ending, server:name().port)
            refused:await()
            child.stdin:close()
            helpers.assert_contains(child.stderr:read({}), 'requires a client certificate')
        end))
    end
end)

describe('a connection whose peer leaves without reading', function()
    it('fails its close, if that is known by then', test(function()
        local port, ends = serve_ends()
        local near = sockets.connect(port)
        local far = ends:get()
        assert(near:write('never read'))
        far:readable()
        far:linger(true, 0)
        far:close()
        near:readable()
        sockets.assert_fails('ECONNRESET', near:close())
        assert.is_true(near:close())
    end))

    for name, ending in pairs({
        ['after its close'] =
            'assert(stream:close()) print() io.stdout:flush() fiber.io.stdin:read(1)',
        ['at the end of the script'] = 'print() io.stdout:flush()',
        ['at os.exit'] = 'print() io.stdout:flush() os.exit(0)',
    }) do
        it('is reported ' .. name, test(function()
            local port, ends = serve_ends()
            local child = start(DIAL .. "local stream = dial(...) stream:write(('x'):rep(200000)) "
                .. ending, port)
            local far = ends:get()
            child.stdout:read('\n')
            far:linger(true, 0)
            far:close()
            assert.matches(('^fiber: not all that was written to 127.0.0.1:%d has arrived: ')
                :format(port), child.stderr:read('\n'))
        end))
    end

    it('is no news after a failed read', test(function()
        local port, ends = serve_ends()
        local child = start(DIAL .. [[
            local stream = dial(...)
            stream:write(('x'):rep(200000))
            print() io.stdout:flush()
            assert(not stream:read(1))
        ]], port)
        local far = ends:get()
        child.stdout:read('\n')
        far:linger(true, 0)
        far:close()
        assert.same({'', 0}, {child.stderr:read({}), child:wait()})
    end))

    it("is no failure of a server's", test(function()
        local child = start([[
            SERVER = fiber.socket.tcp_server('127.0.0.1', 0, function(connection)
                SERVER:close()
                connection:read(1)
                assert(connection:write('too late'))
                assert(connection:close())
            end)
            print(SERVER:name().port) io.stdout:flush()
        ]])
        sockets.connect(tonumber(child.stdout:read('\n'))):close()
        assert.same({'', 0}, {child.stderr:read({}), child:wait()})
    end))

    for name, ending in pairs({['its end'] = '', ['os.exit'] = 'os.exit(0)'}) do
        it('is no failure of a script that has both ends, at ' .. name, function()
            assert.equal('', process.output([[
                local ends = fiber.channel(1)
                local server = fiber.socket.tcp_server('127.0.0.1', 0, function(connection)
                    fiber.self():set_daemon(true)
                    ends:put(connection)
                    fiber.sleep(60)
                end)
                NEAR = fiber.socket.tcp_connect('127.0.0.1', server:name().port)
                for _, stream in ipairs({NEAR, ends:get()}) do
                    stream:set_buffer(2e7)
                    assert(stream:write(('x'):rep(1e7)))
                end
                server:close()
            ]] .. ending))
        end)
    end
end)

describe('a buffered pipe whose reader has left', function()
    local PIPE = [[
        local child = fiber.io.spawn({'true'})
        child:wait()
        child.stdin:set_buffer(100)
        assert(child.stdin:write('lost'))
    ]]

    it('fails its close, and else is reported', function()
        assert.equal('32\n', process.output(PIPE .. 'print(select(2, child.stdin:close()).errno)'))
        assert.matches('^fiber: not all that was written to a pipe', process.run(PIPE).stderr)
    end)

    it('is not reported if it is standard output', test(function()
        local child = start([[
            fiber.io.stdout:set_buffer(100)
            io.read()
            assert(fiber.io.stdout:write('lost'))
        ]])
        child.stdout:close()
        child.stdin:close()
        assert.equal('', child.stderr:read({}))
    end))
end)
