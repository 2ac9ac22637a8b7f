/* Sleeping, and the clocks. */
#include "lua/fiber/parts.h"
#include "lua/vm/arguments.h"
#include "lua/wait/driver.h"

/* The state is the call itself. */
static int sleep_step(lua_State *L, struct runtime *runtime, void *state, enum wait_status status)
{
    if (status == WAIT_NOT_BEGUN) {
        driver_prepare(L, runtime);
        return WAIT;
    }
    driver_check(L, runtime, &((const struct waiting_call *)state)->kind, status);
    return 0;
}

static ALWAYS_INLINE int sleep_as(lua_State *L, const struct waiting_call *call,
                                  const struct usage *usage)
{
    struct runtime *runtime = runtime_of(L);
    double delay = argument_number(L, runtime, 1, usage, "delay");
    if (lua_gettop(L) > 1)
        argument_fail(L, runtime, usage, "expected one argument, got %d", lua_gettop(L));
    return driver_run(L, runtime, call, (void *)call, timeout_from_seconds(delay));
}

static FLATTENED int fiber_sleep(lua_State *L)
{
    static const struct usage usage = {.text = "Usage: fiber.sleep(delay)"};
    static const struct waiting_call call = {
        {"fiber.sleep", CANCEL_ANY | WAIT_WAKEUP, true}, sleep_step, true};
    return sleep_as(L, &call, &usage);
}

static int pause_unwakeably(lua_State *L)
{
    static const struct usage usage = {.text = "lowlevel.pause(delay)"};
    static const struct waiting_call call = {{"fiber.sleep", CANCEL_ANY, true}, sleep_step, true};
    return sleep_as(L, &call, &usage);
}

static FLATTENED int fiber_yield(lua_State *L)
{
    static const struct waiting_call call = {
        {"fiber.yield", CANCEL_ANY | WAIT_WAKEUP, true}, sleep_step, true};
    return driver_run(L, runtime_of(L), &call, (void *)&call, 0);
}

static int share_thread(lua_State *L)
{
    driver_share_thread(L, runtime_of(L), FOREVER);
    return 0;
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
    return push_seconds(L, scheduler_now(&runtime_of(L)->scheduler));
}

/* read_clock(name) -> seconds, nanoseconds */
static int read_clock(lua_State *L)
{
    static const char *const names[] = {"realtime", "monotonic", "proc", "thread", NULL};
    static const clockid_t clocks[] = {CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_PROCESS_CPUTIME_ID,
                                       CLOCK_THREAD_CPUTIME_ID};
    const struct timers *timers = &runtime_of(L)->scheduler.timers;
    clockid_t clock = clocks[luaL_checkoption(L, 1, NULL, names)];
    nanos time = clock == CLOCK_REALTIME    ? timers_wall_now(timers)
                 : clock == CLOCK_MONOTONIC ? timers_now(timers)
                                            : clock_read(clock);
    lua_pushinteger(L, time / SECOND);
    lua_pushinteger(L, time % SECOND);
    return 2;
}

void time_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {
        {"time", fiber_time},           {"clock", fiber_clock}, {"time64", fiber_time64},
        {"clock64", fiber_clock64},     {"now", fiber_now},     {"read_clock", read_clock},
        {"share_thread", share_thread}, {NULL, NULL},
    };
    runtime_set_functions(L, runtime, functions);
    static const struct waiting_function waits[] = {
        {"sleep", fiber_sleep, .parameters = 1, .results = 0, .is_miscounted = "count ~= 1",
         .is_simple = true},
        {"pause", pause_unwakeably, .parameters = 1, .results = 0, .is_miscounted = "count ~= 1",
         .is_simple = true},
        {"yield", fiber_yield, .parameters = 0, .results = 0, .is_simple = true},
        {0},
    };
    driver_set_functions(L, runtime, waits);
}
