/* The parts of fiber.core.thread. Each adds its functions to the table on top of the stack. */
#pragma once

#include "lua/vm/runtime.h"

void bytecode_open(lua_State *L);
void pool_end_open(lua_State *L, struct runtime *runtime);
void shared_channel_open(lua_State *L, struct runtime *runtime);
void relatives_open(lua_State *L, struct runtime *runtime);
void worker_state_open(lua_State *L, struct runtime *runtime);
void values_open(lua_State *L, struct runtime *runtime);

static inline void thread_parts_open(lua_State *L, struct runtime *runtime)
{
    bytecode_open(L);
    pool_end_open(L, runtime);
    shared_channel_open(L, runtime);
    relatives_open(L, runtime);
    worker_state_open(L, runtime);
    values_open(L, runtime);
}
