/* The parts of fiber.core for fibers and their primitives.
 * Each adds its functions to the table on top of the stack. */
#pragma once

#include "lua/vm/runtime.h"

void carrier_open(lua_State *L, struct runtime *runtime);
void handle_open(lua_State *L, struct runtime *runtime);
void join_open(lua_State *L, struct runtime *runtime);
void time_open(lua_State *L, struct runtime *runtime);
void channel_open(lua_State *L, struct runtime *runtime);
void ring_access_open(lua_State *L, struct runtime *runtime);
void cond_open(lua_State *L, struct runtime *runtime);
void latch_open(lua_State *L, struct runtime *runtime);
void select_open(lua_State *L, struct runtime *runtime);
void cancel_open(lua_State *L, struct runtime *runtime);
void branch_open(lua_State *L, struct runtime *runtime);
void run_open(lua_State *L, struct runtime *runtime);
void inspect_open(lua_State *L, struct runtime *runtime);
void settings_open(lua_State *L, struct runtime *runtime);

static inline void fiber_parts_open(lua_State *L, struct runtime *runtime)
{
    carrier_open(L, runtime);
    handle_open(L, runtime);
    join_open(L, runtime);
    time_open(L, runtime);
    channel_open(L, runtime);
    ring_access_open(L, runtime);
    cond_open(L, runtime);
    latch_open(L, runtime);
    select_open(L, runtime);
    cancel_open(L, runtime);
    branch_open(L, runtime);
    run_open(L, runtime);
    inspect_open(L, runtime);
    settings_open(L, runtime);
}
