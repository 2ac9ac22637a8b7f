/* Error objects: tables with `type`, `message` and `trace`. Their methods are in errors.lua. */
#pragma once

#include "lua/vm/runtime.h"

/* `format` is lua_pushfstring's. */
void error_push(lua_State *L, struct runtime *runtime, const char *type, const char *format, ...);
_Noreturn void error_raise(lua_State *L, struct runtime *runtime, const char *type,
                           const char *format, ...);

void error_before_raise(lua_State *L, struct runtime *runtime);

/* Raises the value on top of the stack. Inline, since on LuaJIT each C frame
 * that an error unwinds costs about as much as two fibers do to make. */
static ALWAYS_INLINE _Noreturn void error_raise_top(lua_State *L, struct runtime *runtime)
{
    error_before_raise(L, runtime);
    lua_error(L);
    __builtin_unreachable();
}

/* Raises a plain string, with the place of the user's call before it. */
_Noreturn void error_raise_text(lua_State *L, struct runtime *runtime, const char *text);

/* Raises an IllegalParams error. */
#define error_raise_misuse(L, runtime, ...) error_raise(L, runtime, "IllegalParams", __VA_ARGS__)

/* For a misuse whose message must stay Tarantool's. The hint is printed if nobody catches it. */
_Noreturn void error_raise_hinted(lua_State *L, struct runtime *runtime, const char *message,
                                  const char *hint);

void error_push_cancelled(lua_State *L, struct runtime *runtime);
_Noreturn void error_raise_cancelled(lua_State *L, struct runtime *runtime);

void error_push_timed_out(lua_State *L, struct runtime *runtime);

/* Pushes a SystemError, "`operation`: the text of `number`", with `errno` set. */
void error_push_system(lua_State *L, struct runtime *runtime, const char *operation, int number);

bool error_is_cancellation(lua_State *L, struct runtime *runtime, int index);

/* Whether it is the error that unwinds a resumable. */
bool error_is_closing(lua_State *L, struct runtime *runtime, int index);
