/* Bare system calls on a stream's descriptor, for Tarantool's `socket`. None suspends the fiber,
 * and each fails with nil and an errno. The Lua modules check the arguments. */
#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "lua/io/address.h"
#include "lua/io/parts.h"
#include "lua/io/stream.h"
#include "os/descriptors.h"

enum { LARGEST_UDP_DATAGRAM = 65535, LONGEST_TEXT_OPTION = 256 };

static const struct io_method method = IO_METHOD("socket", "", 0);

static int check_int(lua_State *L, int index)
{
    return (int)luaL_checkinteger(L, index);
}

static int check_fd(lua_State *L)
{
    return stream_check_open(L, &method)->core.descriptor.fd;
}

static int fail(lua_State *L, int failure)
{
    lua_pushnil(L);
    lua_pushinteger(L, failure);
    return 2;
}

/* For a system call's result, with errno still its own. */
static int conclude(lua_State *L, ssize_t result)
{
    if (result < 0)
        return fail(L, errno);
    lua_pushinteger(L, result);
    return 1;
}

/* Comes before the descriptor is made, so that running out of memory leaks none. */
static struct descriptor *push_stream(lua_State *L)
{
    return &stream_push(L, runtime_of(L), EV_READ | EV_WRITE)->core.descriptor;
}

static int own_new_socket(lua_State *L, struct descriptor *descriptor, int fd)
{
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    os_set_blocking(fd, false);
    return descriptor_open(descriptor, &runtime_of(L)->scheduler.loop, fd, DESCRIPTOR_SOCKET,
                           false);
}

/* open(family, type, protocol) -> stream */
static int open_socket(lua_State *L)
{
    struct descriptor *descriptor = push_stream(L);
    int fd = socket(check_int(L, 1), check_int(L, 2), check_int(L, 3));
    int failure = fd < 0 ? errno : own_new_socket(L, descriptor, fd);
    return failure == 0 ? 1 : fail(L, failure);
}

/* open_pair(family, type, protocol) -> stream, stream */
static int open_pair(lua_State *L)
{
    struct descriptor *first = push_stream(L);
    struct descriptor *second = push_stream(L);
    int ends[2];
    if (socketpair(check_int(L, 1), check_int(L, 2), check_int(L, 3), ends) != 0)
        return fail(L, errno);
    int failure = own_new_socket(L, first, ends[0]);
    int second_failure = own_new_socket(L, second, ends[1]);
    if (failure == 0 && second_failure == 0)
        return 2;
    descriptor_close(first);
    descriptor_close(second);
    return fail(L, failure != 0 ? failure : second_failure);
}

/* adopt(fd) -> a stream that owns it */
static int adopt(lua_State *L)
{
    int fd = check_int(L, 1);
    struct descriptor *descriptor = push_stream(L);
    struct loop *loop = &runtime_of(L)->scheduler.loop;
    if (fcntl(fd, F_GETFD) < 0 || loop_owns(loop, fd))
        return fail(L, EBADF);
    /* Borrowed until it has worked, so that a failure leaves it open. */
    int failure = descriptor_open(descriptor, loop, fd, descriptor_classify(fd), true);
    descriptor->is_borrowed = false;
    return failure == 0 ? 1 : fail(L, failure);
}

/* disown(stream): closing it will leave the descriptor open. */
static int disown(lua_State *L)
{
    struct descriptor *descriptor = &stream_check_open(L, &method)->core.descriptor;
    descriptor->is_borrowed = true;
    descriptor->sender->is_shared = true;
    return 0;
}

/* fd(value) -> the descriptor of an open stream, false for a closed one, and else nothing */
static int get_fd(lua_State *L)
{
    const struct lua_stream *stream = stream_test(L, 1);
    if (stream == NULL)
        return 0;
    if (stream->core.descriptor.fd < 0)
        lua_pushboolean(L, false);
    else
        lua_pushinteger(L, stream->core.descriptor.fd);
    return 1;
}

/* nonblock(stream [, is_on]) -> is_on */
static int nonblock(lua_State *L)
{
    int fd = check_fd(L);
    if (!lua_isnoneornil(L, 2))
        os_set_blocking(fd, !lua_toboolean(L, 2));
    int flags = fcntl(fd, F_GETFL);
    if (flags < 0)
        return fail(L, errno);
    lua_pushboolean(L, flags & O_NONBLOCK);
    return 1;
}

/* connect(stream, host, port) -> 0 */
static int connect_socket(lua_State *L)
{
    struct socket_address to;
    int failure = address_read(L, 2, &to);
    return failure != 0 ? fail(L, failure) : conclude(L, connect(check_fd(L), &to.any, to.size));
}

