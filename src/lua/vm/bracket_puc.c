/* The brackets of protect.h, for Lua 5.4. */
#include "lua/vm/protect.h"

#ifndef VM_LUAJIT

/* Puts whether the call succeeded in the place of its handler, at `index`. */
static bool set_flag(lua_State *L, int status, int index)
{
    bool has_succeeded = status == LUA_OK || status == LUA_YIELD;
    /* Without room for the flag, the results are of no use. */
    if (unlikely(!lua_checkstack(L, LUA_MINSTACK / 2))) {
        lua_settop(L, index);
        lua_pushliteral(L, "not enough memory");
        has_succeeded = false;
    }
    lua_pushboolean(L, has_succeeded);
    lua_replace(L, index);
    return has_succeeded;
}

static int finish_body(lua_State *L, int status, lua_KContext context)
{
    (void)context;
    set_flag(L, status, 1);
    return lua_gettop(L);
}

/* body(handler, fn, ...) */
static int call_body(lua_State *L)
{
    return finish_body(L, lua_pcallk(L, lua_gettop(L) - 2, LUA_MULTRET, 1, 0, finish_body), 0);
}

void protect_push_body(lua_State *L)
{
    lua_pushcfunction(L, call_body);
}

/* A __close may make a bracketed call while an error is on its way, so each call sets that error's
 * traceback aside. */
static int finish_bracketed(lua_State *L, int status, lua_KContext outer_traceback)
{
    struct runtime *runtime = runtime_of(L);
    const struct bracket *bracket = lua_touserdata(L, lua_upvalueindex(2));
    struct lua_fiber *self = runtime_current(runtime);
    bool has_succeeded = set_flag(L, status, 2);
    if (unlikely(!has_succeeded))
        protect_take_traceback(L, self);
    self->traceback = (int)outer_traceback;
    return bracket->leave(L, runtime, has_succeeded);
}

static int call_bracketed(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    const struct bracket *bracket = lua_touserdata(L, lua_upvalueindex(2));
    bracket->enter(L, runtime);
    runtime_push(L, runtime, KEPT_TRACEBACK_HANDLER);
    lua_insert(L, 2);
    struct lua_fiber *self = runtime_current(runtime);
    int outer_traceback = self->traceback;
    self->traceback = LUA_NOREF;
    lua_KFunction continuation = L == self->thread ? finish_bracketed : NULL;
    int status = lua_pcallk(L, lua_gettop(L) - 3, LUA_MULTRET, 2, outer_traceback, continuation);
    return finish_bracketed(L, status, outer_traceback);
}

void protect_push_bracketed(lua_State *L, struct runtime *runtime, const struct bracket *bracket)
{
    lua_pushlightuserdata(L, runtime);
    lua_pushlightuserdata(L, (void *)bracket);
    lua_pushcclosure(L, call_bracketed, 2);
}

#endif
