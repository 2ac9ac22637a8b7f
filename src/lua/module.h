/* The parts of fiber.core. Each adds its functions to the table on top of the stack. */
#pragma once

#include "lua/runtime.h"

void address_open(lua_State *L, struct runtime *runtime);
void arguments_open(lua_State *L, struct runtime *runtime);
void branch_open(lua_State *L, struct runtime *runtime);
void cancel_open(lua_State *L, struct runtime *runtime);
void carrier_open(lua_State *L, struct runtime *runtime);
void channel_open(lua_State *L, struct runtime *runtime);
void child_open(lua_State *L, struct runtime *runtime);
void cond_open(lua_State *L, struct runtime *runtime);
void errors_open(lua_State *L, struct runtime *runtime);
void handle_open(lua_State *L, struct runtime *runtime);
void inspect_open(lua_State *L, struct runtime *runtime);
void interpreter_open(lua_State *L, struct runtime *runtime);
void join_open(lua_State *L, struct runtime *runtime);
void latch_open(lua_State *L, struct runtime *runtime);
void lookup_open(lua_State *L, struct runtime *runtime);
void port_open(lua_State *L, struct runtime *runtime);
void protect_open(lua_State *L, struct runtime *runtime);
void ring_access_open(lua_State *L, struct runtime *runtime);
void run_open(lua_State *L, struct runtime *runtime);
void script_end_open(lua_State *L, struct runtime *runtime);
void select_open(lua_State *L, struct runtime *runtime);
void settings_open(lua_State *L, struct runtime *runtime);
void signal_open(lua_State *L, struct runtime *runtime);
void socket_functions_open(lua_State *L, struct runtime *runtime);
void stream_open(lua_State *L, struct runtime *runtime);
void time_open(lua_State *L, struct runtime *runtime);
void wait_fd_open(lua_State *L, struct runtime *runtime);
