/* Protected calls that keep the traceback beside the error, so that the value itself is never
 * changed, and a way to raise the two again. */
#pragma once

#include "lua/vm/runtime.h"

/* Raises unless the value at `index` is a function and the C stack has room to call it. */
void protect_check_callable(lua_State *L, struct runtime *runtime, int index, const char *caller);

/* Calls the function at index 2 with all values above it. Index 1 must hold
 * KEPT_TRACEBACK_HANDLER. Leaves its results above index 1 and returns true; or leaves the error
 * at index 2 and the traceback, or nil, at index 3 and returns false. Never raises. */
bool protect_call(lua_State *L, struct runtime *runtime);

/* Raises what a failed protect_call left. The next one out gets the original traceback. */
_Noreturn void protect_rethrow(lua_State *L, struct runtime *runtime);

/* For a message handler: pushes the traceback of the place where its error was first raised. */
void protect_push_traceback(lua_State *L);

/* Puts `flag` in the place of the handler, ahead of the results. */
void protect_set_first(lua_State *L, bool flag);
