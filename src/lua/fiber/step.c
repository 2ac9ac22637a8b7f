/* For a host with a loop of its own: fiber.step, the two calls that tell when to make it, and the
 * manual clock. */
#include <errno.h>

#include "lua/fiber/clock.h"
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

struct budget {
    struct observer observer;
    nanos end;
    nanos last_switch_at;
};

/* The next turn is chosen already, and is taken to be as long as the last. If that uses the budget
 * up, the main fiber follows it. */
static void watch_budget(struct observer *observer, struct fiber *from, struct fiber *to)
{
    (void)from;
    struct budget *budget = container_of(observer, struct budget, observer);
    struct fiber *main = to->scheduler->main;
    nanos now = clock_now();
    if (to != main && now + (now - budget->last_switch_at) >= budget->end) {
        list_remove(&main->in_line);
        list_prepend(&to->scheduler->ready, &main->in_line);
    }
    budget->last_switch_at = now;
}

static enum wait_status yield_until(lua_State *L, struct runtime *runtime,
                                    const struct wait_kind *kind, nanos end)
{
    struct scheduler *scheduler = &runtime->scheduler;
    struct budget budget = {{.on_switch = watch_budget}, end, clock_now()};
    enum wait_status status;
    scheduler_add_observer(scheduler, &budget.observer);
    scheduler_set_observing(scheduler, &budget.observer, true);
    do
        status = driver_park(L, runtime, kind, 0);
    while (!wait_has_failed(status) && scheduler_has_work(scheduler) && clock_now() < end);
    scheduler_set_observing(scheduler, &budget.observer, false);
    list_remove(&budget.observer.in_scheduler);
    return status;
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
    /* As the first to yield, the main fiber is the first to come back. */
    driver_check(L, runtime, &kind,
                 budget > 0 ? yield_until(L, runtime, &kind, clock_now() + budget)
                            : driver_park(L, runtime, &kind, 0));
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

/* set_manual_clock(flag). Timers keep their deadlines, and the time goes on from where it is. */
static int set_manual_clock(lua_State *L)
{
    struct scheduler *scheduler = &runtime_of(L)->scheduler;
    struct timers *timers = &scheduler->timers;
    if (scheduler->policy != NULL)
        error_raise_misuse(L, runtime_of(L), "fiber.configure: a test has a clock of its own");
    if (lua_toboolean(L, 1) && timers->virtual_now == 0) {
        /* A double holds such a time exactly, so that differences are not rounded. */
        const nanos grain = SECOND / 512;
        timers_fire_due(timers);
        timers->virtual_now = (timers_now(timers) / grain + 1) * grain;
        timers->virtual_wall_offset = clock_read(CLOCK_REALTIME) - timers->virtual_now;
        clock_advance(scheduler, 0);
    } else if (!lua_toboolean(L, 1) && timers->virtual_now != 0) {
        timers->real_offset = timers->virtual_now - clock_now();
        timers->virtual_now = scheduler->cached_monotonic = 0;
        loop_alert_host(scheduler_loop(scheduler));
    }
    return 0;
}

static int fiber_advance(lua_State *L)
{
    static const struct usage usage = {.text = "fiber.advance(seconds)"};
    struct runtime *runtime = runtime_of(L);
    struct scheduler *scheduler = &runtime->scheduler;
    double seconds = argument_number(L, runtime, 1, &usage, "seconds");
    if (scheduler->timers.virtual_now == 0 || scheduler->policy != NULL)
        argument_fail(L, runtime, &usage, "it needs fiber.configure({clock = 'manual'})");
    if (seconds < 0 || !clock_advance(scheduler, timeout_made_exact(timeout_from_seconds(seconds))))
        argument_fail(L, runtime, &usage, "the clock moves forward only, and less than 100 years");
    return 0;
}

void step_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {
        {"step", fiber_step},
        {"pollfd", fiber_pollfd},
        {"next_timeout", fiber_next_timeout},
        {"set_manual_clock", set_manual_clock},
        {"advance", fiber_advance},
        {NULL, NULL},
    };
    runtime_set_functions(L, runtime, functions);
    runtime->host_alerter.on_switch = alert_host;
    scheduler_add_observer(&runtime->scheduler, &runtime->host_alerter);
}
