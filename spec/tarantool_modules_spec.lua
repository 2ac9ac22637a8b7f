-- The modules of fiber.tarantool. What Tarantool 2.6 has too is checked against its own output.
local process = require('spec.support.process')

local OPTIONS = {flags = '-l fiber.tarantool'}

local function output(source)
    return process.output("local errno, socket = require('errno'), require('socket') " .. source,
        OPTIONS)
end

describe('as Tarantool, fiber.tarantool runs', function()
    for name, tag in pairs({values = '#debian', socket = '#glibc'}) do
        it(name .. '.lua ' .. tag, function()
            local path = 'spec/scripts/tarantool/' .. name
            assert.same({status = 0, stdout = process.read_file(path .. '.out'), stderr = ''},
                process.run_file(path .. '.lua', OPTIONS))
        end)
    end
end)

describe('fiber.tarantool', function()
    it('alone adds globals and functions, and replaces none of the program', function()
        assert.equal('nil\tnil\tnil\tnil\nmine\ttrue\tfalse\n', process.output([[
            require('fiber.socket')
            print(box, _TARANTOOL, string.split, table.copy)
            string.split = 'mine'
            require('fiber.tarantool')
            print(string.split, table.equals({{1}}, {{1}}), table.equals({box.NULL}, {}))
        ]]))
    end)

    it('has tonumber64', function()
        assert.equal('65536 -16 5 35 12 9007199254740993 -9223372036854775808 nil nil nil nil ',
            output([[
            for _, text in ipairs({'65536', ' -0x10 ', '0b101', 'z', '12ULL', '9007199254740993',
                '-9223372036854775808', '-9223372036854775809', '18446744073709551616', '1.5',
                    ''}) do
                io.write((tostring(tonumber64(text, text == 'z' and 36 or nil)):gsub('U?LL', '')),
                    ' ')
            end]]))
    end)

    it('lets an old-style close discard what a graceful one has kept', function()
        assert.equal('1\n0\tnil\n', output([[
            local channel = fiber.channel(1)
            channel:put('kept')
            channel:close()
            print(channel:count())
            require('compat').fiber_channel_close_mode = 'old'
            channel:close()
            print(channel:count(), channel:get())
        ]]))
    end)
end)

describe("Tarantool 3's socket", function()
    it('makes pairs, hands descriptors over, and collects what is dropped', function()
        assert.equal('false\t5\thello\ntrue\nfalse\ttrue\t100500\n', output([[
            local near, far = socket.socketpair('AF_UNIX', 'SOCK_STREAM', 0)
            local heir = socket.from_fd(near:fd())
            near:detach()
            print((pcall(near.fd, near)), far:write('hello'), heir:read(5))
            near, heir = nil, nil
            collectgarbage()
            print(far:read(1, 60) == '')
            local unusable = socket.from_fd(100500)
            print(unusable:close(), errno() == errno.EBADF, unusable:fd())
        ]]))
    end)

    it('gives a message when it cannot connect', function()
        assert.equal('nil\tConnection refused\n', output([[
            local silent = socket('AF_INET', 'SOCK_STREAM', 'tcp')
            silent:bind('127.0.0.1', 0)
            print(socket.tcp_connect('127.0.0.1', silent:name().port))
        ]]))
    end)

    it('serves from a listener that is made apart, until it is closed', function()
        assert.equal('HI\ntrue\n', output([[
            local listener = socket.tcp_server_create('127.0.0.1', 0, function() return 8 end)
            local loop = fiber.new(socket.tcp_server_loop, listener,
                function(peer) peer:write(peer:read(2):upper()) end)
            loop:set_joinable(true)
            local client = socket.tcp_connect('127.0.0.1', listener:name().port)
            client:write('hi')
            print(client:read(100))
            listener:close()
            print(loop:join())
        ]]))
    end)

    it('stops a server at shutdown or detach', function()
        assert.equal('true\ttrue\n', output([[
            local first = socket.tcp_server('127.0.0.1', 0, print)
            local second = socket.tcp_server('127.0.0.1', 0, print)
            fiber.yield()
            first:shutdown()
            local heir = socket.from_fd(second:fd())
            second:detach()
            print(first:close(), heir:close())
        ]]))
    end)

    it("keeps the extras of fiber.socket, and never passes over what is buffered", function()
        assert.equal('a\t1\tb\tb\tcd\te\ntrue\ttrue\ttrue\n', output([[
            local server = socket.tcp_server('127.0.0.1', 0,
                {handler = function(peer) peer:write('a\nbcde') end, max_connections = 1})
            local client = socket.tcp_connect('127.0.0.1', server:name().port)
            print(client:lines()(), (fiber.select({{wait = client}})), client:recv(1, 'MSG_PEEK'),
                client:sysread(1), client:read_exactly(2), client:recv())
            print(client:close(), server:drain(60), socket.udp():close())
        ]]))
    end)

    it('survives any arguments', function()
        -- On Unix sockets, so that no argument can be taken for an address to reach.
        assert.equal('true\n', output([[
            local values = {nil, false, -1, 0, 0.5, 0 / 0, 1e300, '', 'a\0', {}, {{}}, box.NULL}
            local names, count = {}, 0
            for name in pairs(getmetatable(socket('AF_UNIX', 'SOCK_STREAM', 0)).__index) do
                names[#names + 1] = name
            end
            for _, name in ipairs(names) do
                local near, far = socket.socketpair('AF_UNIX', 'SOCK_STREAM', 0)
                far:close()
                for i = 0, 12 * 12 - 1 do
                    local first, second = values[i % 12 + 1], values[math.floor(i / 12) + 1]
                    count = count + (pcall(near[name], near, first, second, second) and 0 or 1)
                end
            end
            print(count > 0)
        ]]))
    end)

    if process.is_luajit then
        it('reads and writes FFI buffers, and refuses NULL', function()
            assert.equal('2\t2\thi.\tfalse\tfalse\n', output([[
                local ffi = require('ffi')
                local near, far = socket.socketpair('AF_UNIX', 'SOCK_STREAM', 0)
                local buffer = ffi.new('char[4]', '...')
                print(near:syswrite(ffi.cast('const char *', 'hit'), 2ULL), far:sysread(buffer, 3),
                    ffi.string(buffer), (pcall(far.sysread, far, box.NULL, 1)),
                    (pcall(far.syswrite, far, box.NULL, 1)))
            ]]))
        end)
    end
end)

describe("Tarantool's socket", function()
    it('fails its close if written bytes are known to be lost', function()
        assert.equal('false\ttrue\nnil\tConnection reset by peer\nfalse\n', process.output([[
            local errno, socket = require('errno'), require('socket')
            local listener = socket.bind('127.0.0.1', 0)
            local function reset(near)
                local far = listener:accept()
                assert(near:send('never read'))
                assert(far:receive(0))
                require('fiber').wait_fd(far[0]:fd(), 'r')
                far[0]:linger(true, 0)
                far:close()
                near[0]:readable()
                return near
            end
            local _, port = listener:getsockname()
            local function dial()
                local near = socket.tcp_connect('127.0.0.1', port)
                near.send = near.write
                return near
            end
            print(reset(dial()):close(), errno() == errno.ECONNRESET)
            print(reset(socket.connect('127.0.0.1', port)):close())
            local near = reset(dial())
            print((pcall(getmetatable(near).__close, near)))
        ]], {flags = '-l fiber.tarantool'}))
    end)
end)
