#include "lua/io/address.h"

#include <errno.h>
#include <net/if.h>
#include <netdb.h>
#include <string.h>
#include <sys/un.h>

#include "lua/io/constants.h"

/* Sets `field` to the name of `value`, or else to the number. 0 means none, and has no name. */
static void set_named(lua_State *L, const char *field, const struct constant *names, int value)
{
    while (names->name != NULL && names->value != value)
        names++;
    if (names->name != NULL && value != 0)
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
    set_named(L, "family", socket_families, address->sa_family);
}

void address_add_kind(lua_State *L, int type, int protocol)
{
    set_named(L, "type", socket_types, type);
    set_named(L, "protocol", socket_protocols, protocol);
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
