#include "lua/vm/protect.h"

#include <stdlib.h>
#include <string.h>

#include "lua/vm/arguments.h"
#include "lua/vm/errors.h"
#include "lua/vm/parts.h"

/* Enough to raise an error and build its traceback. */
enum { STACK_RESERVE = 32 * 1024 };

enum { DEEPEST_SEARCH = 200 };

static bool holds_our_handler(lua_State *L, const struct runtime *runtime, lua_Debug *frame)
{
    int top = lua_gettop(L);
    runtime_push(L, runtime, KEPT_TRACEBACK_HANDLER);
    bool holds_it = false;
    for (int number = 1; number <= 2 && lua_getlocal(L, frame, number) != NULL; number++)
        holds_it |= lua_rawequal(L, -1, top + 1);
    lua_settop(L, top);
    return holds_it;
}

/* For rethrow, whose further upvalues are pcall and xpcall: whether a message handler other than
 * ours may get the error. A host's protected call cannot be seen. */
static bool may_meet_users_handler(lua_State *L, const struct runtime *runtime)
{
    lua_Debug frame;
    for (int level = 1; level < DEEPEST_SEARCH; level++) {
        if (!lua_getstack(L, level, &frame))
            return runtime->watch == NULL || L != runtime->main.thread;
        lua_getinfo(L, "Sf", &frame);
        bool is_pcall = lua_rawequal(L, -1, lua_upvalueindex(2));
        bool is_xpcall = lua_rawequal(L, -1, lua_upvalueindex(3));
        lua_pop(L, 1);
        if (is_pcall || (frame.what[0] == 'C' && holds_our_handler(L, runtime, &frame)))
            return false;
        if (is_xpcall)
            break;
    }
    return true;
}

/* Returns what replay.lua does for an error and its traceback. */
static int make_stand_ins(lua_State *L)
{
    runtime_push_callback(L, runtime_find(L), "replay");
    lua_insert(L, 1);
    vm_push_traceback(L, 1);
    lua_settop(L, 4);
    lua_call(L, 3, LUA_MULTRET);
    luaL_checkstack(L, lua_gettop(L) * (lua_gettop(L) + LUA_MINSTACK), NULL);
    return lua_gettop(L);
}

/* rethrow(error, traceback) */
static int rethrow(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    lua_settop(L, 2);
    if (lua_type(L, 2) == LUA_TSTRING && may_meet_users_handler(L, runtime)) {
        lua_pushvalue(L, lua_upvalueindex(4));
        lua_pushvalue(L, 1);
        lua_pushvalue(L, 2);
        if (lua_pcall(L, 2, LUA_MULTRET, 0) == 0 && lua_gettop(L) > 2)
            lua_call(L, lua_gettop(L) - 3, 0);
        lua_settop(L, 2);
    }
    lua_pushvalue(L, 1);
    error_raise_top(L, runtime);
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

/* `error` puts the place of a function's caller before its message. Where that is a wrapper of
 * ours, this takes it off again. */
static void mend_error(lua_State *L)
{
    static const char place[] = "[fiber]:1: ";
    size_t size = 0;
    const char *text = lua_type(L, 1) == LUA_TSTRING ? lua_tolstring(L, 1, &size) : "";
    if (strncmp(text, place, strlen(place)) == 0 && VM_HAS_COMPILER) {
        lua_pushlstring(L, text + strlen(place), size - strlen(place));
        lua_replace(L, 1);
    }
}

/* A message handler. It leaves the traceback with the running fiber. */
static int record_traceback(lua_State *L)
{
    mend_error(L);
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
}

void protect_open(lua_State *L, struct runtime *runtime)
{
    runtime_push_function(L, runtime, record_traceback);
    runtime_keep(L, runtime, KEPT_TRACEBACK_HANDLER);
    lua_pushlightuserdata(L, runtime);
    lua_getglobal(L, "pcall");
    lua_getglobal(L, "xpcall");
    lua_pushcfunction(L, make_stand_ins);
    lua_pushcclosure(L, rethrow, 4);
    lua_pushvalue(L, -1);
    runtime_keep(L, runtime, KEPT_RETHROW);
    lua_setfield(L, -2, "rethrow");
}
