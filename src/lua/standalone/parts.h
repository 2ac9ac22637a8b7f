/* The parts of fiber.core for the stand-alone interpreters.
 * Each adds its functions to the table on top of the stack. */
#pragma once

#include "lua/vm/runtime.h"

void interpreter_open(lua_State *L, struct runtime *runtime);
void script_end_open(lua_State *L, struct runtime *runtime);

static inline void standalone_parts_open(lua_State *L, struct runtime *runtime)
{
    interpreter_open(L, runtime);
    script_end_open(L, runtime);
}
