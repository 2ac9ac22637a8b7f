#include "lua/fiber/waiting.h"

#include "lua/vm/errors.h"

struct fiber *waiting_prepare(lua_State *L, struct runtime *runtime)
{
    vm_check_can_switch(L);
    struct carrier *self = runtime_current(runtime);
    /* os.exit(code, true) in a fiber unwinds the main thread, which must then never resume. */
    if (unlikely(L == runtime->main.thread && self != &runtime->main))
        error_raise(L, runtime, "FiberError", "a fiber cannot wait while the Lua state closes");
    self->suspended_in = L;
    return &self->fiber;
}

OUT_OF_LINE void waiting_fail(lua_State *L, struct runtime *runtime, const struct wait_kind *kind,
                              enum wait_status status)
{
    if (status == WAIT_CANCELLED)
        error_raise_cancelled(L, runtime);
    if (status == WAIT_INTERRUPTED)
        interpreter_raise_interrupt(L, runtime);
    waiting_resync(L, runtime);
    runtime_push_callback(L, runtime, "describe_deadlock");
    lua_pushstring(L, kind->name);
    lua_call(L, 1, 1);
    error_raise(L, runtime, "Deadlock", "%s", lua_tostring(L, -1));
}

enum wait_status waiting_in(lua_State *L, struct runtime *runtime, struct waitq *queue,
                            const struct wait_kind *kind, nanos timeout)
{
    struct fiber *self = waiting_prepare(L, runtime);
    struct waiter waiter;
    waitq_add(queue, self, &waiter);
    return wait_park(self, kind, timeout);
}
