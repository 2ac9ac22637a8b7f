/* For a host with a loop of its own: fiber.step, and the two calls that tell when to make it. */
#include <errno.h>

#include "lua/fiber/parts.h"
#include "lua/fiber/run.h"
#include "lua/vm/arguments.h"
#include "lua/vm/errors.h"
#include "lua/wait/driver.h"
#include "stack/exceptions.h"

static nanos read_seconds(lua_State *L, struct runtime *runtime, int index)
{
    static const struct usage usage = {.text = "fiber.step([timeout [, budget]])"};
    return lua_isnoneornil(L, index) ? 0 : argument_timeout(L, runtime, index, &usage);
}

static int fiber_step(lua_State *L)
{
    static const struct wait_kind kind = {.name = "fiber.step"};
    static const struct wait_kind last_kind = {.name = "fiber.step", .ended_by = CANCEL_ANY};
    struct runtime *runtime = runtime_of(L);
    struct scheduler *scheduler = &runtime->scheduler;
    run_check_in_main(L, runtime, "fiber.step");
    nanos timeout = read_seconds(L, runtime, 1);
    nanos budget = read_seconds(L, runtime, 2);
    driver_prepare(L, runtime);
    exceptions_look_for_runtime();
    bool is_undisturbed = scheduler_poll(scheduler, scheduler->fiber_count > 0 ? timeout : 0);
    vm_resync(L, runtime);
    if (!is_undisturbed)
        driver_fail(L, runtime, &kind, WAIT_INTERRUPTED);
    nanos end = budget > 0 ? clock_now() + budget : 0;
    /* As the first to yield, the main fiber is the first to come back. */
    do
        driver_check(L, runtime, &kind, driver_park(L, runtime, &kind, 0));
    while (end != 0 && scheduler_has_work(scheduler) && clock_now() < end);
    /* A script that only ever steps would never learn that it is to end. */
    if (runtime->is_main_cancelled)
        driver_check(L, runtime, &last_kind, driver_park(L, runtime, &last_kind, 0));
    lua_pushboolean(L, scheduler->awaited_count > 0);
    return 1;
}

/* Control goes back to the host, which must not sleep on fibers that are left ready. */
static void alert_host(struct observer *observer, struct fiber *from, struct fiber *to)
{
    (void)observer, (void)from;
    struct scheduler *scheduler = to->scheduler;
    if (to == scheduler->main && scheduler_has_work(scheduler))
        loop_alert_host(scheduler_loop(scheduler));
}

static int fiber_pollfd(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    struct scheduler *scheduler = &runtime->scheduler;
    if (runtime->is_closed)
        error_raise(L, runtime, "FiberError", "fiber.pollfd: the Lua state is closing");
    int fd = loop_pollfd(scheduler_loop(scheduler));
    if (fd < 0) {
        int failure = errno;
        lua_pushnil(L);
        error_push_system(L, runtime, "fiber.pollfd", failure);
        return 2;
    }
    scheduler_set_observing(scheduler, &runtime->host_alerter, true);
    alert_host(NULL, NULL, scheduler->main);
    lua_pushinteger(L, fd);
    return 1;
}

static int fiber_next_timeout(lua_State *L)
{
    struct scheduler *scheduler = &runtime_of(L)->scheduler;
    nanos delay = scheduler_has_work(scheduler) ? 0 : timers_delay(&scheduler->timers);
    /* A sleep without end is a timer a century away, which would overflow a host's timeout. */
    if (delay > LONGEST_TIMEOUT / 2)
        lua_pushnil(L);
    else if (delay == 0)
        lua_pushinteger(L, 0);
    else
        lua_pushnumber(L, nanos_to_seconds(delay));
    return 1;
}

void step_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {
        {"step", fiber_step},
        {"pollfd", fiber_pollfd},
        {"next_timeout", fiber_next_timeout},
        {NULL, NULL},
    };
    runtime_set_functions(L, runtime, functions);
    runtime->host_alerter.on_switch = alert_host;
    scheduler_add_observer(&runtime->scheduler, &runtime->host_alerter);
}
