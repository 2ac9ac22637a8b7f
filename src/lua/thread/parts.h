/* The parts of fiber.core for threads.
 * Each adds its functions to the table on top of the stack. */
#pragma once

#include "lua/vm/runtime.h"

void port_open(lua_State *L, struct runtime *runtime);

static inline void thread_parts_open(lua_State *L, struct runtime *runtime)
{
    port_open(L, runtime);
}
