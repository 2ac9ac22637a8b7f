/* Our userdata, and their classes. */
#pragma once

#include "lua/vm/runtime.h"

/* Each of our userdata begins with the address of its class's tag. Together with the size, that
 * identifies it at a fraction of the cost of luaL_checkudata. */
struct class_tag {
    size_t size;
};

/* Pushes a zeroed object, without a metatable. */
void *object_new(lua_State *L, const struct class_tag *tag);

/* Pushes the metatable that object_set_class gives to objects with this tag. Its __index is a table
 * of `methods`; `metamethods` may be NULL. */
void object_define_class(lua_State *L, struct runtime *runtime, const struct class_tag *tag,
                         const char *name, const luaL_Reg *methods, const luaL_Reg *metamethods);

/* For the new object on top of the stack. Never raises. */
void object_set_class(lua_State *L, const struct class_tag *tag);

/* The object at `index`, or NULL for any other value. */
static ALWAYS_INLINE void *object_test(lua_State *L, int index, const struct class_tag *tag)
{
    const struct class_tag **object = lua_touserdata(L, index);
    if (likely(object != NULL && lua_rawlen(L, index) == tag->size && *object == tag))
        return (void *)object;
    return NULL;
}
