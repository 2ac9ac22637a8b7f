/* Name lookup. lookup.lua checks the arguments. */
#include "io/lookup.h"

#include <errno.h>

#include "lua/fiber/waiting.h"
#include "lua/io/address.h"
#include "lua/io/parts.h"
#include "lua/vm/arguments.h"
#include "lua/vm/errors.h"

enum { AT_HOST = 1, AT_SERVICE, AT_FAMILY, AT_TYPE, AT_PROTOCOL, AT_FLAGS, AT_TIMEOUT };

/* Holds what must be given back if the call raises, or the state closes while it waits. */
struct guard {
    struct lookup *lookup;
    struct addrinfo *addresses;
};

static void release(struct guard *guard)
{
    if (guard->lookup != NULL)
        errand_release(&guard->lookup->errand);
    if (guard->addresses != NULL)
        freeaddrinfo(guard->addresses);
    *guard = (struct guard){0};
}

static int collect_guard(lua_State *L)
{
    release(lua_touserdata(L, 1));
    return 0;
}

static struct guard *push_guard(lua_State *L, struct runtime *runtime)
{
    struct guard *guard = vm_new_userdata(L, sizeof(*guard));
    *guard = (struct guard){0};
    runtime_push(L, runtime, KEPT_LOOKUP_METATABLE);
    lua_setmetatable(L, -2);
    return guard;
}

static struct addrinfo read_hints(lua_State *L)
{
    return (struct addrinfo){
        .ai_family = (int)lua_tointeger(L, AT_FAMILY),
        .ai_socktype = (int)lua_tointeger(L, AT_TYPE),
        .ai_protocol = (int)lua_tointeger(L, AT_PROTOCOL),
        .ai_flags = (int)lua_tointeger(L, AT_FLAGS),
    };
}

static int return_addresses(lua_State *L, struct guard *guard, const struct addrinfo *entry)
{
    lua_newtable(L);
    for (int position = 1; entry != NULL; entry = entry->ai_next) {
        address_push(L, entry->ai_addr, entry->ai_addrlen);
        address_add_kind(L, entry->ai_socktype, entry->ai_protocol);
        lua_pushstring(L, entry->ai_canonname);
        lua_setfield(L, -2, "canonname");
        lua_rawseti(L, -2, position++);
    }
    release(guard);
    return 1;
}

static int return_failure(lua_State *L, struct runtime *runtime, int status, int failure)
{
    const char *name = lua_tostring(L, status == EAI_SERVICE ? AT_SERVICE : AT_HOST);
    const char *operation = lua_pushfstring(L, "cannot look up '%s'", name != NULL ? name : "");
    lua_pushnil(L);
    if (status == EAI_SYSTEM)
        error_push_system(L, runtime, operation, failure);
    else
        error_push(L, runtime, "LookupError", "%s: %s", operation, gai_strerror(status));
    return 2;
}

/* parse_address(host, service, family, type, protocol, flags) -> addresses, or nothing if that
 * takes a lookup */
static int parse_address(lua_State *L)
{
    struct addrinfo hints = read_hints(L);
    hints.ai_flags |= AI_NUMERICHOST | AI_NUMERICSERV;
    const char *host = lua_tostring(L, AT_HOST);
    const char *service = luaL_checkstring(L, AT_SERVICE);
    struct guard *guard = push_guard(L, runtime_of(L));
    if (getaddrinfo(host, service, &hints, &guard->addresses) != 0)
        return 0;
    return return_addresses(L, guard, guard->addresses);
}

/* look_up(host, service, family, type, protocol, flags, timeout) -> addresses, or nil, err */
static int look_up(lua_State *L)
{
    static const struct usage usage = {.text = "socket.getaddrinfo"};
    static const struct wait_kind kind = {.name = "socket.getaddrinfo", .ended_by = CANCEL_ANY};
    struct runtime *runtime = runtime_of(L);
    struct addrinfo hints = read_hints(L);
    const char *host = lua_tostring(L, AT_HOST);
    const char *service = luaL_checkstring(L, AT_SERVICE);
    nanos timeout = argument_timeout(L, runtime, AT_TIMEOUT, &usage);
    struct guard *guard = push_guard(L, runtime);
    struct fiber *self = waiting_prepare(L, runtime);

    struct lookup *lookup = lookup_start(&runtime->scheduler.loop, host, service, &hints);
    if (lookup == NULL)
        return return_failure(L, runtime, EAI_SYSTEM, errno);
    guard->lookup = lookup;
    enum wait_status status = errand_wait(&lookup->errand, self, &kind, timeout);
    waiting_resync(L, runtime);
    if (status != WAIT_DONE) {
        release(guard);
        waiting_check(L, runtime, &kind, status);
        lua_pushnil(L);
        error_push_timed_out(L, runtime);
        return 2;
    }
    if (lookup->status == 0)
        return return_addresses(L, guard, lookup->addresses);
    int count = return_failure(L, runtime, lookup->status, lookup->failure);
    release(guard);
    return count;
}

void lookup_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {
        {"parse_address", parse_address},
        {"look_up", look_up},
        {NULL, NULL},
    };
    runtime_set_functions(L, runtime, functions);
    lua_createtable(L, 0, 1);
    lua_pushcfunction(L, collect_guard);
    lua_setfield(L, -2, "__gc");
    runtime_keep(L, runtime, KEPT_LOOKUP_METATABLE);
}
