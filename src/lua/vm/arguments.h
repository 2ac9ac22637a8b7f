/* Reading and checking the arguments of a call. */
#pragma once

#include "lua/vm/object.h"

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
