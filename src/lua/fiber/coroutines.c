/* A fiber whose stack is on demand runs as a coroutine. These stand-ins for the coroutine library
 * keep that from showing. The second upvalue of each is the function that it wraps. */
#include "lua/fiber/life.h"
#include "lua/fiber/parts.h"

static int call_wrapped(lua_State *L)
{
    lua_pushvalue(L, lua_upvalueindex(2));
    lua_insert(L, 1);
    lua_call(L, lua_gettop(L) - 1, LUA_MULTRET);
    return lua_gettop(L);
}

static int is_yieldable(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    lua_State *thread = L;
    if (!VM_HAS_COMPILER && !lua_isnone(L, 1) && (thread = lua_tothread(L, 1)) == NULL)
        return call_wrapped(L);
    bool is_fibers = thread == runtime_current(runtime)->thread ||
                     (thread != L && runtime_is_fibers_thread(runtime, thread));
    lua_pushboolean(L, !is_fibers && lua_isyieldable(thread));
    return 1;
}

/* A thread that the user holds never yields, and so is never a coroutine that could be resumed. */
static int expose_running(lua_State *L)
{
    struct lua_fiber *self = runtime_current(runtime_of(L));
    if (L == self->thread)
        self->may_yield = false;
    return call_wrapped(L);
}

/* For a thread that was had in some other way. Closing it would free what its wait refers to. */
static int close_coroutine(lua_State *L)
{
    lua_State *thread = lua_tothread(L, 1);
    if (thread != NULL && lua_status(thread) == LUA_YIELD &&
        runtime_is_fibers_thread(runtime_of(L), thread))
        luaL_error(L, "cannot close a normal coroutine");
    return call_wrapped(L);
}

void coroutines_wrap(lua_State *L, struct runtime *runtime)
{
    if (runtime->has_wrapped_coroutines)
        return;
    runtime_wrap(L, runtime, "coroutine", "isyieldable", is_yieldable);
    runtime_wrap(L, runtime, "coroutine", "running", expose_running);
    runtime_wrap(L, runtime, "coroutine", "close", close_coroutine);
    runtime->has_wrapped_coroutines = true;
}
