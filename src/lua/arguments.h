/* Reading and checking the arguments of a call. */
#pragma once

#include "lua/runtime.h"

/* How a call complains. */
struct usage {
    /* Tarantool's message where it has one. The cause is added after it. */
    const char *text;
    /* Tarantool's channels raise strings, and all else error objects. */
    bool raises_string;
};

/* `format` is lua_pushfstring's. */
_Noreturn void argument_fail(lua_State *L, struct runtime *runtime, const struct usage *usage,
                             const char *format, ...);

/* Raises for a first argument that is not the method's object, of the given `class`. */
_Noreturn void argument_fail_self(lua_State *L, struct runtime *runtime, const struct usage *usage,
                                  const char *class);

/* For a message: a number or a short string as it is, else the type. May push a value. */
const char *argument_describe(lua_State *L, int index);

/* A number or a numeric string, but not NaN. `name` is for the message. */
double argument_number(lua_State *L, struct runtime *runtime, int index, const struct usage *usage,
                       const char *name);

/* Seconds that are not negative; FOREVER for nil or nothing. */
nanos argument_timeout(lua_State *L, struct runtime *runtime, int index, const struct usage *usage);

/* Each of our userdata begins with the address of its class's tag. Together with the size, that
 * identifies it at a fraction of the cost of luaL_checkudata. */
struct class_tag {
    size_t size;
};

/* Pushes a zeroed object, without a metatable. */
void *object_new(lua_State *L, const struct class_tag *tag);

/* The object at `index`, or NULL for any other value. */
static ALWAYS_INLINE void *object_test(lua_State *L, int index, const struct class_tag *tag)
{
    const struct class_tag **object = lua_touserdata(L, index);
    if (likely(object != NULL && lua_rawlen(L, index) == tag->size && *object == tag))
        return (void *)object;
    return NULL;
}
