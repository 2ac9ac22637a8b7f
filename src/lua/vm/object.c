#include "lua/vm/object.h"

#include <string.h>

void *object_new(lua_State *L, const struct class_tag *tag)
{
    const struct class_tag **object = memset(vm_new_userdata(L, tag->size), 0, tag->size);
    *object = tag;
    return (void *)object;
}

void object_define_class(lua_State *L, struct runtime *runtime, const struct class_tag *tag,
                         const char *name, const luaL_Reg *methods, const luaL_Reg *metamethods)
{
    runtime_push_class(L, runtime, name, methods, metamethods);
    lua_pushlightuserdata(L, (void *)tag);
    lua_pushvalue(L, -2);
    lua_rawset(L, LUA_REGISTRYINDEX);
}

void object_set_class(lua_State *L, const struct class_tag *tag)
{
    lua_pushlightuserdata(L, (void *)tag);
    lua_rawget(L, LUA_REGISTRYINDEX);
    lua_setmetatable(L, -2);
}
