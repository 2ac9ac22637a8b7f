/* LuaJIT only: the Lua function around a C function that may yield.
 *
 * A trace cannot begin in a function with `...`, so a wrapper has fixed counts of parameters and of
 * results. After the results comes a token: how many of them are real, or that the thread has been
 * resumed and the call must be continued. Anything else there is from a foreign coroutine.resume,
 * which must not end the wait. */
#pragma once

#include "lua/vm/vm.h"

#ifdef VM_LUAJIT

/* The tokens are its multiples. Any number will do that no user would pass to coroutine.resume. */
#define WRAPPER_TOKEN 0x1p-1000

enum { WRAPPER_MOST_RESULTS = 3 };

/* Replaces two C functions on top of the stack, one that begins a call and one that continues it,
 * with the function that Lua code must call. The rest is as in `struct waiting_function`. */
void wrapper_make(lua_State *L, int parameter_count, int result_count, const char *is_miscounted);

int wrapper_return_other_count(lua_State *L, int count, int result_count);

/* What those two return, for a C function's result `count`. */
static ALWAYS_INLINE int wrapper_return(lua_State *L, int count, int result_count)
{
    if (count < 0)
        return count;
    if (count != result_count)
        return wrapper_return_other_count(L, count, result_count);
    lua_pushnumber(L, (count + 1) * WRAPPER_TOKEN);
    return count + 1;
}

/* Pushes what a thread is resumed with for its call to be continued, and returns the count. */
int wrapper_push_continue(lua_State *thread);

#else
#define wrapper_return(L, count, result_count) ((void)(L), count)
#endif
