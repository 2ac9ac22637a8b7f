/* The parts of fiber.core for errors, arguments and protected calls.
 * Each adds its functions to the table on top of the stack. */
#pragma once

#include "lua/vm/runtime.h"

void errors_open(lua_State *L, struct runtime *runtime);
void arguments_open(lua_State *L, struct runtime *runtime);
void protect_open(lua_State *L, struct runtime *runtime);
void try_open(lua_State *L, struct runtime *runtime);

static inline void vm_parts_open(lua_State *L, struct runtime *runtime)
{
    errors_open(L, runtime);
    arguments_open(L, runtime);
    protect_open(L, runtime);
    try_open(L, runtime);
}
