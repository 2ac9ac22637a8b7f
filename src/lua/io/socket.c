/* The system calls on a stream that is a socket, for every socket API. None waits: one that would
 * have to returns false and its errno, and its caller waits with `readable` or `writable`. Any
 * other failure is nil, err. The Lua modules check the arguments and resolve names. */
#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "io/peer.h"
#include "lua/io/address.h"
#include "lua/io/parts.h"
#include "lua/io/stream.h"

enum { LARGEST_UDP_DATAGRAM = 65535, LONGEST_TEXT_OPTION = 256, MOST_ACCEPTS = 64 };

static const struct io_method plain = IO_METHOD("socket", "", 0);

static int check_int(lua_State *L, int index)
{
    return (int)luaL_checkinteger(L, index);
}

static int fd_of(const struct lua_stream *stream)
{
    return stream->core.descriptor.fd;
}

static int failure_of(ssize_t result)
{
    return result < 0 ? errno : 0;
}

/* As stream_return, but having to wait is common, and not worth an error object. */
static int conclude(lua_State *L, struct lua_stream *stream, const struct io_method *method,
                    int failure)
{
    if (failure != EAGAIN && failure != EINPROGRESS && failure != EINTR)
        return stream_return(L, stream, method, failure);
    stream->failure = failure;
    lua_pushboolean(L, false);
    lua_pushinteger(L, failure);
    return 2;
}

/* Comes before the descriptor is made, so that running out of memory leaks none. */
static struct lua_stream *push_stream(lua_State *L)
{
    return stream_push(L, runtime_of(L), EV_READ | EV_WRITE);
}

static int own_socket(struct lua_stream *stream, int fd)
{
    return descriptor_open(&stream->core.descriptor, &stream->runtime->loop, fd, DESCRIPTOR_SOCKET,
                           false);
}

/* socket_open(family, type [, protocol]) -> stream
 * A caller who names the protocol gets the system's defaults, and not ours. */
static int open_socket(lua_State *L)
{
    int family = check_int(L, 1);
    int type = check_int(L, 2);
    bool is_bare = !lua_isnoneornil(L, 3);
    struct lua_stream *stream = push_stream(L);
    int fd = os_socket(family, type, is_bare ? check_int(L, 3) : 0);
    int failure = fd < 0 ? errno : own_socket(stream, fd);
    if (failure != 0)
        return stream_return(L, stream, &plain, failure);
    if (!is_bare && family != AF_UNIX && type == SOCK_STREAM)
        os_set_tcp_defaults(fd);
    stream->core.descriptor.peer_place = PEER_ANY;
    return 1;
}

/* socket_pair(family, type, protocol) -> stream, stream */
static int open_pair(lua_State *L)
{
    struct lua_stream *first = push_stream(L);
    struct lua_stream *second = push_stream(L);
    int ends[2];
    if (socketpair(check_int(L, 1), check_int(L, 2), check_int(L, 3), ends) != 0)
        return stream_return(L, first, &plain, errno);
    for (int i = 0; i < 2; i++) {
        fcntl(ends[i], F_SETFD, FD_CLOEXEC);
        os_set_blocking(ends[i], false);
    }
    int failure = own_socket(first, ends[0]);
    int second_failure = own_socket(second, ends[1]);
    if (failure == 0 && second_failure == 0)
        return 2;
    descriptor_close(&first->core.descriptor);
    descriptor_close(&second->core.descriptor);
    return stream_return(L, first, &plain, failure != 0 ? failure : second_failure);
}

/* socket_adopt(fd) -> a stream that owns it, whatever its kind */
static int adopt(lua_State *L)
{
    int fd = check_int(L, 1);
    struct lua_stream *stream = push_stream(L);
    struct loop *loop = &stream->runtime->loop;
    if (fcntl(fd, F_GETFD) < 0 || loop_owns(loop, fd))
        return stream_return(L, stream, &plain, EBADF);
    /* Foreign until it has worked, so that a failure leaves it open. */
    struct descriptor *descriptor = &stream->core.descriptor;
    int failure = descriptor_open(descriptor, loop, fd, descriptor_classify(fd), true);
    descriptor->is_foreign = false;
    return failure == 0 ? 1 : stream_return(L, stream, &plain, failure);
}

