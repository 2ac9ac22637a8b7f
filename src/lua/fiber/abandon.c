/* Unwinding a fiber by force: at shutdown, or by f:abandon(). Its waits fail, and a hook raises at
 * each instruction of the user's code. Ours still runs, and gives back what the fiber holds. */
#include "lua/fiber/handle.h"
#include "lua/fiber/life.h"
#include "lua/fiber/parts.h"
#include "lua/vm/errors.h"

static void unwind(lua_State *L, struct runtime *runtime, lua_Debug *event)
{
    lua_getinfo(L, "S", event);
    if (runtime->scheduler.current->is_abandoned && !runtime_owns_frame(runtime, event))
        error_raise_cancelled(L, runtime);
}

/* Its arguments are the fiber and the name of its wait, as light userdata. */
static int report(lua_State *L)
{
    runtime_push_callback(L, runtime_find(L), "report_abandoned");
    const struct lua_fiber *fiber = lua_touserdata(L, 1);
    lua_rawgeti(L, LUA_REGISTRYINDEX, fiber->handle_anchor);
    lua_pushstring(L, lua_touserdata(L, 2));
    lua_call(L, 2, 0);
    return 0;
}

void abandon_begin(struct fiber *core, const struct wait_kind *kind)
{
    struct runtime *runtime = runtime_of_fiber(core);
    struct lua_fiber *fiber = lua_fiber_of(core);
    lua_State *L = runtime_current(runtime)->suspended_in;
    /* With no wait to blame, it is the user's own wish. */
    if (kind != NULL && lua_checkstack(L, 3)) {
        int top = lua_gettop(L);
        runtime_push(L, runtime, KEPT_REPORT_ABANDONED);
        lua_pushlightuserdata(L, fiber);
        lua_pushlightuserdata(L, (void *)kind->name);
        lua_pcall(L, 2, 0, 0);
        lua_settop(L, top);
    }
    runtime->abandoned_count++;
    hook_add(runtime, fiber->thread, HOOK_ABANDONMENT, LUA_MASKCOUNT, unwind);
    hook_apply(runtime, fiber->base);
    hook_apply(runtime, fiber->suspended_in);
}

void abandon_end(struct runtime *runtime)
{
    if (--runtime->abandoned_count == 0)
        hook_remove(runtime, HOOK_ABANDONMENT);
}

static int method_abandon(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    const struct handle *handle = handle_check_present(L, runtime, 1);
    if (handle->state != HANDLE_LIVE)
        return 0;
    struct fiber *fiber = &handle->fiber->fiber;
    if (fiber == runtime->scheduler.main)
        error_raise_misuse(L, runtime, "fiber:abandon(): the main fiber cannot be abandoned");
#ifdef VM_LUAJIT
    /* One that has no wait to fail may go on in compiled code, which calls no hook. */
    if (fiber->wait.kind == NULL && !fiber->is_abandoned)
        luaJIT_setmode(L, 0, LUAJIT_MODE_ENGINE | LUAJIT_MODE_FLUSH);
#endif
    if (!fiber->is_abandoned) {
        /* The children of its scopes are cancelled, and its calls in other threads too. */
        cancel_node_cancel(&fiber->root, CANCEL_SCOPE);
        wait_abandon(fiber, NULL);
    }
    if (fiber == runtime->scheduler.current)
        hook_apply(runtime, L);
    return 0;
}

void abandon_open(lua_State *L, struct runtime *runtime)
{
    runtime_push_function(L, runtime, method_abandon);
    lua_setfield(L, -2, "abandon");
    lua_pushcfunction(L, report);
    runtime_keep(L, runtime, KEPT_REPORT_ABANDONED);
}
