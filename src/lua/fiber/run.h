/* The main fiber running all the others: to their end, or for one turn. */
#pragma once

#include "lua/vm/runtime.h"

/* Runs the other fibers until none is left. Daemons, and those that nothing can wake, are
 * cancelled when no other work remains. May raise. */
void run_to_completion(lua_State *L, struct runtime *runtime, bool is_script_end);
