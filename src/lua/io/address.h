/* Socket addresses as Lua sees them: {host, port, family}. */
#pragma once

#include "io/peer.h"
#include "lua/vm/runtime.h"
#include "os/descriptors.h"

struct socket_address {
    union {
        struct sockaddr any;
        union peer peer;
        struct sockaddr_storage storage;
    };
    socklen_t size;
};

/* The host of every Unix socket. Its port is the path. */
#define UNIX_HOST "unix/"

void address_push(lua_State *L, const struct sockaddr *address, socklen_t size);

/* Adds `type` and `protocol` to the address on top of the stack. */
void address_add_kind(lua_State *L, int type, int protocol);

/* Reads a numeric host at `index`, and a port after it. Returns 0 or an errno. */
int address_read(lua_State *L, int index, struct socket_address *address);
