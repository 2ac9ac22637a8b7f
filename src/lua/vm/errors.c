#include "lua/vm/errors.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "lua/vm/parts.h"

#define CANCELLED_TYPE "FiberIsCancelled"

enum { DEEPEST_TRACE = 20 };

/* Pushes {{file, line}} for the nearest Lua function that is not one of the module's own. */
static void push_trace(lua_State *L, const char *library)
{
    lua_createtable(L, 1, 0);
    lua_Debug frame;
    for (int level = 1; level < DEEPEST_TRACE && lua_getstack(L, level, &frame); level++) {
        lua_getinfo(L, "Sl", &frame);
        if (frame.currentline <= 0 || (library && !strncmp(frame.source, library, strlen(library))))
            continue;
        lua_createtable(L, 0, 2);
        lua_pushstring(L, frame.short_src);
        lua_setfield(L, -2, "file");
        lua_pushinteger(L, frame.currentline);
        lua_setfield(L, -2, "line");
        lua_rawseti(L, -2, 1);
        return;
    }
}

/* Replaces the message on top of the stack with an error object. */
static void wrap_message(lua_State *L, struct runtime *runtime, const char *type)
{
    lua_createtable(L, 0, 4);
    lua_insert(L, -2);
    lua_setfield(L, -2, "message");
    lua_pushstring(L, type);
    lua_setfield(L, -2, "type");
    runtime_push(L, runtime, KEPT_ERROR_METATABLE);
    lua_getfield(L, -1, "library");
    push_trace(L, lua_tostring(L, -1));
    lua_setfield(L, -4, "trace");
    lua_pop(L, 1);
    lua_setmetatable(L, -2);
}

static void push_formatted(lua_State *L, struct runtime *runtime, const char *type,
                           const char *format, va_list arguments)
{
    vm_resync(L, runtime->kept[KEPT_EMPTY_FUNCTION]);
    luaL_checkstack(L, 8, NULL);
    lua_pushvfstring(L, format, arguments);
    wrap_message(L, runtime, type);
}

void error_push(lua_State *L, struct runtime *runtime, const char *type, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    push_formatted(L, runtime, type, format, arguments);
    va_end(arguments);
}

OUT_OF_LINE void error_raise(lua_State *L, struct runtime *runtime, const char *type,
                             const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    push_formatted(L, runtime, type, format, arguments);
    va_end(arguments);
    error_raise_top(L, runtime);
}

OUT_OF_LINE void error_raise_top(lua_State *L, struct runtime *runtime)
{
    vm_resync(L, runtime->kept[KEPT_EMPTY_FUNCTION]);
    interpreter_expect_error(L, runtime);
    lua_error(L);
    abort();
}

void error_raise_hinted(lua_State *L, struct runtime *runtime, const char *message,
                        const char *hint)
{
    error_push(L, runtime, "IllegalParams", "%s", message);
    lua_pushstring(L, hint);
    lua_setfield(L, -2, "hint");
    error_raise_top(L, runtime);
}

void error_raise_cancelled(lua_State *L, struct runtime *runtime)
{
    error_raise(L, runtime, CANCELLED_TYPE, "fiber is cancelled");
}

void error_push_timed_out(lua_State *L, struct runtime *runtime)
{
    error_push(L, runtime, "TimedOut", "timed out");
}

void error_push_system(lua_State *L, struct runtime *runtime, const char *operation, int number)
{
    error_push(L, runtime, "SystemError", "%s: %s", operation, strerror(number));
    lua_pushinteger(L, number);
    lua_setfield(L, -2, "errno");
}

bool error_is_cancellation(lua_State *L, struct runtime *runtime, int index)
{
    int top = lua_gettop(L);
    bool is_cancellation = false;
    index = index < 0 ? top + index + 1 : index;
    if (lua_istable(L, index) && lua_getmetatable(L, index)) {
        runtime_push(L, runtime, KEPT_ERROR_METATABLE);
        if (lua_rawequal(L, -1, -2)) {
            lua_pushliteral(L, "type");
            lua_rawget(L, index);
            is_cancellation = lua_isstring(L, -1) && !strcmp(lua_tostring(L, -1), CANCELLED_TYPE);
        }
    }
    lua_settop(L, top);
    return is_cancellation;
}

/* new_error(type, message) */
static int new_error(lua_State *L)
{
    const char *type = luaL_checkstring(L, 1);
    luaL_checkstring(L, 2);
    lua_settop(L, 2);
    wrap_message(L, runtime_of(L), type);
    return 1;
}

static int raise_value(lua_State *L)
{
    lua_settop(L, 1);
    error_raise_top(L, runtime_of(L));
}

static int is_cancellation(lua_State *L)
{
    lua_pushboolean(L, error_is_cancellation(L, runtime_of(L), 1));
    return 1;
}

void errors_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {
        {"new_error", new_error},
        {"raise", raise_value},
        {"is_cancellation", is_cancellation},
        {NULL, NULL},
    };
    runtime_set_functions(L, runtime, functions);
    lua_newtable(L);
    lua_pushvalue(L, -1);
    runtime_keep(L, runtime, KEPT_ERROR_METATABLE);
    lua_setfield(L, -2, "error_metatable");
}