/* socket_disown(stream): closing it will leave the descriptor open. */
static int disown(lua_State *L)
{
    struct descriptor *descriptor = &stream_check_open(L, &plain)->core.descriptor;
    descriptor->is_foreign = true;
    descriptor->sender->is_shared = true;
    return 0;
}

/* socket_fd(value) -> the descriptor of an open stream, false for a closed one, and else nothing */
static int get_fd(lua_State *L)
{
    const struct lua_stream *stream = stream_test(L, 1);
    if (stream == NULL)
        return 0;
    if (fd_of(stream) < 0)
        lua_pushboolean(L, false);
    else
        lua_pushinteger(L, fd_of(stream));
    return 1;
}

/* socket_nonblock(stream [, is_on]) -> is_on */
static int nonblock(lua_State *L)
{
    struct lua_stream *stream = stream_check_open(L, &plain);
    if (!lua_isnoneornil(L, 2))
        os_set_blocking(fd_of(stream), !lua_toboolean(L, 2));
    int flags = fcntl(fd_of(stream), F_GETFL);
    if (flags < 0)
        return stream_return(L, stream, &plain, errno);
    lua_pushboolean(L, flags & O_NONBLOCK);
    return 1;
}

static enum peer_place locate_peer(const struct lua_stream *stream, const struct socket_address *to)
{
    peer_note_port(fd_of(stream));
    return peer_locate(fd_of(stream), &to->peer);
}

/* socket_connect(stream, host, port) -> true. EAGAIN means that a Unix socket's queue is full. */
static int connect_socket(lua_State *L)
{
    struct socket_address to;
    int failure = address_read(L, 2, &to);
    struct lua_stream *stream = stream_check_open(L, &plain);
    if (failure == 0) {
        failure = failure_of(connect(fd_of(stream), &to.any, to.size));
        stream->core.descriptor.peer_place = locate_peer(stream, &to);
    }
    return conclude(L, stream, &plain, failure);
}

/* socket_bind(stream, host, port) -> true */
static int bind_socket(lua_State *L)
{
    struct socket_address to;
    int failure = address_read(L, 2, &to);
    struct lua_stream *stream = stream_check_open(L, &plain);
    if (failure == 0) {
        failure = failure_of(bind(fd_of(stream), &to.any, to.size));
        peer_note_port(fd_of(stream));
    }
    return stream_return(L, stream, &plain, failure);
}

/* socket_listen(stream [, backlog]) -> true */
static int listen_on_socket(lua_State *L)
{
    struct lua_stream *stream = stream_check_open(L, &plain);
    /* Not SOMAXCONN, which is 128 in musl. The system lowers it to its own limit. */
    int backlog = (int)luaL_optinteger(L, 2, 4096);
    int failure = failure_of(listen(fd_of(stream), backlog));
    peer_note_listener(fd_of(stream));
    return stream_return(L, stream, &plain, failure);
}

/* A connected socket names no sender, and other families have no host and port. */
static void push_sender(lua_State *L, const struct socket_address *from)
{
    int family = from->size >= offsetof(struct sockaddr, sa_data) ? from->any.sa_family : AF_UNSPEC;
    if (family == AF_INET || family == AF_INET6 || family == AF_UNIX)
        address_push(L, &from->any, from->size);
    else
        lua_pushnil(L);
}

/* accept passes on the network error of a connection that has died in the backlog. */
static bool is_clients_failure(int failure)
{
#ifdef ENONET
    if (failure == ENONET)
        return true;
#endif
    return failure == ECONNABORTED || failure == EPROTO || failure == ENOPROTOOPT ||
           failure == EOPNOTSUPP || failure == ENETDOWN || failure == ENETUNREACH ||
           failure == EHOSTDOWN || failure == EHOSTUNREACH;
}

/* socket_accept(stream) -> stream, address */
static int accept_connection(lua_State *L)
{
    static const struct io_method method = IO_METHOD("accept", "", 0);
    struct lua_stream *accepted = push_stream(L);
    struct lua_stream *listener = stream_check_open(L, &method);
    struct socket_address from;
    int failure = ECONNABORTED;
    /* Bounded, since some of those errors can also be the listener's own, and last. */
    for (int attempt = 0; attempt < MOST_ACCEPTS && is_clients_failure(failure); attempt++) {
        from.size = sizeof(from.storage);
        int fd = os_accept(fd_of(listener), &from.any, &from.size);
        failure = fd < 0 ? errno : own_socket(accepted, fd);
    }
    if (failure != 0)
        return conclude(L, listener, &method, failure);
    accepted->core.descriptor.sender->is_accepted = true;
    accepted->core.descriptor.peer_place = peer_locate(fd_of(accepted), &from.peer);
    listener->failure = 0;
    push_sender(L, &from);
    return 2;
}

