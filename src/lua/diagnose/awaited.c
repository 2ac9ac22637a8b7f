/* For dumps: the descriptor or the fiber that each fiber waits for. It is found when asked, so no
 * wait pays. */
#include "loop/fd.h"
#include "lua/diagnose/parts.h"
#include "lua/fiber/region.h"
#include "lua/io/address.h"

struct awaited {
    uint64_t id;
    int fd;
    /* If not 0, it waits for nothing but the end of this fiber. */
    uint64_t other_id;
};

static size_t list_awaited(const struct loop *loop, struct awaited *list, size_t room)
{
    size_t count = 0;
    for (struct fd_watch *watch = NULL; (watch = fd_watch_next(loop, watch)) != NULL;) {
        for (size_t i = 0; i < length_of(watch->queues); i++) {
            list_each (link, &watch->queues[i].waiters) {
                const struct fiber *fiber = container_of(link, struct waiter, in_queue)->fiber;
                if (count < room)
                    list[count++] = (struct awaited){fiber->id, watch->io.fd, 0};
            }
        }
    }
    list_each (link, &loop->scheduler->fibers) {
        const struct fiber *other = fiber_in_scheduler(link);
        list_each (joiner, &other->joiners.waiters) {
            const struct fiber *fiber = container_of(joiner, struct waiter, in_queue)->fiber;
            if (count < room && fiber->wait.waiters->next_in_wait == NULL && !fiber->wait.remote)
                list[count++] = (struct awaited){fiber->id, -1, other->id};
        }
    }
    return count;
}

static void describe_descriptor(lua_State *L, int fd)
{
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof(address);
    bool has_peer = getpeername(fd, (struct sockaddr *)&address, &size) == 0;
    if (has_peer || getsockname(fd, (struct sockaddr *)&address, &size) == 0) {
        address_push(L, (struct sockaddr *)&address, size);
        lua_setfield(L, -2, has_peer ? "peer" : "own");
    }
}

/* awaited() -> {fd, peer or own}, or {fiber}, by the waiting fiber's id */
static int awaited(lua_State *L)
{
    const struct scheduler *scheduler = &runtime_of(L)->scheduler;
    /* Copied first, as a finalizer may close a descriptor at any allocation. */
    size_t room = 2 * (scheduler->fiber_count + 1);
    struct awaited *list = vm_new_userdata(L, room * sizeof(*list));
    size_t count = list_awaited(scheduler_loop(scheduler), list, room);
    lua_newtable(L);
    for (size_t i = 0; i < count; i++) {
        lua_pushinteger(L, (lua_Integer)list[i].id);
        lua_createtable(L, 0, 2);
        lua_pushinteger(L, list[i].fd >= 0 ? list[i].fd : (lua_Integer)list[i].other_id);
        lua_setfield(L, -2, list[i].fd >= 0 ? "fd" : "fiber");
        if (list[i].fd >= 0)
            describe_descriptor(L, list[i].fd);
        lua_rawset(L, -3);
    }
    return 1;
}

/* scope_owners() -> by each running cancel scope, the id of the fiber that has entered it */
static int scope_owners(lua_State *L)
{
    lua_newtable(L);
    list_each (link, &runtime_of(L)->regions) {
        struct region *region = container_of(link, struct region, in_runtime);
        struct fiber *owner = region->owner != NULL ? cancel_node_owner(&region->core.node) : NULL;
        if (owner == NULL)
            continue;
        lua_rawgeti(L, LUA_REGISTRYINDEX, region->anchor);
        lua_pushinteger(L, (lua_Integer)owner->id);
        lua_rawset(L, -3);
    }
    return 1;
}

void awaited_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {
        {"awaited", awaited}, {"scope_owners", scope_owners}, {NULL, NULL}};
    runtime_set_functions(L, runtime, functions);
}
