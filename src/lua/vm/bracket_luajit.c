/* The brackets of protect.h, for LuaJIT. */
#include "lua/vm/protect.h"

#ifdef VM_LUAJIT

/* Whether a bracket's wrapper has room for its copy of the running function's values. */
static bool reserve_for_wrapper(lua_State *L)
{
    return lua_checkstack(L, lua_gettop(L) + LUA_MINSTACK);
}

void protect_push_body(lua_State *L)
{
    lua_getglobal(L, "xpcall");
}

/* Of all protected calls, only xpcall can be yielded through, and only from Lua code. */
static const char bracket_wrapper[] =
    "local enter, leave, xpcall, handler = ... "
    "local function call(own, fn, ...) return leave(own, xpcall(fn, handler, ...)) end "
    "return function(...) return call(enter(...)) end";

static const struct bracket *bracket_of(lua_State *L)
{
    return lua_touserdata(L, lua_upvalueindex(2));
}

static int pass_on(lua_State *L)
{
    return lua_gettop(L);
}

/* A trace cannot return into the frame of xpcall, or out of a function with `...`. So xpcall calls
 * one of these, which ends in a C function, and the user's function can be compiled to its end. */
static const char callers[] = "local pass = ... return {"
                              "function(fn) return pass(fn()) end, "
                              "function(fn, a) return pass(fn(a)) end, "
                              "function(fn, a, b) return pass(fn(a, b)) end, "
                              "function(fn, a, b, c) return pass(fn(a, b, c)) end, "
                              "function(fn, a, b, c, d) return pass(fn(a, b, c, d)) end, "
                              "function(fn, ...) return pass(fn(...)) end}";

enum { CALLER_COUNT = KEPT_LAST_CALLER - KEPT_FIRST_CALLER + 1 };

void protect_push_caller(lua_State *L, struct runtime *runtime, int argument_count)
{
    runtime_push(L, runtime,
                 argument_count < CALLER_COUNT ? KEPT_FIRST_CALLER + argument_count
                                               : KEPT_LAST_CALLER);
}

void protect_open_vm(lua_State *L, struct runtime *runtime)
{
    vm_load_wrapper(L, callers);
    lua_pushcfunction(L, pass_on);
    lua_call(L, 1, 1);
    for (int i = 0; i < CALLER_COUNT; i++) {
        lua_rawgeti(L, -1, i + 1);
        runtime_keep(L, runtime, KEPT_FIRST_CALLER + i);
    }
    lua_pop(L, 1);
}

static int call_from_c(lua_State *L)
{
    lua_call(L, lua_gettop(L) - 1, LUA_MULTRET);
    return lua_gettop(L);
}

/* The whole bracket in one C frame, for when the wrapper could raise between its halves, and inside
 * a message handler. */
static int run_bracket(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    bracket_of(L)->enter(L, runtime);
    runtime_push(L, runtime, KEPT_TRACEBACK_HANDLER);
    lua_insert(L, 2);
    /* Inside a message handler, an error that meets another becomes "error in error handling". */
    int handler = lua_status(L) == LUA_ERRERR ? 0 : 2;
    bool has_succeeded = lua_pcall(L, lua_gettop(L) - 3, LUA_MULTRET, handler) == 0;
    lua_pushboolean(L, has_succeeded);
    lua_replace(L, 2);
    if (!has_succeeded)
        protect_take_traceback(L, runtime_current(runtime));
    return bracket_of(L)->leave(L, runtime, has_succeeded);
}

/* The third upvalue is call_from_c, which keeps a coroutine from yielding out of the bracket. The
 * fourth is run_bracket, which also stands for the bracket's own value once it has done the work.
 */
static int enter_bracket(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    if (unlikely(lua_gethookmask(L) != 0 || lua_status(L) == LUA_ERRERR ||
                 !reserve_for_wrapper(L))) {
        for (int i = 0; i < 2; i++) {
            lua_pushvalue(L, lua_upvalueindex(4));
            lua_insert(L, 1);
        }
        return lua_gettop(L);
    }
    bracket_of(L)->enter(L, runtime);
    if (L != runtime_current(runtime)->thread && lua_isyieldable(L))
        lua_pushvalue(L, lua_upvalueindex(3));
    else
        protect_push_caller(L, runtime, lua_gettop(L) - 2);
    lua_insert(L, 2);
    return lua_gettop(L);
}

static int leave_bracket(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    bool has_succeeded = lua_toboolean(L, 2);
    if (!has_succeeded)
        protect_take_traceback(L, runtime_current(runtime));
    if (unlikely(lua_tocfunction(L, 1) == run_bracket))
        return protect_pass_on(L, runtime, has_succeeded);
    return bracket_of(L)->leave(L, runtime, has_succeeded);
}

void protect_push_bracketed(lua_State *L, struct runtime *runtime, const struct bracket *bracket)
{
    /* Each gets its own code, so that a trace through one is not tied to the others. */
    vm_load_wrapper(L, bracket_wrapper);
    for (int half = 0; half < 2; half++) {
        lua_pushlightuserdata(L, runtime);
        lua_pushlightuserdata(L, (void *)bracket);
        lua_pushcfunction(L, call_from_c);
        lua_pushlightuserdata(L, runtime);
        lua_pushlightuserdata(L, (void *)bracket);
        lua_pushcclosure(L, run_bracket, 2);
        lua_pushcclosure(L, half == 0 ? enter_bracket : leave_bracket, 4);
    }
    protect_push_body(L);
    runtime_push(L, runtime, KEPT_TRACEBACK_HANDLER);
    lua_call(L, 4, 1);
}

#endif
