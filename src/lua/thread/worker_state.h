/* Making a pool, and the life of a worker's Lua state. What it does in between is in
 * executor/worker.lua. */
#pragma once

#include "lua/vm/vm.h"

/* How a host makes and ends the states. With no `open`, they have the standard libraries. */
struct state_source {
    lua_State *(*open)(void *data);
    void (*close)(lua_State *state, void *data);
    void *data;
};

/* For the pools that the state makes from now on, and for those that their workers make. */
void worker_state_set_source(lua_State *L, struct state_source source);
