/* The methods that write a stream. */
#include "lua/io/stream.h"
#include "lua/vm/errors.h"

/* The error tells how much went out, whether it is returned or raised. */
static OUT_OF_LINE int fail(lua_State *L, const struct lua_call *call, int failure)
{
    struct runtime *runtime = call->stream->runtime;
    enum wait_status status = call->core.status;
    bool is_cancelled = status == WAIT_CANCELLED ||
                        (status == WAIT_TIMED_OUT && fiber_cancellation(call->core.self) != 0);
    call->stream->failure = failure;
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
    if (unlikely(stream->core.descriptor.is_borrowed))
        descriptor_flush_stdio();
    return call;
}

static FLATTENED int method_write(lua_State *L)
{
    static const struct io_method method =
        IO_METHOD("stream:write", "(data [, timeout])", EV_WRITE);
    struct lua_stream *stream = stream_check_open(L, &method);
    struct lua_call call = begin(L, stream, &method, stream_timeout(L, stream, 3, &method));
    return call_run(L, &call);
}

static int method_syswrite(lua_State *L)
{
    static const struct io_method method = IO_METHOD("stream:syswrite", "(data)", EV_WRITE);
    struct lua_stream *stream = stream_check_open(L, &method);
    struct lua_call call = begin(L, stream, &method, 0);
    int result = stream_write(&stream->core, &call.core, &call.write);
    if (result == 0 || call.write.written > 0)
        return return_count(L, &call);
    return stream_return(L, stream, &method, call.core.status == WAIT_TIMED_OUT ? EAGAIN : result);
}

static int flush_step(lua_State *L, struct lua_call *call)
{
    return stream_conclude(L, call, stream_write(&call->stream->core, &call->core, &call->write));
}

int stream_flush(lua_State *L)
{
    static const struct io_method method = IO_METHOD("stream:flush", "([timeout])", 0);
    struct lua_stream *stream = stream_check_open(L, &method);
    nanos timeout = stream_timeout(L, stream, 2, &method);
    struct lua_call call = stream_begin(L, stream, &method, timeout, flush_step);
    call.write = (struct stream_write){.flushes = true};
    return call_run(L, &call);
}

void stream_add_write_methods(lua_State *L, struct runtime *runtime)
{
    runtime_push_function(L, runtime, method_syswrite);
    lua_setfield(L, -2, "syswrite");
    static const struct waiting_function waits[] = {
        {"write", method_write, .parameters = 4, .results = 2}, {0}};
    driver_set_functions(L, runtime, waits);
}
