/* The main fiber running all the others: to their end. */
#pragma once

#include "lua/vm/runtime.h"

enum shutdown {
    /* The other fibers run on. Daemons, and those that nothing can wake, are cancelled last. */
    SHUTDOWN_AFTER_RUN,
    /* The same, but to the others the main fiber has ended, and nothing comes after. */
    SHUTDOWN_AT_END,
    /* As at the end, but all fibers are cancelled at once. */
    SHUTDOWN_NOW,
};

void run_check_in_main(lua_State *L, struct runtime *runtime, const char *caller);

/* Calls shutdown.lua, if that is loaded. May raise. */
void run_shutdown(lua_State *L, struct runtime *runtime, enum shutdown how);
