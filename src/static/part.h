/* A part of the static library: a C module, and the Lua modules that go with it. scripts/embed-lua
 * writes the source of each. */
#pragma once

#include <lauxlib.h>
#include <lua.h>

#define EXPORTED __attribute__((visibility("default")))

struct embedded_module {
    const char *name;
    const char *chunk_name;
    const char *source;
    size_t size;
};

/* A loader in package.preload, with its module as an upvalue. */
static inline int load_embedded(lua_State *L)
{
    const struct embedded_module *module = lua_touserdata(L, lua_upvalueindex(1));
    if (luaL_loadbuffer(L, module->source, module->size, module->chunk_name) != 0)
        return lua_error(L);
    lua_pushstring(L, module->name);
    lua_call(L, 1, 1);
    return 1;
}

/* The list of `modules` ends with a NULL name. */
static inline void preload_part(lua_State *L, const char *name, lua_CFunction open,
                                const struct embedded_module *modules)
{
    luaL_checkstack(L, 3, NULL);
    /* This is package.preload, which that library adopts if it is opened later. */
    lua_getfield(L, LUA_REGISTRYINDEX, "_PRELOAD");
    if (lua_isnil(L, -1)) {
        lua_pop(L, 1);
        lua_newtable(L);
        lua_pushvalue(L, -1);
        lua_setfield(L, LUA_REGISTRYINDEX, "_PRELOAD");
    }
    lua_pushcfunction(L, open);
    lua_setfield(L, -2, name);
    for (; modules->name != NULL; modules++) {
        lua_pushlightuserdata(L, (void *)modules);
        lua_pushcclosure(L, load_embedded, 1);
        lua_setfield(L, -2, modules->name);
    }
    lua_pop(L, 1);
}
