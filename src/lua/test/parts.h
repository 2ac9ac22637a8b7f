/* fiber.core.simulation. */
#pragma once

#include "lua/vm/runtime.h"

/* Adds its functions to the table on top of the stack. */
void simulation_open(lua_State *L, struct runtime *runtime);
