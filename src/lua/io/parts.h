/* The parts of fiber.core.io.
 * Each adds its functions to the table on top of the stack. */
#pragma once

#include "lua/vm/runtime.h"

void wait_fd_open(lua_State *L, struct runtime *runtime);
void signal_open(lua_State *L, struct runtime *runtime);
void constants_open(lua_State *L, struct runtime *runtime);
void lookup_open(lua_State *L, struct runtime *runtime);
void stream_open(lua_State *L, struct runtime *runtime);
void stream_add_read_functions(lua_State *L, struct runtime *runtime);
void stream_add_write_functions(lua_State *L, struct runtime *runtime);
void stream_add_read_methods(lua_State *L, struct runtime *runtime);
void stream_add_write_methods(lua_State *L, struct runtime *runtime);
void stream_add_ready_methods(lua_State *L, struct runtime *runtime);
void stream_file_open(lua_State *L, struct runtime *runtime);
void stream_supplied_open(lua_State *L, struct runtime *runtime);
void fio_open(lua_State *L, struct runtime *runtime);
void socket_functions_open(lua_State *L, struct runtime *runtime);
void child_open(lua_State *L, struct runtime *runtime);

static inline void io_parts_open(lua_State *L, struct runtime *runtime)
{
    signal_open(L, runtime);
    constants_open(L, runtime);
    lookup_open(L, runtime);
    stream_open(L, runtime);
    stream_add_read_functions(L, runtime);
    stream_add_write_functions(L, runtime);
    lua_getfield(L, -1, "stream_metatable");
    lua_getfield(L, -1, "__index");
    stream_add_read_methods(L, runtime);
    stream_add_write_methods(L, runtime);
    stream_add_ready_methods(L, runtime);
    lua_pop(L, 2);
    stream_file_open(L, runtime);
    stream_supplied_open(L, runtime);
    fio_open(L, runtime);
    socket_functions_open(L, runtime);
    child_open(L, runtime);
}
