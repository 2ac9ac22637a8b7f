#include "lua/io/call.h"

#include "lua/vm/errors.h"

struct io_call call_begin(lua_State *L, struct runtime *runtime, nanos timeout)
{
    if (timeout != 0) {
        waiting_prepare(L, runtime);
        /* Now, as it may raise, and the first step may take something that must be given back. */
        waiting_state(L, runtime, sizeof(struct lua_call));
    }
    return (struct io_call){.self = runtime->scheduler.current, .timeout = timeout};
}

static int begin_wait(struct runtime *runtime, const struct lua_call *call)
{
    const struct io_call *core = &call->core;
    ASSERT(core->timeout > 0);
    if (core->queue != NULL)
        waitq_add(core->queue, core->self, &core->self->wait.own_waiter);
    wait_hold_loop(core->self);
    return waiting_begin(runtime, &call->method->waiting, core->queue != NULL ? core->timeout : 0);
}

int call_resume(lua_State *L, struct runtime *runtime, enum wait_status status)
{
    struct lua_call *call = runtime_current(runtime)->state;
    bool has_yielded = call->core.queue == NULL && status == WAIT_TIMED_OUT;
    call->core.status = has_yielded ? WAIT_DONE : status;
    call->core.has_waited = true;
    waiting_resync(L, runtime);
    int count = call->step(L, call);
    return count != IO_WAIT ? count : begin_wait(runtime, call);
}

int call_run(lua_State *L, struct lua_call *call)
{
    int count = call->step(L, call);
    if (count != IO_WAIT)
        return count;
    struct runtime *runtime = call_runtime(call);
    *(struct lua_call *)runtime_current(runtime)->state = *call;
    return waiting_drive(L, runtime, begin_wait(runtime, call));
}

OUT_OF_LINE int call_fail(lua_State *L, const struct lua_call *call, int failure)
{
    struct runtime *runtime = call_runtime(call);
    const struct wait_kind *kind = &call->method->kind;
    enum wait_status status = call->core.status;
    if (status == WAIT_TIMED_OUT || wait_has_failed(status))
        waiting_check(L, runtime, kind, status);
    lua_pushnil(L);
    if (status == WAIT_TIMED_OUT)
        error_push_timed_out(L, runtime);
    else if (status == WAIT_CLOSED)
        error_push(L, runtime, "Closed", "%s: closed by another fiber", kind->name);
    else
        error_push_system(L, runtime, kind->name, failure);
    return 2;
}
