#include "lua/vm/errors.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>

#include "lua/vm/parts.h"

#define CANCELLED_TYPE "FiberIsCancelled"
#define CLOSING_MESSAGE "the resumable is being closed"

enum { DEEPEST_TRACE = 20 };

/* Finds the nearest Lua function that is not one of the module's own. */
static bool find_users_frame(lua_State *L, const struct runtime *runtime, lua_Debug *frame)
{
    for (int level = 1; level < DEEPEST_TRACE && lua_getstack(L, level, frame); level++) {
        lua_getinfo(L, "Sl", frame);
        if (frame->currentline > 0 && !runtime_owns_frame(runtime, frame))
            return true;
    }
    return false;
}

/* Pushes {{file, line}}, or {}. */
static void push_trace(lua_State *L, const struct runtime *runtime)
{
    lua_createtable(L, 1, 0);
    lua_Debug frame;
    if (!find_users_frame(L, runtime, &frame))
        return;
    lua_createtable(L, 0, 2);
    lua_pushstring(L, frame.short_src);
    lua_setfield(L, -2, "file");
    lua_pushinteger(L, frame.currentline);
    lua_setfield(L, -2, "line");
    lua_rawseti(L, -2, 1);
}

/* Replaces the message on top of the stack with an error object. */
static void wrap_message(lua_State *L, struct runtime *runtime, const char *type)
{
    lua_createtable(L, 0, 4);
    lua_insert(L, -2);
    lua_setfield(L, -2, "message");
    lua_pushstring(L, type);
    lua_setfield(L, -2, "type");
    push_trace(L, runtime);
    lua_setfield(L, -2, "trace");
    runtime_push(L, runtime, KEPT_ERROR_METATABLE);
    lua_setmetatable(L, -2);
    if (runtime->watch != NULL)
        runtime->watch->on_error(runtime);
}

static void push_formatted(lua_State *L, struct runtime *runtime, const char *type,
                           const char *format, va_list arguments)
{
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

OUT_OF_LINE void error_before_raise(lua_State *L, struct runtime *runtime)
{
    if (runtime->watch != NULL)
        runtime->watch->before_raise(L, runtime);
}

void error_raise_text(lua_State *L, struct runtime *runtime, const char *text)
{
    lua_Debug caller;
    int level = 1;
    while (lua_getstack(L, level, &caller) && lua_getinfo(L, "S", &caller) &&
           runtime_owns_frame(runtime, &caller))
        level++;
    luaL_where(L, level);
    lua_pushstring(L, text);
    lua_concat(L, 2);
    error_raise_top(L, runtime);
}

void error_raise_hinted(lua_State *L, struct runtime *runtime, const char *message,
                        const char *hint)
{
    error_push(L, runtime, "IllegalParams", "%s", message);
    lua_pushstring(L, hint);
    lua_setfield(L, -2, "hint");
    error_raise_top(L, runtime);
}

void error_push_cancelled(lua_State *L, struct runtime *runtime)
{
    error_push(L, runtime, CANCELLED_TYPE, "fiber is cancelled");
}

void error_raise_cancelled(lua_State *L, struct runtime *runtime)
{
    error_push_cancelled(L, runtime);
    error_raise_top(L, runtime);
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
    /* Tarantool's code reads it after a failed call, which may have run on another thread. */
    errno = number;
}

static bool has_text(lua_State *L, struct runtime *runtime, int index, const char *key,
                     const char *text)
{
    int top = lua_gettop(L);
    bool has_it = false;
    index = index < 0 ? top + index + 1 : index;
    if (lua_istable(L, index) && lua_getmetatable(L, index)) {
        runtime_push(L, runtime, KEPT_ERROR_METATABLE);
        if (lua_rawequal(L, -1, -2)) {
            lua_pushstring(L, key);
            lua_rawget(L, index);
            has_it = lua_type(L, -1) == LUA_TSTRING && !strcmp(lua_tostring(L, -1), text);
        }
    }
    lua_settop(L, top);
    return has_it;
}

bool error_is_cancellation(lua_State *L, struct runtime *runtime, int index)
{
    return has_text(L, runtime, index, "type", CANCELLED_TYPE);
}

bool error_is_closing(lua_State *L, struct runtime *runtime, int index)
{
    return has_text(L, runtime, index, "message", CLOSING_MESSAGE);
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

static int is_interruption(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    const struct program_watch *watch = runtime->watch;
    lua_pushboolean(L, error_is_closing(L, runtime, 1) ||
                           (watch != NULL && watch->is_interrupt(L, runtime, 1)));
    return 1;
}

/* set_library(prefix) */
static int set_library(lua_State *L)
{
    const char *prefix = lua_tostring(L, 1);
    lua_settop(L, 1);
    lua_setfield(L, LUA_REGISTRYINDEX, "fiber.library");
    runtime_of(L)->library = prefix;
    return 0;
}

void errors_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {
        {"new_error", new_error},
        {"raise", raise_value},
        {"is_cancellation", is_cancellation},
        {"is_interruption", is_interruption},
        {"set_library", set_library},
        {NULL, NULL},
    };
    runtime_set_functions(L, runtime, functions);
    lua_pushliteral(L, CLOSING_MESSAGE);
    lua_setfield(L, -2, "closing_message");
    lua_newtable(L);
    lua_pushvalue(L, -1);
    runtime_keep(L, runtime, KEPT_ERROR_METATABLE);
    lua_setfield(L, -2, "error_metatable");
}
