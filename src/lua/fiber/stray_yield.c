/* A fiber whose stack is on demand is a coroutine, so coroutine.yield would suspend it for good. It
 * is resumed at once under a hook that raises, as that call does outside a coroutine. */
#include "lua/fiber/life.h"

#ifdef VM_LUAJIT
#define STRAY_YIELD "attempt to yield across C-call boundary"
#else
#define STRAY_YIELD "attempt to yield across a C-call boundary"
#endif

static void raise_for_yield(lua_State *L, struct runtime *runtime, lua_Debug *event)
{
    (void)event;
    hook_remove(runtime, HOOK_STRAY_YIELD);
    hook_apply(runtime, L);
    lua_pushliteral(L, STRAY_YIELD);
    lua_error(L);
}

#ifndef VM_LUAJIT

/* The first event is the return from coroutine.yield, so the error comes from inside that call. */
int stray_yield_refuse(struct runtime *runtime, struct lua_fiber *self)
{
    hook_add(runtime, self->thread, HOOK_STRAY_YIELD, HOOK_SOON, raise_for_yield);
    return vm_resume(self->thread, 0);
}

void stray_yield_open(lua_State *L, struct runtime *runtime)
{
    (void)L, (void)runtime;
}

#else

/* The pcall has returned true, into the local whose number is on the scratch thread. */
static void fail_pcall(lua_State *L, struct runtime *runtime, lua_Debug *event)
{
    hook_remove(runtime, HOOK_STRAY_YIELD);
    lua_pushboolean(L, false);
    lua_setlocal(L, event, (int)lua_tointeger(runtime->scratch, -1));
    lua_pop(runtime->scratch, 1);
}

/* If a Lua function has called pcall(coroutine.yield), the number of its local that the result goes
 * to; else 0. A frame's locals end with the function that it is calling. */
static int find_pcall_result(lua_State *thread)
{
    lua_Debug frame;
    if (!lua_getstack(thread, 1, &frame) || !lua_getinfo(thread, "f", &frame))
        return 0;
    lua_getglobal(thread, "pcall");
    bool is_pcall = lua_rawequal(thread, -1, -2);
    int found = 0;
    if (is_pcall && lua_getstack(thread, 2, &frame) && lua_getinfo(thread, "l", &frame) &&
        frame.currentline > 0) {
        int number = 1;
        for (; lua_getlocal(thread, &frame, number) != NULL; number++) {
            found = lua_rawequal(thread, -1, -2) ? number : 0;
            lua_pop(thread, 1);
        }
        found = found != 0 ? found : number;
    }
    lua_pop(thread, 2);
    return found;
}

/* A hook runs only in Lua code. After a bare pcall(coroutine.yield) that is outside the pcall, so
 * there it does not raise, but makes the pcall's results those of a failure. */
int stray_yield_refuse(struct runtime *runtime, struct lua_fiber *self)
{
    lua_State *thread = self->thread;
    int result = find_pcall_result(thread);
    if (result != 0)
        lua_pushinteger(runtime->scratch, result);
    hook_add(runtime, thread, HOOK_STRAY_YIELD, LUA_MASKCOUNT,
             result != 0 ? fail_pcall : raise_for_yield);
    runtime_push(thread, runtime, KEPT_STRAY_YIELD);
    int status = vm_resume(thread, 1);
    if (runtime->hooks.masks[HOOK_STRAY_YIELD] == 0)
        return status;
    /* No Lua code was left to raise in: the fiber's function was coroutine.yield itself. */
    hook_remove(runtime, HOOK_STRAY_YIELD);
    runtime_push(thread, runtime, KEPT_STRAY_YIELD);
    return LUA_ERRRUN;
}

void stray_yield_open(lua_State *L, struct runtime *runtime)
{
    lua_pushliteral(L, STRAY_YIELD);
    runtime_keep(L, runtime, KEPT_STRAY_YIELD);
}

#endif
