#include "lua/vm/protect.h"

#include <stdlib.h>
#include <string.h>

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
    vm_push_traceback(L, 1);
}

int protect_mend_error(lua_State *L)
{
    static const char place[] = "[fiber]:1: ";
    size_t size = 0;
    const char *text = lua_type(L, 1) == LUA_TSTRING ? lua_tolstring(L, 1, &size) : "";
    if (VM_HAS_COMPILER && strncmp(text, place, strlen(place)) == 0) {
        lua_pushlstring(L, text + strlen(place), size - strlen(place));
        lua_replace(L, 1);
    }
    return 1;
}

int protect_record_traceback(lua_State *L)
{
    protect_mend_error(L);
    struct runtime *runtime = runtime_of(L);
    struct lua_fiber *self = runtime_current(runtime);
    luaL_unref(L, LUA_REGISTRYINDEX, self->traceback);
    self->traceback = LUA_NOREF;
    /* Errors that only unwind are frequent, and nobody reads where they came from. */
    if (!error_is_cancellation(L, runtime, 1) && !error_is_closing(L, runtime, 1)) {
        protect_push_traceback(L);
        self->traceback = luaL_ref(L, LUA_REGISTRYINDEX);
    }
    lua_settop(L, 1);
    return 1;
}

void protect_take_traceback(lua_State *L, struct lua_fiber *self)
{
    lua_rawgeti(L, LUA_REGISTRYINDEX, self->traceback);
    luaL_unref(L, LUA_REGISTRYINDEX, self->traceback);
    self->traceback = LUA_NOREF;
}

void protect_rethrow(lua_State *L, struct runtime *runtime)
{
    runtime_push(L, runtime, KEPT_RETHROW);
    lua_replace(L, 2);
    lua_settop(L, 4);
    lua_call(L, 2, 0);
    abort();
}

int protect_pass_on(lua_State *L, struct runtime *runtime, bool has_succeeded)
{
    if (!has_succeeded)
        protect_rethrow(L, runtime);
    return lua_gettop(L) - 2;
}

void protect_check_callable(lua_State *L, struct runtime *runtime, int index, const char *caller)
{
    if (unlikely(!lua_isfunction(L, index))) {
        error_raise_misuse(L, runtime, "%s: fn must be a function, got %s", caller,
                           argument_describe(L, index));
    }
    /* LuaJIT would let a recursion through here run into the guard. */
    const char *bottom = runtime->scheduler.current->stack->stack.bottom;
    if (unlikely(bottom != NULL && (char *)__builtin_frame_address(0) - bottom < STACK_RESERVE))
        error_raise(L, runtime, "FiberError", "%s: C stack overflow", caller);
    vm_reserve_for_wrapper(L);
}

static void enter_try(lua_State *L, struct runtime *runtime)
{
    protect_check_callable(L, runtime, 1, "lowlevel.try(fn, ...)");
    lua_pushnil(L);
    lua_insert(L, 1);
}

static int leave_try(lua_State *L, struct runtime *runtime, bool has_succeeded)
{
    (void)runtime, (void)has_succeeded;
    return lua_gettop(L) - 1;
}

void protect_open(lua_State *L, struct runtime *runtime)
{
    static const struct guard try_guard = {enter_try, leave_try};
#ifdef VM_LUAJIT
    protect_open_vm(L, runtime);
#endif
    runtime_push_function(L, runtime, protect_record_traceback);
    runtime_keep(L, runtime, KEPT_TRACEBACK_HANDLER);
    runtime_push_function(L, runtime, rethrow);
    lua_pushvalue(L, -1);
    runtime_keep(L, runtime, KEPT_RETHROW);
    lua_setfield(L, -2, "rethrow");
    protect_push_guarded(L, runtime, &try_guard);
    lua_setfield(L, -2, "try");
}
