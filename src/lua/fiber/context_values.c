/* The values of fiber.context: one table for each fiber, which those that it starts inherit. */
#include "lua/fiber/parts.h"

/* context() -> the running fiber's table, or a false value */
static int get_context(lua_State *L)
{
    lua_rawgeti(L, LUA_REGISTRYINDEX, runtime_current(runtime_of(L))->context);
    return 1;
}

/* set_context(table or false value). Only a fiber's first call can raise. */
static int set_context(lua_State *L)
{
    struct lua_fiber *self = runtime_current(runtime_of(L));
    lua_settop(L, 1);
    if (lua_isnil(L, 1))
        lua_pushboolean(L, false);
    if (self->context != LUA_NOREF)
        lua_rawseti(L, LUA_REGISTRYINDEX, self->context);
    else if (lua_toboolean(L, 1))
        self->context = luaL_ref(L, LUA_REGISTRYINDEX);
    return 0;
}

void context_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {
        {"context", get_context},
        {"set_context", set_context},
        {NULL, NULL},
    };
    runtime_set_functions(L, runtime, functions);
}
