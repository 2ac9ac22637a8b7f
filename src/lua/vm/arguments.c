#include "lua/vm/arguments.h"

#include <math.h>
#include <stdarg.h>

#include "lua/vm/errors.h"
#include "lua/vm/parts.h"

enum { LONGEST_QUOTED = 40 };

OUT_OF_LINE void argument_fail(lua_State *L, struct runtime *runtime, const struct usage *usage,
                               const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *cause = lua_pushvfstring(L, format, arguments);
    va_end(arguments);
    if (usage->raises_string)
        error_raise_text(L, runtime, lua_pushfstring(L, "%s: %s", usage->text, cause));
    error_raise_misuse(L, runtime, "%s: %s", usage->text, cause);
}

OUT_OF_LINE void argument_fail_self(lua_State *L, struct runtime *runtime,
                                    const struct usage *usage, const char *class)
{
    argument_fail(L, runtime, usage, "self must be a %s, got %s (call a method with ':', not '.')",
                  class, argument_describe(L, 1));
}

OUT_OF_LINE const char *argument_describe(lua_State *L, int index)
{
    int type = lua_type(L, index);
    if (type == LUA_TNUMBER && isnan(lua_tonumber(L, index)))
        return "NaN";
    if (type == LUA_TNUMBER) {
        lua_pushvalue(L, index);
        return lua_tostring(L, -1);
    }
    if (type == LUA_TSTRING && lua_rawlen(L, index) <= LONGEST_QUOTED)
        return lua_pushfstring(L, "'%s'", lua_tostring(L, index));
    if (luaL_getmetafield(L, index, "as_argument") || luaL_getmetafield(L, index, "__name")) {
        if (lua_isstring(L, -1))
            return lua_tostring(L, -1);
    }
    return lua_typename(L, type);
}

double argument_number(lua_State *L, struct runtime *runtime, int index, const struct usage *usage,
                       const char *name)
{
    int is_number;
    double number = lua_tonumberx(L, index, &is_number);
    if (unlikely(!is_number || isnan(number))) {
        argument_fail(L, runtime, usage, "%s must be a number, got %s", name,
                      argument_describe(L, index));
    }
    return number;
}

static OUT_OF_LINE nanos read_unusual_timeout(lua_State *L, struct runtime *runtime, int index,
                                              const struct usage *usage)
{
    if (lua_isnoneornil(L, index))
        return FOREVER;
    if (argument_number(L, runtime, index, usage, "timeout") < 0) {
        argument_fail(L, runtime, usage, "timeout must not be negative, got %s",
                      argument_describe(L, index));
    }
    return 0;
}

nanos argument_timeout(lua_State *L, struct runtime *runtime, int index, const struct usage *usage)
{
    double seconds = lua_tonumberx(L, index, NULL);
    if (likely(seconds > 0))
        return timeout_from_seconds(seconds);
    return read_unusual_timeout(L, runtime, index, usage);
}

/* describe(value) */
static int describe(lua_State *L)
{
    lua_pushstring(L, argument_describe(L, 1));
    return 1;
}

void arguments_open(lua_State *L, struct runtime *runtime)
{
    runtime_push_function(L, runtime, describe);
    lua_setfield(L, -2, "describe");
}
