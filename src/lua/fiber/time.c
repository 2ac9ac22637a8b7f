/* Sleeping, and the clocks. */
#include "lua/fiber/parts.h"
#include "lua/fiber/waiting.h"
#include "lua/vm/arguments.h"

static ALWAYS_INLINE int pause_for(lua_State *L, struct runtime *runtime,
                                   const struct wait_kind *kind, nanos delay)
{
    waiting_check(L, runtime, kind, wait_park(waiting_prepare(L, runtime), kind, delay));
    return 0;
}

static int fiber_sleep(lua_State *L)
{
    static const struct usage usage = {.text = "Usage: fiber.sleep(delay)"};
    static const struct wait_kind kind = {"fiber.sleep", CANCEL_ANY | WAIT_WAKEUP, true};
    struct runtime *runtime = runtime_of(L);
    double delay = argument_number(L, runtime, 1, &usage, "delay");
    if (lua_gettop(L) > 1)
        argument_fail(L, runtime, &usage, "expected one argument, got %d", lua_gettop(L));
    return pause_for(L, runtime, &kind, timeout_from_seconds(delay));
}

static FLATTENED int fiber_yield(lua_State *L)
{
    static const struct wait_kind kind = {"fiber.yield", CANCEL_ANY | WAIT_WAKEUP, true};
    return pause_for(L, runtime_of(L), &kind, 0);
}

static const struct scheduler *cached_clocks(lua_State *L)
{
    struct scheduler *scheduler = &runtime_of(L)->scheduler;
    scheduler_cache_clocks(scheduler);
    return scheduler;
}

static int push_seconds(lua_State *L, nanos time)
{
    lua_pushnumber(L, nanos_to_seconds(time));
    return 1;
}

static int push_microseconds(lua_State *L, nanos time)
{
    lua_pushinteger(L, time / 1000);
    return 1;
}

static int fiber_time(lua_State *L)
{
    return push_seconds(L, cached_clocks(L)->cached_wall);
}

static int fiber_clock(lua_State *L)
{
    return push_seconds(L, cached_clocks(L)->cached_monotonic);
}

static int fiber_time64(lua_State *L)
{
    return push_microseconds(L, cached_clocks(L)->cached_wall);
}

static int fiber_clock64(lua_State *L)
{
    return push_microseconds(L, cached_clocks(L)->cached_monotonic);
}

static int fiber_now(lua_State *L)
{
    return push_seconds(L, clock_now());
}

/* read_clock(name) -> seconds, nanoseconds */
static int read_clock(lua_State *L)
{
    static const char *const names[] = {"realtime", "monotonic", "proc", "thread", NULL};
    static const clockid_t clocks[] = {CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_PROCESS_CPUTIME_ID,
                                       CLOCK_THREAD_CPUTIME_ID};
    nanos time = clock_read(clocks[luaL_checkoption(L, 1, NULL, names)]);
    lua_pushinteger(L, time / SECOND);
    lua_pushinteger(L, time % SECOND);
    return 2;
}

void time_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {
        {"sleep", fiber_sleep}, {"yield", fiber_yield},     {"time", fiber_time},
        {"clock", fiber_clock}, {"time64", fiber_time64},   {"clock64", fiber_clock64},
        {"now", fiber_now},     {"read_clock", read_clock}, {NULL, NULL},
    };
    runtime_set_functions(L, runtime, functions);
}
