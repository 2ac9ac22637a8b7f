/* The calls on a stream that is a socket. The Lua modules check the arguments and resolve names. */
#include <netinet/in.h>

#include "lua/io/address.h"
#include "lua/io/parts.h"
#include "lua/io/stream.h"
#include "os/descriptors.h"

/* socket_open(family, type) -> stream, or nil, err */
static int open_socket(lua_State *L)
{
    static const struct io_method method = IO_METHOD("socket", "", 0);
    struct runtime *runtime = runtime_of(L);
    int family = (int)luaL_checkinteger(L, 1);
    int type = (int)luaL_checkinteger(L, 2);
    struct lua_stream *stream = stream_push(L, runtime, EV_READ | EV_WRITE);
    int failure = socket_open(&stream->core.descriptor, &runtime->scheduler.loop, family, type);
    return failure == 0 ? 1 : stream_return(L, stream, &method, failure);
}

static int run(lua_State *L, const struct io_method *method, int timeout_index,
               int (*step)(lua_State *, struct lua_call *))
{
    struct lua_stream *stream = stream_check_open(L, method);
    nanos timeout = stream_timeout(L, stream, timeout_index, method);
    struct lua_call call = stream_begin(L, stream, method, timeout, step);
    return call_run(L, &call);
}

static int connect_step(lua_State *L, struct lua_call *call)
{
    struct descriptor *descriptor = &call->stream->core.descriptor;
    struct socket_address address;
    int result = call->core.queue != NULL ? EINPROGRESS : descriptor_begin(descriptor, &call->core);
    if (result == 0)
        result = address_read(L, 2, &address);
    if (result == 0 && connect(descriptor->fd, &address.any, address.size) != 0)
        result = errno == EISCONN ? 0 : errno;
    if (result == EINPROGRESS || result == EALREADY)
        result = socket_await_connection(descriptor, &call->core);
    return stream_conclude(L, call, result);
}

/* socket_connect(stream, host, port, timeout) -> true, or nil, err
 * After a timeout it may be called again. It fails with EAGAIN if a Unix socket's queue is full. */
static int connect_socket(lua_State *L)
{
    static const struct io_method method = IO_METHOD("socket.tcp_connect", "", 0);
    return run(L, &method, 4, connect_step);
}

/* socket_bind(stream, host, port) -> true, or nil, err */
static int bind_socket(lua_State *L)
{
    static const struct io_method method = IO_METHOD("bind", "", 0);
    struct lua_stream *stream = stream_check_open(L, &method);
    struct socket_address address;
    int failure = address_read(L, 2, &address);
    if (failure == 0)
        failure = socket_bind(&stream->core.descriptor, &address);
    return stream_return(L, stream, &method, failure);
}

static int return_result(lua_State *L, struct lua_stream *stream, const struct io_method *method,
                         int result)
{
    return stream_return(L, stream, method, result == 0 ? 0 : errno);
}

/* socket_listen(stream [, backlog]) -> true, or nil, err */
static int listen_on_socket(lua_State *L)
{
    static const struct io_method method = IO_METHOD("listen", "", 0);
    struct lua_stream *stream = stream_check_open(L, &method);
    int backlog = (int)luaL_optinteger(L, 2, SOMAXCONN);
    return return_result(L, stream, &method, listen(stream->core.descriptor.fd, backlog));
}

static int accept_step(lua_State *L, struct lua_call *call)
{
    struct lua_stream *accepted = lua_touserdata(L, -1);
    struct socket_address from;
    int result = socket_accept(&call->stream->core.descriptor, &call->core,
                               &accepted->core.descriptor, &from);
    if (result != 0)
        return stream_wait_or_fail(L, call, result);
    call->stream->failure = 0;
    address_push(L, &from.any, from.size);
    return 2;
}

/* socket_accept(stream, timeout) -> stream, address, or nil, err */
static int accept_connection(lua_State *L)
{
    static const struct io_method method = IO_METHOD("accept", "", 0);
    lua_settop(L, 2);
    stream_push(L, runtime_of(L), EV_READ | EV_WRITE);
    return run(L, &method, 2, accept_step);
}

static int send_step(lua_State *L, struct lua_call *call)
{
    struct socket_address to;
    int result = address_read(L, 2, &to);
    size_t size;
    const char *bytes = luaL_checklstring(L, 4, &size);
    if (result == 0)
        result = socket_send_to(&call->stream->core.descriptor, &call->core, bytes, size, &to);
    return stream_conclude(L, call, result);
}

