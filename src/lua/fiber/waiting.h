/* Waiting on behalf of Lua code. A call that waits does, in this order:
 *   1. waiting_prepare, which may raise;
 *   2. waitq_add for each thing that it waits for, and wait_park, with no raise in between;
 *   3. waiting_check, unless the operation has happened after all. */
#pragma once

#include "lua/vm/runtime.h"

/* Raises if `L` must not switch; else returns the running fiber. */
struct fiber *waiting_prepare(lua_State *L, struct runtime *runtime);

/* Raises for a wait that has failed (wait_has_failed). */
_Noreturn void waiting_fail(lua_State *L, struct runtime *runtime, const struct wait_kind *kind,
                            enum wait_status status);

/* Raises if the wait has failed, or the fiber is cancelled in a way that `kind` yields to.
 * For a call that gives up without having waited, `status` is WAIT_TIMED_OUT. */
static inline void waiting_check(lua_State *L, struct runtime *runtime,
                                 const struct wait_kind *kind, enum wait_status status)
{
    if (unlikely(wait_has_failed(status)))
        waiting_fail(L, runtime, kind, status);
    if (unlikely(fiber_cancellation(runtime->scheduler.current) & kind->ended_by))
        waiting_fail(L, runtime, kind, WAIT_CANCELLED);
}

/* Steps 1 and 2 for one queue. */
enum wait_status waiting_in(lua_State *L, struct runtime *runtime, struct waitq *queue,
                            const struct wait_kind *kind, nanos timeout);

/* After a wait, and before any use of the Lua API that may raise: see vm_resync. The functions
 * of errors.h do it themselves. */
static inline void waiting_resync(lua_State *L, const struct runtime *runtime)
{
    vm_resync(L, runtime->kept[KEPT_EMPTY_FUNCTION]);
}
