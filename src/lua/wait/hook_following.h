/* Debug hooks. On Lua 5.4 each thread has its own, so a fiber gets its creator's, and takes over
 * each change of the main thread's on its next turn. On LuaJIT one hook serves all threads. */
#pragma once

#include "lua/vm/runtime.h"

/* Looks for a change of the main thread's hook. Never raises. */
void hook_following_notice(struct runtime *runtime);

/* Gives a new thread the user's hook of `creator`. May raise. */
void hook_following_pass_on(lua_State *creator, struct runtime *runtime, lua_State *thread);
