/* Cancelling fibers. */
#include "lua/fiber/handle.h"
#include "lua/fiber/parts.h"
#include "lua/vm/errors.h"

static int check_cancelled(lua_State *L, struct runtime *runtime)
{
    cancel_check_deadlines(runtime->scheduler.current);
    if (fiber_cancellation(runtime->scheduler.current) != 0)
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

static int is_cancelled(lua_State *L)
{
    lua_pushboolean(L, fiber_cancellation(runtime_of(L)->scheduler.current) != 0);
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
        {"is_cancelled", is_cancelled},
        {"is_abandoned", is_abandoned},
        {NULL, NULL},
    };
    runtime_set_functions(L, runtime, methods);
    runtime_set_functions(L, runtime, functions);
}