/* socket_send_to(stream, host, port, data, timeout) -> true, or nil, err */
static int send_to(lua_State *L)
{
    static const struct io_method method = IO_METHOD("udp:sendto", "", 0);
    return run(L, &method, 5, send_step);
}

static int receive_step(lua_State *L, struct lua_call *call)
{
    struct lua_stream *stream = call->stream;
    if (stream->is_copying)
        vm_check_can_switch(L, runtime_of(L));
    struct socket_address from;
    int result = socket_receive_from(&stream->core, &call->core, lua_tointeger(L, 2), &from);
    if (result != 0)
        return stream_wait_or_fail(L, call, result);
    stream->failure = 0;
    size_t size = buffer_size(&stream->core.input);
    stream_push_input(L, stream, size, size);
    address_push(L, &from.any, from.size);
    return 2;
}

/* socket_receive_from(stream, size, timeout) -> data, address, or nil, err */
static int receive_from(lua_State *L)
{
    static const struct io_method method = IO_METHOD("udp:recvfrom", "", 0);
    return run(L, &method, 3, receive_step);
}

/* socket_address(stream, is_peers [, is_quiet]) -> address, or nil, err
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
    int fd = stream->core.descriptor.fd;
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

/* socket_shutdown(stream, stops_reading, stops_writing) -> true, or nil, err */
static int shut_down(lua_State *L)
{
    static const struct io_method method = IO_METHOD("stream:shutdown", "([how])", 0);
    struct lua_stream *stream = stream_check_open(L, &method);
    int directions = (lua_toboolean(L, 2) ? EV_READ : 0) | (lua_toboolean(L, 3) ? EV_WRITE : 0);
    return stream_return(L, stream, &method,
                         stream_shut_down(&stream->core, directions & stream->directions));
}

/* An option is one int, or two for SO_LINGER. */
enum { MOST_OPTION_VALUES = 2 };

/* socket_set_option(stream, level, option, value [, value]) -> true, or nil, err */
static int set_option(lua_State *L)
{
    static const struct io_method method = IO_METHOD("stream:setsockopt", "", 0);
    struct lua_stream *stream = stream_check_open(L, &method);
    int level = (int)luaL_checkinteger(L, 2);
    int option = (int)luaL_checkinteger(L, 3);
    int values[MOST_OPTION_VALUES] = {(int)luaL_checkinteger(L, 4), (int)lua_tointeger(L, 5)};
    socklen_t size = lua_isnoneornil(L, 5) ? sizeof(int) : sizeof(values);
    return return_result(L, stream, &method,
                         setsockopt(stream->core.descriptor.fd, level, option, values, size));
}

/* socket_get_option(stream, level, option) -> value [, value], or nil, err */
static int get_option(lua_State *L)
{
    static const struct io_method method = IO_METHOD("stream:getsockopt", "", 0);
    struct lua_stream *stream = stream_check_open(L, &method);
    int level = (int)luaL_checkinteger(L, 2);
    int option = (int)luaL_checkinteger(L, 3);
    int values[MOST_OPTION_VALUES] = {0};
    socklen_t size = sizeof(values);
    if (getsockopt(stream->core.descriptor.fd, level, option, values, &size) != 0)
        return stream_return(L, stream, &method, errno);
    stream->failure = 0;
    lua_pushinteger(L, values[0]);
    if (size < sizeof(values))
        return 1;
    lua_pushinteger(L, values[1]);
    return 2;
}

void socket_functions_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {
        {"socket_open", open_socket},        {"socket_bind", bind_socket},
        {"socket_listen", listen_on_socket}, {"socket_address", get_address},
        {"socket_shutdown", shut_down},      {"socket_set_option", set_option},
        {"socket_get_option", get_option},   {NULL, NULL},
    };
    static const struct waiting_function waiting_functions[] = {
        {"socket_connect", connect_socket, .parameters = 7, .results = 2},
        {"socket_accept", accept_connection, .parameters = 4, .results = 2},
        {"socket_send_to", send_to, .parameters = 7, .results = 2},
        {"socket_receive_from", receive_from, .parameters = 4, .results = 2},
        {0},
    };
    runtime_set_functions(L, runtime, functions);
    driver_set_functions(L, runtime, waiting_functions);
}
