-- The calls of `socket`, on loopback. The .out is Tarantool's output.
local errno, fiber, socket = require('errno'), require('fiber'), require('socket')

local HOST = '127.0.0.1'

local function try(...)
    print((tostring(select(2, pcall(...))):gsub('^.-:%d+: ', '')))
end

local function tcp()
    return socket('AF_INET', 'SOCK_STREAM', 'tcp')
end

print('-- opening')
print(socket('AF_INET', 'SOCK_STREAM', 'nonsense'), errno() == errno.EPROTOTYPE)
print(socket('AF_NONSENSE', 'SOCK_STREAM', 0), errno() == errno.EINVAL)
local listener = socket('PF_INET', 'SOCK_STREAM', 'tcp')
listener.mine = 'a field'
print(type(listener), listener.mine, listener:nonblock(), listener:nonblock(false), listener:nonblock(true))
print(listener:bind('no address', 0), listener:errno() == errno.EINVAL, listener:error())
print(listener:bind(HOST, 0), listener:errno(), listener:error(), listener:peer())
local name = listener:name()
print(name.host, name.family, name.type, name.protocol, tostring(name) == HOST .. ':' .. name.port)
print((socket.tcp_connect(HOST, name.port)))
print(errno() == errno.ECONNREFUSED, listener:listen(), listener:accept(), listener:errno() == errno.EAGAIN)
try(listener.read)
try(listener.read, {})

print('-- options')
print(listener:setsockopt('socket', 'SO_KEEPALIVE', true), listener:getsockopt('SOL_SOCKET', 'SO_KEEPALIVE') > 0)
print(listener:getsockopt('tcp', 'TCP_NODELAY'), listener:setsockopt(6, 'TCP_NODELAY', 1))
print(listener:setsockopt(nil, 'TCP_NODELAY', 1), errno() == errno.EINVAL)
try(listener.setsockopt, listener, 'socket', 'SO_TYPE', 1)
try(listener.getsockopt, listener, 'socket', 'TCP_NODELAY')
print(listener:linger(true, 3))
print(listener:linger())
print(listener:linger(false))

print('-- streams')
local client = tcp()
print(client:sysconnect(HOST, name.port) or errno() == errno.EINPROGRESS, client:writable(60), listener:readable(60))
local peer, from = listener:accept()
print(from.host, from.port == client:name().port, peer:nonblock())
print(peer:sysread(), peer:errno() == errno.EAGAIN, peer:recv(), peer:readable(0), peer:errno() == errno.ETIMEDOUT)
print(peer:wait(60), socket.iowait(peer:fd(), 'r', 0) == '', socket.iowait(peer:fd(), 3), socket.iowait(peer:fd(), 1, -1))
try(socket.iowait, peer:fd(), 'x')
print(client:send('abcdef'), peer:readable(60), peer:recv(2, 'MSG_PEEK'), peer:recv(2), peer:sysread(1))
print(socket.iowait(peer:fd(), 'R', 60), peer:wait(), peer:recvfrom())
print(peer:recv(1, 'MSG_NONSENSE'), peer:errno() == errno.EINVAL)
print(client:syswrite('one;two'), client:write(',three'), client:write(''))
print(peer:read(';'), peer:read({line = {'x', ','}, unknown = 1}), peer:read({size = 2, delimiter = '!'}), peer:read(0))
print(peer:read(100, 0.001))
print(peer:errno() == errno.ETIMEDOUT, errno.strerror(peer:errno()))
try(peer.read, peer, -1)
try(peer.sysread, peer, -1)
try(peer.read, peer)
try(peer.syswrite, peer, 1)
print(client:shutdown('W'), peer:read(100), peer:read(1) == '', peer:sysread() == '')
print(client:send('x'), client:errno() == errno.EPIPE, client:write('x'), client:errno() == errno.EPIPE)
local reader = fiber.new(try, client.read, client, 1)
reader:set_joinable(true)
fiber.yield()
print(client:close())
reader:join()
try(client.close, client)
try(client.errno, client)
peer:close()
listener:close()

print('-- datagrams')
local receiver, sender = socket('AF_INET', 'SOCK_DGRAM', 'udp'), socket('AF_INET', 'SOCK_DGRAM', 'udp')
print(receiver:bind(HOST), receiver:recvfrom(), receiver:errno() == errno.EAGAIN)
local port = receiver:name().port
print(sender:sendto(HOST, port, ('x'):rep(9000)), sender:sendto(HOST, port, 'cut short'), sender:sendto(HOST, port))
print(receiver:readable(60), #receiver:recv(), receiver:readable(60))
local data, source = receiver:recvfrom(3)
print(data, source.host, source.port == sender:name().port, receiver:recv())

print('-- servers')
local path = os.tmpname()
os.remove(path)
local server = socket.tcp_server('unix/', path, {
    name = 'echo',
    unknown = {},
    prepare = function(s) print(type(s:fd()), s:setsockopt('socket', 'SO_RCVBUF', 8192)) end,
    handler = function(s, address) s:write(fiber.self():name() .. ' ' .. address.family .. ' ' .. s:read(2)) end,
})
client = socket.tcp_connect('unix/', path)
print(errno(), client:write('hi'), client:read(100), server:name().port == path)
print(socket.tcp_server('unix/', path, print) == nil, errno() == errno.EADDRINUSE)
print(server:close(), io.open(path) == nil, (socket.tcp_connect('unix/', path)))
try(server.close, server)
try(socket.tcp_server, HOST, 0, {})
print(socket.tcp_server('unix/', ('a'):rep(200), print) == nil, errno() == errno.ENOBUFS)
for _, options in ipairs({{handler = type}, {handler = type, prepare = function() end}}) do
    server = socket.tcp_server(HOST, 0, options)
    client = socket.tcp_connect(HOST, server:name().port)
    print(server:getsockopt('socket', 'SO_REUSEADDR') > 0, server:getsockopt('tcp', 'TCP_NODELAY'),
        client:getsockopt('tcp', 'TCP_NODELAY'), server:close())
end
local found = socket.getaddrinfo(HOST, '80', {type = 'SOCK_DGRAM', flags = {'AI_NUMERICHOST'}, unknown = 1})[1]
print(found.host, found.port, found.protocol, (socket.getaddrinfo(HOST, 80, {type = 'WRONG'})))

print('-- as LuaSocket')
local master = socket.tcp()
print(tostring(master):match('%S+'), master:setoption('reuseaddr', true), master:bind(HOST, 0), master:bind(HOST, 0))
print(master:listen(), tostring(master):match('%S+'), master:settimeout(0), master:accept())
local host, service, family = master:getsockname()
client = socket.tcp()
print(host, type(service), family, client:connect(host, service), master:settimeout(60))
peer = master:accept()
print(client:send('__line\nfourrest__', 3, 15), peer:receive('*l', '>'), peer:receive(4), client:close())
print(peer:receive('*a'), peer:receive('*a', 'prefix'))
print(peer:receive(1))
print(peer:close(), master:close())
master = socket.bind(HOST, 0)
client = socket.connect(master:getsockname())
print(tostring(client):match('%S+'), client:settimeout(0), client:receive())
os.exit(0)
