#include "lua/io/call.h"

#include "lua/fiber/waiting.h"
#include "lua/vm/errors.h"

static int prepare(lua_State *L)
{
    waiting_prepare(L, runtime_of(L));
    return 0;
}

bool call_may_wait(lua_State *L, struct runtime *runtime)
{
    runtime_push_function(L, runtime, prepare);
    bool has_raised = lua_pcall(L, 0, 0, 0) != 0;
    lua_pop(L, has_raised);
    return !has_raised;
}

struct io_call call_begin(lua_State *L, struct runtime *runtime, nanos timeout)
{
    return (struct io_call){
        .self = timeout != 0 ? waiting_prepare(L, runtime) : runtime->scheduler.current,
        .timeout = timeout,
    };
}

int call_run(lua_State *L, struct lua_call *call)
{
    struct io_call *core = &call->core;
    int count;
    while ((count = call->step(L, call)) == IO_WAIT) {
        struct waiter waiter;
        if (core->queue != NULL)
            waitq_add(core->queue, core->self, &waiter);
        core->status =
            wait_park_holding(core->self, &call->method->kind, core->queue ? core->timeout : 0);
        if (core->queue == NULL && core->status == WAIT_TIMED_OUT)
            core->status = WAIT_DONE;
        core->has_waited = true;
        waiting_resync(L, call_runtime(call));
    }
    return count;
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