/* socket_send(stream, data, flags [, host, port]) -> count */
static int send_bytes(lua_State *L)
{
    static const struct io_method method = IO_METHOD("udp:sendto", "", 0);
    size_t size;
    const char *bytes = luaL_checklstring(L, 2, &size);
    int flags = check_int(L, 3) | MSG_NOSIGNAL;
    struct socket_address to = {.size = 0};
    int failure = lua_isnoneornil(L, 4) ? 0 : address_read(L, 4, &to);
    struct lua_stream *stream = stream_check_open(L, &method);
    if (failure != 0)
        return conclude(L, stream, &method, failure);
    ssize_t count = sendto(fd_of(stream), bytes, size, flags, to.size ? &to.any : NULL, to.size);
    if (count < 0)
        return conclude(L, stream, &method, errno);
    struct descriptor *descriptor = &stream->core.descriptor;
    if (to.size > 0 && descriptor->peer_place == PEER_ANY && locate_peer(stream, &to) != PEER_LOCAL)
        descriptor->peer_place = PEER_OUTSIDE;
    fd_watch_note_use(&descriptor->watch);
    stream->failure = 0;
    stream->core.has_written = true;
    lua_pushinteger(L, count);
    return 1;
}

/* At least that of the next datagram, even if it arrives only after this call. */
static size_t datagram_room(int fd)
{
    int waiting = 0;
    ioctl(fd, FIONREAD, &waiting);
    return waiting > LARGEST_UDP_DATAGRAM ? (size_t)waiting : LARGEST_UDP_DATAGRAM;
}

/* Puts up to `size` bytes into the empty `input`. With no `from` it is read(2), which takes any
 * descriptor. Returns 0 or an errno. */
static int fill(int fd, struct buffer *input, size_t size, int flags, struct socket_address *from)
{
    if (!buffer_reserve(input, size + 1))
        return ENOMEM;
    char *room = input->memory + input->end;
    ssize_t count = from == NULL ? read(fd, room, size)
                                 : recvfrom(fd, room, size, flags, &from->any, &from->size);
    int failure = failure_of(count);
    /* MSG_TRUNC gives the size before the cut. */
    input->end += count < 0 ? 0 : (size_t)count < size ? (size_t)count : size;
    buffer_take(input, 0);
    return failure;
}

/* socket_receive(stream, size or nil for a whole datagram [, flags]) -> data, sender
 * With no flags it is read(2). What `read` has buffered comes first, and it reads nothing ahead. */
static int receive(lua_State *L)
{
    static const struct io_method method = IO_METHOD("udp:recvfrom", "", 0);
    struct lua_stream *stream = stream_check_open(L, &method);
    struct buffer *input = &stream->core.input;
    int fd = fd_of(stream);
    size_t size = lua_isnil(L, 2) ? datagram_room(fd) : (size_t)luaL_checkinteger(L, 2);
    int flags = (int)lua_tointeger(L, 3);
    bool is_read = lua_isnoneornil(L, 3);
    bool is_buffered = buffer_size(input) > 0;
    struct socket_address from = {.size = is_buffered || is_read ? 0 : sizeof(from.storage)};
    if (stream->is_copying)
        vm_check_can_switch(L, runtime_of(L));
    if (is_buffered && (flags & MSG_OOB)) {
        char urgent;
        if (recv(fd, &urgent, 1, flags) < 0)
            return conclude(L, stream, &method, errno);
        lua_pushlstring(L, &urgent, 1);
        return 1;
    }
    stream->failure = is_buffered ? 0 : fill(fd, input, size, flags, is_read ? NULL : &from);
    if (stream->failure != 0)
        return conclude(L, stream, &method, stream->failure);
    size_t kept = buffer_size(input) < size ? buffer_size(input) : size;
    stream_push_input(L, stream, is_buffered && (flags & MSG_PEEK) ? 0 : kept, kept);
    push_sender(L, &from);
    return 2;
}

