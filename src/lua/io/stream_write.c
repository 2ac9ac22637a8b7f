/* The methods that write a stream. */
#include "lua/io/parts.h"
#include "lua/io/stream.h"
#include "lua/vm/errors.h"

/* The error tells how much went out, whether it is returned or raised. */
static OUT_OF_LINE int fail(lua_State *L, const struct lua_call *call, int failure)
{
    struct runtime *runtime = call->stream->runtime;
    enum wait_status status = call->core.status;
    /* A deadline may have passed while the fiber was computing. */
    runtime_check_cancellation(runtime);
    bool is_cancelled = status == WAIT_CANCELLED ||
                        (status == WAIT_TIMED_OUT && fiber_cancellation(call->core.self) != 0);
    call->stream->failure = failure;
    stream_mark_region(call->stream, failure);
    if (is_cancelled)
        error_push(L, runtime, "FiberIsCancelled", "fiber is cancelled");
    else
        stream_wait_or_fail(L, call, failure);
    lua_pushinteger(L, (lua_Integer)call->write.written);
    lua_setfield(L, -2, "written");
    if (is_cancelled)
        error_raise_top(L, runtime);
    return 2;
}

static int return_count(lua_State *L, const struct lua_call *call)
{
    call->stream->failure = 0;
    lua_pushinteger(L, (lua_Integer)call->write.written);
    return 1;
}

static FLATTENED int write_step(lua_State *L, struct lua_call *call)
{
    int result = stream_write(&call->stream->core, &call->core, &call->write);
    if (likely(result == 0))
        return return_count(L, call);
    return result == IO_WAIT ? IO_WAIT : fail(L, call, result);
}

/* For the string at index 2. */
static ALWAYS_INLINE struct lua_call begin(lua_State *L, struct lua_stream *stream,
                                           const struct io_method *method, nanos timeout)
{
    struct lua_call call = stream_begin(L, stream, method, timeout, write_step);
    call.write.bytes = lua_tolstring(L, 2, &call.write.size);
    if (unlikely(call.write.bytes == NULL)) {
        argument_fail(L, stream->runtime, &method->usage, "data must be a string, got %s",
                      argument_describe(L, 2));
    }
    /* What print and io.write have buffered was written first. */
    if (unlikely(stream->core.descriptor.is_foreign))
        descriptor_flush_stdio();
    return call;
}

/* The fast path, which LuaJIT also calls through the FFI. */
static int append(struct lua_stream *stream, const char *bytes, size_t size)
{
    if (unlikely(stream->core.descriptor.fd < 0 || stream->core.is_writing) ||
        !sender_append(stream->core.descriptor.sender, bytes, size))
        return false;
    stream->failure = 0;
    return true;
}

static const struct io_method writing = IO_METHOD("stream:write", "(data [, timeout])", EV_WRITE);

static OUT_OF_LINE FLATTENED int write_slowly(lua_State *L, struct lua_stream *stream)
{
    struct lua_call call = begin(L, stream, &writing, stream_timeout(L, stream, 3, &writing));
    return call_run(L, &call);
}

static FLATTENED int method_write(lua_State *L)
{
    struct lua_stream *stream = stream_check_open(L, &writing);
    size_t size = 0;
    bool may_append = stream->core.descriptor.sender->append_end != 0 && lua_isnoneornil(L, 3);
    const char *bytes = may_append ? lua_tolstring(L, 2, &size) : NULL;
    if (bytes == NULL || !append(stream, bytes, size))
        return write_slowly(L, stream);
    lua_pushinteger(L, (lua_Integer)size);
    return 1;
}

static int method_syswrite(lua_State *L)
{
    static const struct io_method method = IO_METHOD("stream:syswrite", "(data)", EV_WRITE);
    struct lua_stream *stream = stream_check_open(L, &method);
    struct lua_call call = begin(L, stream, &method, 0);
    call.write.is_partial_enough = true;
    int result = stream_write(&stream->core, &call.core, &call.write);
    if (result == 0 || call.write.written > 0)
        return return_count(L, &call);
    return stream_return(L, stream, &method, call.core.status == WAIT_TIMED_OUT ? EAGAIN : result);
}

static int flush_step(lua_State *L, struct lua_call *call)
{
    return stream_conclude(L, call, stream_write(&call->stream->core, &call->core, &call->write));
}

/* flush_stream(stream [, timeout [, syncs]]) -> true, or nil, err. It completes a handshake too. */
static int flush_stream(lua_State *L)
{
    static const struct io_method methods[] = {
        IO_METHOD("stream:flush", "([timeout])", 0),
        IO_METHOD("stream:sync", "()", 0),
    };
    bool syncs = lua_toboolean(L, 3);
    struct lua_stream *stream = stream_check_open(L, &methods[syncs]);
    nanos timeout = stream_timeout(L, stream, 2, &methods[syncs]);
    struct lua_call call = stream_begin(L, stream, &methods[syncs], timeout, flush_step);
    call.write = (struct stream_write){.goal = syncs ? WRITE_AND_SYNC : WRITE_AND_FLUSH};
    return call_run(L, &call);
}

/* set_stream_buffer(stream, size) */
static int set_buffer(lua_State *L)
{
    static const struct io_method method = IO_METHOD("stream:set_buffer", "(size)", EV_WRITE);
    stream_set_buffer(&stream_check_open(L, &method)->core, (size_t)luaL_checkinteger(L, 2));
    return 0;
}

/* is_stream_behind(value) -> whether it is a stream with bytes that the system does not have yet */
static int is_behind(lua_State *L)
{
    struct lua_stream *stream = stream_test(L, 1);
    lua_pushboolean(L, stream != NULL && stream_is_behind(&stream->core));
    return 1;
}

void stream_write_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {
        {"syswrite", method_syswrite},
        {"set_stream_buffer", set_buffer},
        {"is_stream_behind", is_behind},
        {NULL, NULL},
    };
    static const struct waiting_function waits[] = {
        {"write", method_write, .parameters = 3, .results = 2},
        {"flush_stream", flush_stream, .parameters = 3, .results = 2},
        {0},
    };
    runtime_set_functions(L, runtime, functions);
    driver_set_functions(L, runtime, waits);
    lua_pushlightuserdata(L, (void *)append);
    lua_setfield(L, -2, "append_to_stream");
}
