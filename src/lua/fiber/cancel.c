/* Cancelling fibers. */
#include "lua/fiber/handle.h"
#include "lua/fiber/parts.h"
#include "lua/wait/driver.h"

static int check_cancelled(lua_State *L, struct runtime *runtime)
{
    if (runtime_check_cancellation(runtime) != 0)
        error_raise_cancelled(L, runtime);
    return 0;
}

static int fiber_cancel(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    const struct handle *handle = handle_check_present(L, runtime, 1);
    if (handle->state == HANDLE_LIVE)
        cancel_node_cancel(&handle->fiber->fiber.root, CANCEL_FIBER);
    return check_cancelled(L, runtime);
}

/* abort(f): cancels it as a scope would, which ends a join too. Never raises for a handle. */
static int abort_fiber(lua_State *L)
{
    const struct handle *handle = handle_check(L, runtime_of(L), 1);
    if (handle->state == HANDLE_LIVE)
        cancel_node_cancel(&handle->fiber->fiber.root, CANCEL_SCOPE);
    return 0;
}

static int fiber_testcancel(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    if (lua_gettop(L) != 0)
        error_raise_misuse(L, runtime, "fiber.testcancel(): bad arguments: it takes none");
    return check_cancelled(L, runtime);
}

/* next_task(): for a fiber that runs one task after another. It is clear_storage, share_thread
 * and testcancel in one call. */
static int next_task(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    const struct lua_fiber *self = runtime_current(runtime);
    if (unlikely(self->handle->has_record)) {
        handle_push(L, self);
        handle_call_on_end(L, self, false);
        handle_drop_storage(L, self->handle);
    }
    driver_share_thread(L, runtime, FOREVER);
    return check_cancelled(L, runtime);
}

static int is_cancelled(lua_State *L)
{
    lua_pushboolean(L, runtime_check_cancellation(runtime_of(L)) != 0);
    return 1;
}

static int is_abandoned(lua_State *L)
{
    lua_pushboolean(L, runtime_of(L)->scheduler.current->is_abandoned);
    return 1;
}

void cancel_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg methods[] = {
        {"cancel", fiber_cancel},
        {"testcancel", fiber_testcancel},
        {NULL, NULL},
    };
    static const luaL_Reg functions[] = {
        {"abort", abort_fiber},
        {"next_task", next_task},
        {"is_cancelled", is_cancelled},
        {"is_abandoned", is_abandoned},
        {NULL, NULL},
    };
    runtime_set_functions(L, runtime, methods);
    runtime_set_functions(L, runtime, functions);
}
