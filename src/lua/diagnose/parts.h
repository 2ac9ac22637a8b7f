/* The parts of fiber.core.diagnose. Each adds its functions to the table on top of the stack. */
#pragma once

#include "lua/vm/runtime.h"

void awaited_open(lua_State *L, struct runtime *runtime);
void debugger_open(lua_State *L, struct runtime *runtime);
void top_open(lua_State *L, struct runtime *runtime);
void trace_open(lua_State *L, struct runtime *runtime);
void watchdog_open(lua_State *L, struct runtime *runtime);

static inline void diagnose_parts_open(lua_State *L, struct runtime *runtime)
{
    awaited_open(L, runtime);
    debugger_open(L, runtime);
    top_open(L, runtime);
    trace_open(L, runtime);
    watchdog_open(L, runtime);
}
