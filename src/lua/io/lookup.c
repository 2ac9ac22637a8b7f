/* Name lookup. lookup.lua checks the arguments. */
#include "io/lookup.h"

#include "lua/io/address.h"
#include "lua/io/call.h"
#include "lua/io/parts.h"
#include "lua/vm/errors.h"

enum { AT_HOST = 1, AT_SERVICE, AT_FAMILY, AT_TYPE, AT_PROTOCOL, AT_FLAGS, AT_TIMEOUT };

/* Holds what must be given back if the call raises, or the state closes while it waits. */
struct owner {
    const struct class_tag *tag;
    struct lookup *lookup;
    struct addrinfo *addresses;
};

static const struct class_tag owner_tag = {sizeof(struct owner)};

static void release(struct owner *owner)
{
    if (owner->lookup != NULL)
        blocking_call_release(&owner->lookup->call);
    if (owner->addresses != NULL)
        freeaddrinfo(owner->addresses);
    *owner = (struct owner){0};
}

static int collect_owner(lua_State *L)
{
    release(lua_touserdata(L, 1));
    return 0;
}

static struct owner *push_owner(lua_State *L)
{
    struct owner *owner = object_new(L, &owner_tag);
    object_set_class(L, &owner_tag);
    return owner;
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

static int return_addresses(lua_State *L, struct owner *owner, const struct addrinfo *entry)
{
    /* musl names every entry, asked or not. */
    bool wants_name = lua_tointeger(L, AT_FLAGS) & AI_CANONNAME;
    lua_newtable(L);
    for (int position = 1; entry != NULL; entry = entry->ai_next) {
        address_push(L, entry->ai_addr, entry->ai_addrlen);
        address_add_kind(L, entry->ai_socktype, entry->ai_protocol);
        lua_pushstring(L, wants_name && position == 1 ? entry->ai_canonname : NULL);
        lua_setfield(L, -2, "canonname");
        lua_rawseti(L, -2, position++);
    }
    release(owner);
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
    /* The resolver got no answer, so the name may well exist. */
    if (status == EAI_AGAIN) {
        lua_pushinteger(L, EAGAIN);
        lua_setfield(L, -2, "errno");
    }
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
    struct owner *owner = push_owner(L);
    if (getaddrinfo(host, service, &hints, &owner->addresses) != 0)
        return 0;
    return return_addresses(L, owner, owner->addresses);
}

static int step(lua_State *L, struct lua_call *call)
{
    struct owner *owner = call->object;
    int result = completion_await(&call->core, &owner->lookup->call.completion);
    if (result == IO_WAIT)
        return IO_WAIT;
    if (result == 0 && owner->lookup->status == 0)
        return return_addresses(L, owner, owner->lookup->addresses);
    int status = result == 0 ? owner->lookup->status : 0;
    int failure = result == 0 ? owner->lookup->failure : result;
    release(owner);
    return result == 0 ? return_failure(L, call_runtime(call), status, failure)
                       : call_fail(L, call, failure);
}

/* look_up(host, service, family, type, protocol, flags, timeout) -> addresses, or nil, err */
static int look_up(lua_State *L)
{
    static const struct io_method method = IO_METHOD("socket.getaddrinfo", "", 0);
    struct runtime *runtime = runtime_of(L);
    struct addrinfo hints = read_hints(L);
    const char *host = lua_tostring(L, AT_HOST);
    const char *service = luaL_checkstring(L, AT_SERVICE);
    nanos timeout = argument_timeout(L, runtime, AT_TIMEOUT, &method.usage);
    struct owner *owner = push_owner(L);
    struct lua_call call = {call_begin(L, runtime, timeout), &method, step, .object = owner};
    owner->lookup = lookup_start(&runtime->loop, host, service, &hints);
    if (owner->lookup == NULL)
        return return_failure(L, runtime, EAI_SYSTEM, errno);
    return call_run(L, &call);
}

void lookup_open(lua_State *L, struct runtime *runtime)
{
    runtime_push_function(L, runtime, parse_address);
    lua_setfield(L, -2, "parse_address");
    static const struct waiting_function waits[] = {
        {"look_up", look_up, .parameters = 7, .results = 2}, {0}};
    driver_set_functions(L, runtime, waits);
    static const luaL_Reg metamethods[] = {{"__gc", collect_owner}, {NULL, NULL}};
    object_define_class(L, runtime, &owner_tag, "fiber.lookup", metamethods + 1, metamethods);
    lua_pop(L, 1);
}
