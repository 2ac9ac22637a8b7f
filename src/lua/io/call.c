#include "lua/io/call.h"

#include "lua/vm/errors.h"

struct io_call call_begin(lua_State *L, struct runtime *runtime, nanos timeout)
{
    static const struct wait_kind any = {.name = "I/O"};
    if (loop_is_forked(&runtime->loop))
        driver_fail(L, runtime, &any, WAIT_CUT_OFF);
    /* Now, as these may raise, and the first step may take something that must be given back. */
    if (timeout != 0) {
        driver_prepare(L, runtime);
        driver_memory(L, runtime, sizeof(struct lua_call));
    }
    return (struct io_call){.self = runtime->scheduler.current, .timeout = timeout};
}

static int wait_as_asked(struct runtime *runtime, const struct io_call *call)
{
    ASSERT(call->timeout > 0);
    if (call->queue != NULL)
        waitq_add(call->queue, call->self, &call->self->wait.own_waiter);
    wait_expect_outside(call->self);
    return driver_wait_for(runtime, call->queue != NULL ? call->timeout : 0);
}

int call_step(lua_State *L, struct runtime *runtime, void *state, enum wait_status status)
{
    struct lua_call *call = state;
    bool has_yielded = call->core.queue == NULL && status == WAIT_TIMED_OUT;
    call->core.status = has_yielded ? WAIT_DONE : status;
    call->core.has_waited = true;
    int count = call->step(L, call);
    return count != IO_WAIT ? count : wait_as_asked(runtime, &call->core);
}

int call_run(lua_State *L, struct lua_call *call)
{
    int count = call->step(L, call);
    if (count != IO_WAIT)
        return count;
    struct runtime *runtime = call_runtime(call);
    struct lua_call *kept = runtime_current(runtime)->memory;
    *kept = *call;
    return driver_go_on(L, runtime, &kept->method->waiting, kept,
                        wait_as_asked(runtime, &kept->core));
}

OUT_OF_LINE int call_fail(lua_State *L, const struct lua_call *call, int failure)
{
    struct runtime *runtime = call_runtime(call);
    const struct wait_kind *kind = &call->method->kind;
    enum wait_status status = call->core.status;
    if (status == WAIT_TIMED_OUT || wait_has_failed(status))
        driver_check(L, runtime, kind, status);
    lua_pushnil(L);
    if (status == WAIT_TIMED_OUT)
        error_push_timed_out(L, runtime);
    else if (status == WAIT_CLOSED)
        error_push(L, runtime, "Closed", "%s: closed by another fiber", kind->name);
    else
        error_push_system(L, runtime, kind->name, failure);
    return 2;
}

int call_return_failure(lua_State *L, struct runtime *runtime, const char *operation, int failure)
{
    lua_pushnil(L);
    error_push_system(L, runtime, operation, failure);
    return 2;
}
