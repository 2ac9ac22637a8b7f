/* A stream whose input Lua code supplies. Its descriptor is only a stand-in. */
#include <fcntl.h>
#include <stdlib.h>

#include "lua/fiber/cond.h"
#include "lua/io/parts.h"
#include "lua/io/stream.h"
#include "lua/vm/errors.h"

enum { AT_COND = 1, AT_ON_ALERT, READ_AHEAD = 64 * 1024 };

/* The supplier adds to the stream's buffer itself, so a read only tells it that more is wanted. */
struct supply {
    struct transport transport;
    struct stream *stream;
    /* Woken when more is wanted, and at the close. */
    struct waitq *supplier;
    bool is_hungry;
    bool is_alerted;
};

static ssize_t ask_for_more(struct transport *transport, char *bytes, size_t size) // NOLINT
{
    (void)bytes, (void)size;
    struct supply *supply = container_of(transport, struct supply, transport);
    if (supply->stream->is_input_stopped || supply->is_alerted)
        return supply->stream->is_input_stopped ? 0 : -SUPPLIER_ALERT;
    supply->is_hungry = true;
    waitq_wake_all(supply->supplier, WAIT_DONE);
    return -EAGAIN;
}

static void close_supplied(struct transport *transport)
{
    struct supply *supply = container_of(transport, struct supply, transport);
    waitq_wake_all(supply->supplier, WAIT_DONE);
    free(supply);
}

/* open_supplied({cond, on_alert}) -> stream, or nil, err */
static int open_supplied(lua_State *L)
{
    static const struct transport_methods methods = {.read = ask_for_more, .close = close_supplied};
    static const struct io_method method = IO_METHOD("fiber.io.follow", "", 0);
    lua_rawgeti(L, 1, AT_COND);
    struct waitq *supplier = cond_waiters(L, lua_gettop(L));
    struct lua_stream *stream = stream_push(L, runtime_of(L), EV_READ);
    lua_pushvalue(L, 1);
    vm_attach(L, -2);
    int fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    int failure = fd < 0 ? errno
                         : descriptor_open(&stream->core.descriptor, &stream->runtime->loop, fd,
                                           DESCRIPTOR_POLLED, false);
    struct supply *supply = failure == 0 ? malloc(sizeof(*supply)) : NULL;
    if (supply == NULL)
        return stream_return(L, stream, &method, failure != 0 ? failure : ENOMEM);
    *supply = (struct supply){{&methods, .has_input = true}, &stream->core, .supplier = supplier};
    stream_add_layer(&stream->core, &supply->transport);
    stream->is_supplied = true;
    return 1;
}

/* supply(stream [, bytes [, is_alerted]]) -> whether it wants more, and how many bytes its
 * readers have taken; or nothing if it is closed.
 * While it is alerted, a read that the buffer does not meet calls `on_alert`, and fails with the
 * error which that returns. Once its input is shut down, it takes no more bytes. */
static int supply_stream(lua_State *L)
{
    struct lua_stream *stream = stream_test(L, 1);
    if (stream == NULL || !stream->is_supplied || stream->core.descriptor.fd < 0)
        return 0;
    struct supply *supply = container_of(stream_transport(&stream->core), struct supply, transport);
    struct buffer *input = &stream->core.input;
    size_t size;
    const char *bytes = lua_tolstring(L, 2, &size);
    if (bytes != NULL && !stream->core.is_input_stopped) {
        if (!buffer_reserve(input, size + 1))
            error_raise(L, stream->runtime, "OutOfMemory", "not enough memory");
        memcpy(input->memory + input->end, bytes, size);
        input->end += size;
        supply->is_alerted = lua_toboolean(L, 3);
        supply->is_hungry = stream->core.is_short = false;
        supply->transport.wake(&supply->transport);
    }
    bool has_room = supply->is_hungry || buffer_size(input) < READ_AHEAD;
    lua_pushboolean(L, has_room && !supply->is_alerted && !stream->core.is_input_stopped);
    lua_pushinteger(L, (lua_Integer)input->taken);
    return 2;
}

bool stream_ask_supplier(lua_State *L)
{
    vm_push_attached(L, 1);
    lua_rawgeti(L, -1, AT_ON_ALERT);
    lua_remove(L, -2);
    lua_call(L, 0, 1);
    if (!lua_isnil(L, -1))
        return true;
    lua_pop(L, 1);
    return false;
}

void stream_supplied_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {
        {"open_supplied", open_supplied}, {"supply", supply_stream}, {NULL, NULL}};
    runtime_set_functions(L, runtime, functions);
}
