/* Socket addresses as Lua sees them: {host, port, family}. */
#pragma once

#include <sys/socket.h>

#include "lua/runtime.h"

/* The host of every Unix socket. Its port is the path. */
#define UNIX_HOST "unix/"

void address_push(lua_State *L, const struct sockaddr *address, socklen_t size);

/* Adds `type` and `protocol` to the address on top of the stack. */
void address_add_kind(lua_State *L, int type, int protocol);

/* Reads a numeric host at `index`, and a port after it. Returns the size, or 0 with errno set. */
socklen_t address_read(lua_State *L, int index, struct sockaddr_storage *address);
