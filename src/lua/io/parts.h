/* The parts of fiber.core for I/O.
 * Each adds its functions to the table on top of the stack. */
#pragma once

#include "lua/vm/runtime.h"

void wait_fd_open(lua_State *L, struct runtime *runtime);
void awaited_open(lua_State *L, struct runtime *runtime);
void signal_open(lua_State *L, struct runtime *runtime);
void constants_open(lua_State *L, struct runtime *runtime);
void lookup_open(lua_State *L, struct runtime *runtime);
void stream_open(lua_State *L, struct runtime *runtime);
void stream_file_open(lua_State *L, struct runtime *runtime);
void stream_feed_open(lua_State *L, struct runtime *runtime);
void fio_open(lua_State *L, struct runtime *runtime);
void socket_functions_open(lua_State *L, struct runtime *runtime);
void child_open(lua_State *L, struct runtime *runtime);

static inline void io_parts_open(lua_State *L, struct runtime *runtime)
{
    wait_fd_open(L, runtime);
    awaited_open(L, runtime);
    signal_open(L, runtime);
    constants_open(L, runtime);
    lookup_open(L, runtime);
    stream_open(L, runtime);
    stream_file_open(L, runtime);
    stream_feed_open(L, runtime);
    fio_open(L, runtime);
    socket_functions_open(L, runtime);
    child_open(L, runtime);
}
