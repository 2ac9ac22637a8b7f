/* A binding as most are: it runs callbacks on one stored Lua thread. */
#include <lauxlib.h>

static lua_State *stored;

/* store([thread]): that thread, or else the caller's. The caller keeps it alive. */
static int store(lua_State *L)
{
    stored = lua_isthread(L, 1) ? lua_tothread(L, 1) : L;
    return 0;
}

static int new_thread(lua_State *L)
{
    lua_newthread(L);
    return 1;
}

static int call_on(lua_State *L, lua_State *thread)
{
    lua_pushvalue(L, 1);
    lua_xmove(L, thread, 1);
    lua_pushboolean(L, lua_pcall(thread, 0, 1, 0) == 0);
    lua_xmove(thread, L, 1);
    return 2;
}

/* emit(fn) -> as pcall, with one result */
static int emit(lua_State *L)
{
    return call_on(L, stored);
}

/* The same, on a thread of the call's own. */
static int emit_apart(lua_State *L)
{
    return call_on(L, lua_newthread(L));
}

int luaopen_callbacks(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"store", store}, {"new_thread", new_thread}, {"emit", emit}, {"emit_apart", emit_apart},
        {NULL, NULL},
    };
    luaL_newlib(L, functions);
    return 1;
}