/* socket_address(stream, is_peers [, is_quiet]) -> address
 * A quiet call leaves stream:errno() as it is. */
static int get_address(lua_State *L)
{
    static const struct io_method methods[] = {
        IO_METHOD("stream:name", "()", 0),
        IO_METHOD("stream:peer", "()", 0),
    };
    bool is_peers = lua_toboolean(L, 2);
    bool is_quiet = lua_toboolean(L, 3);
    struct lua_stream *stream = stream_check_open(L, &methods[is_peers]);
    int fd = fd_of(stream);
    struct socket_address address = {.size = sizeof(address.storage)};
    int type = 0;
    if ((is_peers ? getpeername : getsockname)(fd, &address.any, &address.size) != 0)
        return is_quiet ? 0 : stream_return(L, stream, &methods[is_peers], errno);
    getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof(type)});
    int protocol = os_socket_protocol(fd, address.any.sa_family, type);
    if (!is_quiet)
        stream->failure = 0;
    address_push(L, &address.any, address.size);
    address_add_kind(L, type, protocol);
    return 1;
}

/* socket_shutdown(stream, stops_reading, stops_writing) -> true */
static int shut_down(lua_State *L)
{
    static const struct io_method method = IO_METHOD("stream:shutdown", "([how])", 0);
    struct lua_stream *stream = stream_check_open(L, &method);
    int directions = (lua_toboolean(L, 2) ? EV_READ : 0) | (lua_toboolean(L, 3) ? EV_WRITE : 0);
    return stream_return(L, stream, &method,
                         stream_shut_down(&stream->core, directions & stream->directions));
}

/* socket_set_option(stream, level, option, value [, value]) -> true
 * An option is a text, an int, or two ints as for SO_LINGER. */
static int set_option(lua_State *L)
{
    static const struct io_method method = IO_METHOD("stream:setsockopt", "", 0);
    struct lua_stream *stream = stream_check_open(L, &method);
    int ints[] = {(int)lua_tointeger(L, 4), (int)lua_tointeger(L, 5)};
    size_t size = lua_isnoneornil(L, 5) ? sizeof(int) : sizeof(ints);
    const void *value = ints;
    if (lua_type(L, 4) == LUA_TSTRING)
        value = lua_tolstring(L, 4, &size);
    int result =
        setsockopt(fd_of(stream), check_int(L, 2), check_int(L, 3), value, (socklen_t)size);
    return stream_return(L, stream, &method, failure_of(result));
}

/* socket_get_option(stream, level, option [, is_text]) -> value [, value] */
static int get_option(lua_State *L)
{
    static const struct io_method method = IO_METHOD("stream:getsockopt", "", 0);
    struct lua_stream *stream = stream_check_open(L, &method);
    bool is_text = lua_toboolean(L, 4);
    union {
        char text[LONGEST_TEXT_OPTION];
        int ints[2];
    } value = {{0}};
    socklen_t size = is_text ? sizeof(value.text) : sizeof(value.ints);
    if (getsockopt(fd_of(stream), check_int(L, 2), check_int(L, 3), &value, &size) != 0)
        return stream_return(L, stream, &method, errno);
    stream->failure = 0;
    if (is_text) {
        lua_pushlstring(L, value.text, size);
        return 1;
    }
    lua_pushinteger(L, value.ints[0]);
    if (size < sizeof(value.ints))
        return 1;
    lua_pushinteger(L, value.ints[1]);
    return 2;
}

void socket_functions_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {
        {"socket_open", open_socket},
        {"socket_pair", open_pair},
        {"socket_adopt", adopt},
        {"socket_disown", disown},
        {"socket_fd", get_fd},
        {"socket_nonblock", nonblock},
        {"socket_connect", connect_socket},
        {"socket_bind", bind_socket},
        {"socket_listen", listen_on_socket},
        {"socket_accept", accept_connection},
        {"socket_send", send_bytes},
        {"socket_receive", receive},
        {"socket_address", get_address},
        {"socket_shutdown", shut_down},
        {"socket_set_option", set_option},
        {"socket_get_option", get_option},
        {NULL, NULL},
    };
    runtime_set_functions(L, runtime, functions);
}
