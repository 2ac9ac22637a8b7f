/* Waiting until a stream is ready, without reading or writing it. */
#include "lua/io/parts.h"
#include "lua/io/stream.h"
#include "lua/wait/waitable.h"

static int await_step(lua_State *L, struct lua_call *call)
{
    int result = stream_await(&call->stream->core, &call->core, call->method->direction);
    /* With timeout 0 it only looks, as a pool does at an idle connection. */
    if (result > 0 && call->core.has_waited)
        stream_mark_region(call->stream, result);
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

static void *test(lua_State *L, int index)
{
    struct lua_stream *stream = stream_test(L, index);
    return stream != NULL && (stream->directions & EV_READ) ? stream : NULL;
}

static bool is_closed(const struct lua_stream *stream)
{
    return stream->core.descriptor.watch.loop == NULL;
}

/* Reading ahead changes nothing that a reader can tell. */
static bool is_ready(const void *object)
{
    struct lua_stream *stream = (struct lua_stream *)object;
    return is_closed(stream) || stream_is_readable(&stream->core, false, &(int){0});
}

static enum attempt try_now(lua_State *L, void *object, int index, int offer)
{
    (void)L, (void)index, (void)offer;
    return is_closed(object) ? ATTEMPT_CLOSED : is_ready(object) ? ATTEMPT_DONE : ATTEMPT_MUST_WAIT;
}

static void enqueue(void *object, struct fiber *self, struct waiter *waiter)
{
    struct stream *stream = &((struct lua_stream *)object)->core;
    const struct transport *transport = stream_transport(stream);
    int event = transport->lower != NULL ? transport->awaited : EV_READ;
    waitq_add(descriptor_expect(&stream->descriptor, event), self, waiter);
    wait_expect_outside(self);
}

static void pass_over(void *object)
{
    stream_mark_region(object, ETIMEDOUT);
}

static const struct waitable input_arriving = {
    .key = "wait",
    .noun = "readable stream",
    .test = test,
    .is_ready = is_ready,
    .try_now = try_now,
    .enqueue = enqueue,
    .finish = waitable_finish_plainly,
    .pass_over = pass_over,
};

void stream_ready_open(lua_State *L, struct runtime *runtime)
{
    static const struct waiting_function methods[] = {
        {"readable", method_readable, .parameters = 2, .results = 2},
        {"writable", method_writable, .parameters = 2, .results = 2},
        {0},
    };
    driver_set_functions(L, runtime, methods);
    select_add_waitable(L, runtime, &input_arriving);
}
