/* Stops the clock by which the scheduler judges turns, so that a slow run brings on no extra poll
 * or yield. Timers still go by the real one. */
#include <lauxlib.h>

#include "core/scheduler.h"

static struct scheduler *scheduler;

static struct fiber *choose_first(struct scheduling_policy *policy)
{
    (void)policy;
    scheduler->poll_due_at = FOREVER;
    return container_of(scheduler->ready.next, struct fiber, in_line);
}

static bool never(struct scheduling_policy *policy)
{
    (void)policy;
    return false;
}

/* set_frozen(flag) */
static int set_frozen(lua_State *L)
{
    static struct scheduling_policy frozen = {choose_first, never};
    /* The runtime begins with its scheduler. */
    lua_getfield(L, LUA_REGISTRYINDEX, "fiber.runtime");
    scheduler = lua_touserdata(L, -1);
    scheduler->policy = lua_toboolean(L, 1) ? &frozen : NULL;
    scheduler->poll_due_at = 0;
    return 0;
}

int luaopen_frozen_clock(lua_State *L)
{
    lua_pushcfunction(L, set_frozen);
    return 1;
}
