#include "lua/io/address.h"

#include <errno.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/un.h>

#include "lua/io/parts.h"

/* macOS has another name for it. */
#ifndef TCP_KEEPIDLE
#define TCP_KEEPIDLE TCP_KEEPALIVE
#endif

struct constant {
    const char *name;
    int value;
};

// clang-format off
#define CONSTANT(name) {#name, name}
#define END {NULL, 0}

static const struct constant families[] = {
    CONSTANT(AF_INET), CONSTANT(AF_INET6), CONSTANT(AF_UNIX), CONSTANT(AF_UNSPEC), END,
};
static const struct constant types[] = {
    CONSTANT(SOCK_STREAM), CONSTANT(SOCK_DGRAM), CONSTANT(SOCK_RAW), END,
};
static const struct constant protocols[] = {{"tcp", IPPROTO_TCP}, {"udp", IPPROTO_UDP}, END};
static const struct constant flags[] = {
    CONSTANT(AI_PASSIVE), CONSTANT(AI_CANONNAME), CONSTANT(AI_NUMERICHOST),
    CONSTANT(AI_NUMERICSERV), CONSTANT(AI_V4MAPPED), CONSTANT(AI_ALL), CONSTANT(AI_ADDRCONFIG), END,
};
static const struct constant levels[] = {
    CONSTANT(SOL_SOCKET), {"SOL_TCP", IPPROTO_TCP}, CONSTANT(IPPROTO_TCP), {"tcp", IPPROTO_TCP},
    CONSTANT(IPPROTO_IPV6), END,
};
static const struct constant options[] = {
    CONSTANT(SO_BROADCAST), CONSTANT(SO_KEEPALIVE), CONSTANT(SO_RCVBUF), CONSTANT(SO_REUSEADDR),
    CONSTANT(SO_REUSEPORT), CONSTANT(SO_SNDBUF), CONSTANT(SO_ERROR), CONSTANT(SO_LINGER),
    CONSTANT(TCP_NODELAY), CONSTANT(TCP_KEEPIDLE), CONSTANT(TCP_KEEPINTVL), CONSTANT(TCP_KEEPCNT),
    CONSTANT(IPV6_V6ONLY), END,
};
static const struct constant failures[] = {
    CONSTANT(EAGAIN), CONSTANT(EMFILE), CONSTANT(EADDRINUSE), CONSTANT(EADDRNOTAVAIL),
    CONSTANT(EAFNOSUPPORT), END,
};
// clang-format on

/* Sets `field` to the name of `value`, or else to the number. */
static void set_named(lua_State *L, const char *field, const struct constant *names, int value)
{
    while (names->name != NULL && names->value != value)
        names++;
    if (names->name != NULL)
        lua_pushstring(L, names->name);
    else
        lua_pushinteger(L, value);
    lua_setfield(L, -2, field);
}

void address_push(lua_State *L, const struct sockaddr *address, socklen_t size)
{
    lua_createtable(L, 0, 3);
    if (address->sa_family == AF_UNIX) {
        const char *path = ((const struct sockaddr_un *)address)->sun_path;
        lua_pushliteral(L, UNIX_HOST);
        lua_pushlstring(L, path, strnlen(path, size - offsetof(struct sockaddr_un, sun_path)));
    } else {
        char host[INET6_ADDRSTRLEN + IF_NAMESIZE + 1] = "";
        getnameinfo(address, size, host, sizeof(host), NULL, 0, NI_NUMERICHOST);
        lua_pushstring(L, host);
        /* IPv6 keeps the port in the same place. */
        lua_pushinteger(L, ntohs(((const struct sockaddr_in *)address)->sin_port));
    }
    lua_setfield(L, -3, "port");
    lua_setfield(L, -2, "host");
    set_named(L, "family", families, address->sa_family);
}

void address_add_kind(lua_State *L, int type, int protocol)
{
    set_named(L, "type", types, type);
    set_named(L, "protocol", protocols, protocol);
}

static int read_path(const char *path, struct socket_address *address)
{
    struct sockaddr_un *local = (struct sockaddr_un *)&address->storage;
    size_t size = strlen(path) + 1;
    if (size > sizeof(local->sun_path))
        return ENAMETOOLONG;
    local->sun_family = AF_UNIX;
    memcpy(local->sun_path, path, size);
    address->size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + size);
    return 0;
}

int address_read(lua_State *L, int index, struct socket_address *address)
{
    static const struct addrinfo hints = {
        .ai_flags = AI_NUMERICHOST | AI_NUMERICSERV,
        .ai_socktype = SOCK_STREAM,
    };
    const char *host = luaL_checkstring(L, index);
    const char *port = luaL_checkstring(L, index + 1);
    if (strcmp(host, UNIX_HOST) == 0)
        return read_path(port, address);
    struct addrinfo *found;
    if (getaddrinfo(host, port, &hints, &found) != 0)
        return EINVAL;
    address->size = found->ai_addrlen;
    memcpy(&address->storage, found->ai_addr, address->size);
    freeaddrinfo(found);
    return 0;
}

static void set_constants(lua_State *L, const char *group, const struct constant *constants)
{
    lua_newtable(L);
    for (; constants->name != NULL; constants++) {
        lua_pushinteger(L, constants->value);
        lua_setfield(L, -2, constants->name);
    }
    lua_setfield(L, -2, group);
}

void address_open(lua_State *L, struct runtime *runtime)
{
    (void)runtime;
    lua_newtable(L);
    set_constants(L, "family", families);
    set_constants(L, "type", types);
    set_constants(L, "protocol", protocols);
    set_constants(L, "flags", flags);
    set_constants(L, "level", levels);
    set_constants(L, "option", options);
    set_constants(L, "errno", failures);
    lua_setfield(L, -2, "socket_constants");
}
