/* Waiting until a stream is ready, without reading or writing it. */
#include "lua/io/stream.h"

static int await_step(lua_State *L, struct lua_call *call)
{
    int result = stream_await(&call->stream->core, &call->core, call->method->direction);
    int count = stream_conclude(L, call, result);
    if (count == 2) {
        lua_pushboolean(L, false);
        lua_insert(L, -2);
    }
    return count;
}

static int await_event(lua_State *L, const struct io_method *method)
{
    struct lua_stream *stream = stream_check_open(L, method);
    nanos timeout = stream_timeout(L, stream, 2, method);
    struct lua_call call = stream_begin(L, stream, method, timeout, await_step);
    return call_run(L, &call);
}

static int method_readable(lua_State *L)
{
    static const struct io_method method = IO_METHOD("stream:readable", "([timeout])", EV_READ);
    return await_event(L, &method);
}

static int method_writable(lua_State *L)
{
    static const struct io_method method = IO_METHOD("stream:writable", "([timeout])", EV_WRITE);
    return await_event(L, &method);
}

void stream_add_ready_methods(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg methods[] = {
        {"readable", method_readable},
        {"writable", method_writable},
        {NULL, NULL},
    };
    waiting_set_functions(L, runtime, methods);
}