/* bind(stream, host, port) -> 0 */
static int bind_socket(lua_State *L)
{
    struct socket_address to;
    int failure = address_read(L, 2, &to);
    return failure != 0 ? fail(L, failure) : conclude(L, bind(check_fd(L), &to.any, to.size));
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

/* accept(stream) -> stream, address */
static int accept_connection(lua_State *L)
{
    struct descriptor *accepted = push_stream(L);
    accepted->is_accepted = true;
    struct socket_address from = {.size = sizeof(from.storage)};
    int fd = os_accept(check_fd(L), &from.any, &from.size);
    int failure = fd < 0 ? errno : own_new_socket(L, accepted, fd);
    if (failure != 0)
        return fail(L, failure);
    push_sender(L, &from);
    return 2;
}

/* send(stream, data, flags [, host, port]) -> count */
static int send_bytes(lua_State *L)
{
    size_t size;
    const char *bytes = luaL_checklstring(L, 2, &size);
    int flags = check_int(L, 3) | MSG_NOSIGNAL;
    if (lua_isnoneornil(L, 4))
        return conclude(L, send(check_fd(L), bytes, size, flags));
    struct socket_address to;
    int failure = address_read(L, 4, &to);
    if (failure != 0)
        return fail(L, failure);
    return conclude(L, sendto(check_fd(L), bytes, size, flags, &to.any, to.size));
}

/* At least that of the next datagram, even if it arrives only after this call. */
static size_t datagram_room(int fd)
{
    int waiting = 0;
    ioctl(fd, FIONREAD, &waiting);
    return waiting > LARGEST_UDP_DATAGRAM ? (size_t)waiting : LARGEST_UDP_DATAGRAM;
}

/* receive(stream, size or nil for a whole datagram [, flags]) -> data, sender
 * With no flags it is read(2). What `read` has buffered comes first, and it reads nothing ahead. */
static int receive(lua_State *L)
{
    struct lua_stream *stream = stream_check_open(L, &method);
    struct buffer *input = &stream->core.input;
    int fd = stream->core.descriptor.fd;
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
            return fail(L, errno);
        lua_pushlstring(L, &urgent, 1);
        return 1;
    }
    if (!is_buffered) {
        if (!buffer_reserve(input, size + 1))
            return fail(L, ENOMEM);
        char *room = input->memory + input->end;
        ssize_t count =
            is_read ? read(fd, room, size) : recvfrom(fd, room, size, flags, &from.any, &from.size);
        if (count < 0) {
            int failure = errno;
            buffer_take(input, 0);
            return fail(L, failure);
        }
        /* MSG_TRUNC gives the size before the cut. */
        input->end += (size_t)count < size ? (size_t)count : size;
    }
    size_t kept = buffer_size(input) < size ? buffer_size(input) : size;
    stream_push_input(L, stream, is_buffered && (flags & MSG_PEEK) ? 0 : kept, kept);
    push_sender(L, &from);
    return 2;
}

/* set_text_option(stream, level, option, text) -> 0 */
static int set_text_option(lua_State *L)
{
    size_t size;
    const char *text = luaL_checklstring(L, 4, &size);
    return conclude(
        L, setsockopt(check_fd(L), check_int(L, 2), check_int(L, 3), text, (socklen_t)size));
}

/* get_text_option(stream, level, option) -> text */
static int get_text_option(lua_State *L)
{
    char text[LONGEST_TEXT_OPTION];
    socklen_t size = sizeof(text);
    if (getsockopt(check_fd(L), check_int(L, 2), check_int(L, 3), text, &size) != 0)
        return fail(L, errno);
    lua_pushlstring(L, text, size);
    return 1;
}

/* raw_socket_calls() -> the functions above */
static int raw_socket_calls(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"open", open_socket},
        {"open_pair", open_pair},
        {"adopt", adopt},
        {"disown", disown},
        {"fd", get_fd},
        {"nonblock", nonblock},
        {"connect", connect_socket},
        {"bind", bind_socket},
        {"accept", accept_connection},
        {"send", send_bytes},
        {"receive", receive},
        {"set_text_option", set_text_option},
        {"get_text_option", get_text_option},
        {NULL, NULL},
    };
    lua_newtable(L);
    runtime_set_functions(L, runtime_of(L), functions);
    return 1;
}

void raw_socket_open(lua_State *L, struct runtime *runtime)
{
    runtime_push_function(L, runtime, raw_socket_calls);
    lua_setfield(L, -2, "raw_socket_calls");
}
