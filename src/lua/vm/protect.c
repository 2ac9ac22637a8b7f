#include "lua/vm/protect.h"

#include <stdlib.h>

#include "lua/vm/arguments.h"
#include "lua/vm/errors.h"
#include "lua/vm/parts.h"

/* Enough to raise an error and build its traceback. */
enum { STACK_RESERVE = 32 * 1024 };

/* rethrow(error, traceback) */
static int rethrow(lua_State *L)
{
    lua_settop(L, 2);
    lua_pushvalue(L, 1);
    error_raise_top(L, runtime_of(L));
}

void protect_push_traceback(lua_State *L)
{
    lua_Debug raiser;
    if (lua_getstack(L, 1, &raiser)) {
        lua_getinfo(L, "f", &raiser);
        if (lua_tocfunction(L, -1) == rethrow && lua_getlocal(L, &raiser, 2) != NULL &&
            lua_type(L, -1) == LUA_TSTRING)
            return;
    }
    luaL_traceback(L, L, NULL, 1);
}

/* The message handler. Each protect_call has its own place for the traceback, since a __close may
 * fail another while the error is on its way. */
static int record_traceback(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    int *traceback = runtime->scheduler.current->strand->innermost_call;
    luaL_unref(L, LUA_REGISTRYINDEX, *traceback);
    *traceback = LUA_REFNIL;
    /* Cancellations are frequent, and no fault. */
    if (!error_is_cancellation(L, runtime, 1)) {
        protect_push_traceback(L);
        *traceback = luaL_ref(L, LUA_REGISTRYINDEX);
    }
    lua_settop(L, 1);
    return 1;
}

bool protect_call(lua_State *L, struct runtime *runtime)
{
    struct strand *strand = runtime->scheduler.current->strand;
    void *outer_call = strand->innermost_call;
    int traceback = LUA_REFNIL;
    strand->innermost_call = &traceback;
    int status = lua_pcall(L, lua_gettop(L) - 2, LUA_MULTRET, 1);
    strand->innermost_call = outer_call;
    if (likely(status == 0))
        return true;
    lua_rawgeti(L, LUA_REGISTRYINDEX, traceback);
    luaL_unref(L, LUA_REGISTRYINDEX, traceback);
    return false;
}

void protect_rethrow(lua_State *L, struct runtime *runtime)
{
    runtime_push(L, runtime, KEPT_RETHROW);
    lua_replace(L, 1);
    lua_settop(L, 3);
    lua_call(L, 2, 0);
    abort();
}

void protect_check_callable(lua_State *L, struct runtime *runtime, int index, const char *caller)
{
    if (unlikely(!lua_isfunction(L, index))) {
        error_raise_misuse(L, runtime, "%s: fn must be a function, got %s", caller,
                           argument_describe(L, index));
    }
    /* LuaJIT would let a recursion through here run into the guard. */
    const char *bottom = runtime->scheduler.current->strand->stack.bottom;
    if (unlikely(bottom != NULL && (char *)__builtin_frame_address(0) - bottom < STACK_RESERVE))
        error_raise(L, runtime, "FiberError", "%s: C stack overflow", caller);
}

/* try(fn, ...) -> true, results... or false, error, traceback */
static int try(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    protect_check_callable(L, runtime, 1, "fiber");
    runtime_push(L, runtime, KEPT_TRACEBACK_HANDLER);
    lua_insert(L, 1);
    protect_set_first(L, protect_call(L, runtime));
    return lua_gettop(L);
}

void protect_set_first(lua_State *L, bool flag)
{
    luaL_checkstack(L, 1, "too many results");
    lua_pushboolean(L, flag);
    lua_replace(L, 1);
}

void protect_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {{"try", try}, {"rethrow", rethrow}, {NULL, NULL}};
    runtime_set_functions(L, runtime, functions);
    lua_getfield(L, -1, "rethrow");
    runtime_keep(L, runtime, KEPT_RETHROW);
    runtime_push_function(L, runtime, record_traceback);
    runtime_keep(L, runtime, KEPT_TRACEBACK_HANDLER);
}
