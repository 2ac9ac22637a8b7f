/* The parts of fiber.core.io.
 * Each adds its functions to the table on top of the stack. stream.lua makes methods of some. */
#pragma once

#include "lua/vm/runtime.h"

void wait_fd_open(lua_State *L, struct runtime *runtime);
void signal_open(lua_State *L, struct runtime *runtime);
void constants_open(lua_State *L, struct runtime *runtime);
void stream_open(lua_State *L, struct runtime *runtime);
void stream_read_open(lua_State *L, struct runtime *runtime);
void stream_write_open(lua_State *L, struct runtime *runtime);
void stream_ready_open(lua_State *L, struct runtime *runtime);
void stream_file_open(lua_State *L, struct runtime *runtime);
void stream_supplied_open(lua_State *L, struct runtime *runtime);
void system_call_open(lua_State *L, struct runtime *runtime);
void socket_functions_open(lua_State *L, struct runtime *runtime);
void child_open(lua_State *L, struct runtime *runtime);

static inline void io_parts_open(lua_State *L, struct runtime *runtime)
{
    signal_open(L, runtime);
    constants_open(L, runtime);
    stream_open(L, runtime);
    stream_read_open(L, runtime);
    stream_write_open(L, runtime);
    stream_ready_open(L, runtime);
    stream_file_open(L, runtime);
    stream_supplied_open(L, runtime);
    system_call_open(L, runtime);
    socket_functions_open(L, runtime);
    child_open(L, runtime);
}
