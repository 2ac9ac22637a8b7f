/* For dumps: the descriptor that each fiber waits for. It is found when asked, so no wait pays. */
#include "loop/fd.h"
#include "lua/diagnose/parts.h"
#include "lua/io/address.h"

struct awaited {
    uint64_t id;
    int fd;
};

static size_t list_awaited(const struct loop *loop, struct awaited *list, size_t room)
{
    size_t count = 0;
    for (struct fd_watch *watch = NULL; (watch = fd_watch_next(loop, watch)) != NULL;) {
        for (size_t i = 0; i < length_of(watch->queues); i++) {
            list_each (link, &watch->queues[i].waiters) {
                const struct fiber *fiber = container_of(link, struct waiter, in_queue)->fiber;
                if (count < room)
                    list[count++] = (struct awaited){fiber->id, watch->io.fd};
            }
        }
    }
    return count;
}

/* awaited_descriptors() -> {fd, peer or own} by the fiber's id */
static int awaited_descriptors(lua_State *L)
{
    const struct scheduler *scheduler = &runtime_of(L)->scheduler;
    /* Copied first, as a finalizer may close a descriptor at any allocation. */
    size_t room = scheduler->outside_waits;
    struct awaited *list = vm_new_userdata(L, room * sizeof(*list));
    size_t count = list_awaited(scheduler_loop(scheduler), list, room);
    lua_newtable(L);
    for (size_t i = 0; i < count; i++) {
        struct sockaddr_storage address = {0};
        socklen_t size = sizeof(address);
        lua_pushinteger(L, (lua_Integer)list[i].id);
        lua_createtable(L, 0, 2);
        lua_pushinteger(L, list[i].fd);
        lua_setfield(L, -2, "fd");
        bool has_peer = getpeername(list[i].fd, (struct sockaddr *)&address, &size) == 0;
        if (has_peer || getsockname(list[i].fd, (struct sockaddr *)&address, &size) == 0) {
            address_push(L, (struct sockaddr *)&address, size);
            lua_setfield(L, -2, has_peer ? "peer" : "own");
        }
        lua_rawset(L, -3);
    }
    return 1;
}

void awaited_open(lua_State *L, struct runtime *runtime)
{
    runtime_push_function(L, runtime, awaited_descriptors);
    lua_setfield(L, -2, "awaited_descriptors");
}
