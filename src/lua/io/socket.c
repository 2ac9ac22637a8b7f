/* The calls on a stream that is a socket. The Lua modules check the arguments and resolve names. */
#include <errno.h>
#include <netinet/in.h>

#include "lua/io/address.h"
#include "lua/io/parts.h"
#include "lua/io/stream.h"
#include "lua/vm/errors.h"

/* socket_open(family, type) -> stream, or nil, err */
static int open_socket(lua_State *L)
{
    static const struct stream_method method = STREAM_METHOD("socket", "", 0);
    struct runtime *runtime = runtime_of(L);
    int family = (int)luaL_checkinteger(L, 1);
    int type = (int)luaL_checkinteger(L, 2);
    struct lua_stream *stream = stream_push(L, runtime, EV_READ | EV_WRITE);
    int failure = socket_open(&stream->core.descriptor, &runtime->scheduler.loop, family, type);
    return failure == 0 ? 1 : stream_return(L, stream, &method, failure);
}

static struct io_call begin(lua_State *L, const struct lua_stream *stream,
                            const struct stream_method *method, int timeout_index)
{
    nanos timeout = stream_timeout(L, stream, timeout_index, method);
    return stream_begin(L, stream, method, timeout);
}

/* socket_connect(stream, host, port, timeout) -> true, or nil, err */
static int connect_socket(lua_State *L)
{
    static const struct stream_method method = STREAM_METHOD("socket.tcp_connect", "", 0);
    struct lua_stream *stream = stream_check_open(L, &method);
    struct socket_address address;
    int failure = address_read(L, 2, &address);
    struct io_call call = begin(L, stream, &method, 4);
    if (failure == 0)
        failure = socket_connect(&stream->core.descriptor, &call, &address);
    return stream_end(L, stream, &call, failure) ? stream_return(L, stream, &method, 0) : 2;
}

/* socket_bind(stream, host, port) -> true, or nil, err */
static int bind_socket(lua_State *L)
{
    static const struct stream_method method = STREAM_METHOD("bind", "", 0);
    struct lua_stream *stream = stream_check_open(L, &method);
    struct socket_address address;
    int failure = address_read(L, 2, &address);
    if (failure == 0)
        failure = socket_bind(&stream->core.descriptor, &address);
    return stream_return(L, stream, &method, failure);
}

static int return_result(lua_State *L, struct lua_stream *stream,
                         const struct stream_method *method, int result)
{
    return stream_return(L, stream, method, result == 0 ? 0 : errno);
}

/* socket_listen(stream [, backlog]) -> true, or nil, err */
static int listen_on_socket(lua_State *L)
{
    static const struct stream_method method = STREAM_METHOD("listen", "", 0);
    struct lua_stream *stream = stream_check_open(L, &method);
    int backlog = (int)luaL_optinteger(L, 2, SOMAXCONN);
    return return_result(L, stream, &method, listen(stream->core.descriptor.fd, backlog));
}

/* socket_accept(stream) -> stream, address, or nil, err */
static int accept_connection(lua_State *L)
{
    static const struct stream_method method = STREAM_METHOD("accept", "", 0);
    struct lua_stream *listener = stream_check_open(L, &method);
    struct lua_stream *accepted = stream_push(L, listener->runtime, EV_READ | EV_WRITE);
    struct io_call call = stream_begin(L, listener, &method, FOREVER);
    struct socket_address from;
    int failure =
        socket_accept(&listener->core.descriptor, &call, &accepted->core.descriptor, &from);
    if (stream_end(L, listener, &call, failure))
        address_push(L, &from.any, from.size);
    return 2;
}

/* socket_send_to(stream, host, port, data, timeout) -> true, or nil, err */
static int send_to(lua_State *L)
{
    static const struct stream_method method = STREAM_METHOD("udp:sendto", "", 0);
    struct lua_stream *stream = stream_check_open(L, &method);
    struct socket_address to;
    int failure = address_read(L, 2, &to);
    size_t size;
    const char *bytes = luaL_checklstring(L, 4, &size);
    struct io_call call = begin(L, stream, &method, 5);
    if (failure == 0)
        failure = socket_send_to(&stream->core.descriptor, &call, bytes, size, &to);
    return stream_end(L, stream, &call, failure) ? stream_return(L, stream, &method, 0) : 2;
}

/* socket_receive_from(stream, size, timeout) -> data, address, or nil, err */
static int receive_from(lua_State *L)
{
    static const struct stream_method method = STREAM_METHOD("udp:recvfrom", "", 0);
    struct lua_stream *stream = stream_check_open(L, &method);
    size_t size = (size_t)luaL_checkinteger(L, 2);
    struct io_call call = begin(L, stream, &method, 3);
    if (stream->is_copying)
        vm_check_can_switch(L);
    struct socket_address from;
    if (!stream_end(L, stream, &call, socket_receive_from(&stream->core, &call, size, &from)))
        return 2;
    size = buffer_size(&stream->core.input);
    stream_push_input(L, stream, size, size);
    address_push(L, &from.any, from.size);
    return 2;
}

/* socket_address(stream, is_peers [, is_quiet]) -> address, or nil, err
 * A quiet call leaves stream:errno() as it is. */
static int get_address(lua_State *L)
{
    static const struct stream_method methods[] = {
        STREAM_METHOD("stream:name", "()", 0),
        STREAM_METHOD("stream:peer", "()", 0),
    };
    bool is_peers = lua_toboolean(L, 2);
    bool is_quiet = lua_toboolean(L, 3);
    struct lua_stream *stream = stream_check_open(L, &methods[is_peers]);
    int fd = stream->core.descriptor.fd;
    struct socket_address address = {.size = sizeof(address.storage)};
    int type = 0;
    int protocol = 0;
    if ((is_peers ? getpeername : getsockname)(fd, &address.any, &address.size) != 0)
        return is_quiet ? 0 : stream_return(L, stream, &methods[is_peers], errno);
    getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof(type)});
    getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &(socklen_t){sizeof(protocol)});
    if (!is_quiet)
        stream->failure = 0;
    address_push(L, &address.any, address.size);
    address_add_kind(L, type, protocol);
    return 1;
}

/* socket_shutdown(stream, stops_reading, stops_writing) -> true, or nil, err */
static int shut_down(lua_State *L)
{
    static const struct stream_method method = STREAM_METHOD("stream:shutdown", "([how])", 0);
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
    static const struct stream_method method = STREAM_METHOD("stream:setsockopt", "", 0);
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
    static const struct stream_method method = STREAM_METHOD("stream:getsockopt", "", 0);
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
        {"socket_open", open_socket},          {"socket_connect", connect_socket},
        {"socket_bind", bind_socket},          {"socket_listen", listen_on_socket},
        {"socket_accept", accept_connection},  {"socket_send_to", send_to},
        {"socket_receive_from", receive_from}, {"socket_address", get_address},
        {"socket_shutdown", shut_down},        {"socket_set_option", set_option},
        {"socket_get_option", get_option},     {NULL, NULL},
    };
    runtime_set_functions(L, runtime, functions);
}
