/* The steps from which fiber.test makes a run. All are for the supervisor, unless they say not. */
#include "lua/test/policy.h"

#include "io/blocking.h"
#include "lua/fiber/clock.h"
#include "lua/fiber/handle.h"
#include "lua/test/parts.h"
#include "lua/vm/errors.h"
#include "lua/wait/driver.h"

static struct simulation *simulation_of(lua_State *L)
{
    struct simulation *simulation = simulation_of_scheduler(&runtime_of(L)->scheduler);
    luaL_argcheck(L, simulation != NULL, 1, "no test is running");
    return simulation;
}

/* begin(seed, wall) -> the id of the test's first fiber. `wall` is in whole seconds. */
static int begin(lua_State *L)
{
    simulation_begin(lua_touserdata(L, lua_upvalueindex(2)), &runtime_of(L)->scheduler,
                     (int64_t)luaL_checknumber(L, 1), (nanos)luaL_checknumber(L, 2) * SECOND);
    lua_pushinteger(L, (lua_Integer)simulation_of(L)->first_id);
    return 1;
}

/* finish() -> the alternatives since the last departure, the turns, the fibers, and whether any
 * fiber has waited for the outside */
static int finish(lua_State *L)
{
    struct simulation *simulation = simulation_of(L);
    simulation_end(simulation);
    lua_pushinteger(L, (lua_Integer)simulation->alternatives);
    lua_pushinteger(L, (lua_Integer)simulation->turns);
    lua_pushinteger(L, (lua_Integer)(simulation->scheduler->next_id - simulation->first_id));
    lua_pushboolean(L, simulation->has_waited_outside);
    return 4;
}

/* schedule(): that of the last run. */
static int push_schedule(lua_State *L)
{
    const struct simulation *simulation = lua_touserdata(L, lua_upvalueindex(2));
    schedule_push(L, &simulation->schedule);
    return 1;
}

/* For any fiber: count_settlers(change) */
static int count_settlers(lua_State *L)
{
    simulation_of(L)->settler_count += (int)luaL_checkinteger(L, 1);
    return 0;
}

/* await_idle(budget) -> 'idle', 'busy' if the budget ran out first, or the fiber that is trapped */
static int await_idle(lua_State *L)
{
    static const struct wait_kind kind = {.name = "test.run", .ended_by = CANCEL_ANY};
    struct runtime *runtime = runtime_of(L);
    struct simulation *simulation = simulation_of(L);
    simulation->budget = (int64_t)luaL_checknumber(L, 1);
    simulation->trapped = NULL;
    driver_prepare(L, runtime);
    driver_check(L, runtime, &kind, driver_park(L, runtime, &kind, 0));
    if (simulation->trapped != NULL)
        handle_push(L, lua_fiber_of(simulation->trapped));
    else
        lua_pushstring(L, scheduler_has_work(&runtime->scheduler) ? "busy" : "idle");
    return 1;
}

/* For any fiber: has the supervisor run next. */
static int summon(lua_State *L)
{
    simulation_of(L)->budget = 0;
    return 0;
}

/* trap(f, n) */
static int trap(lua_State *L)
{
    simulation_of(L)->watched_id = handle_check(L, runtime_of(L), 1)->id;
    simulation_of(L)->waits_left = (uint64_t)luaL_checknumber(L, 2);
    return 0;
}

/* next_timer() -> seconds, or nothing */
static int next_timer(lua_State *L)
{
    nanos delay = clock_until_timer(&runtime_of(L)->scheduler);
    lua_pushnumber(L, nanos_to_seconds(delay));
    return delay != FOREVER;
}

/* advance([seconds]): by that much, but no further than to the next timer.
 *     -> false if that is out of reach */
static int advance(lua_State *L)
{
    struct scheduler *scheduler = &runtime_of(L)->scheduler;
    nanos time = clock_until_timer(scheduler);
    if (!lua_isnoneornil(L, 1))
        time = nanos_min(time, timeout_from_seconds(luaL_checknumber(L, 1)));
    lua_pushboolean(L, clock_advance(scheduler, time));
    return 1;
}

/* listen(seconds) -> whether a fiber is ready, and the real seconds that it took */
static int listen_outside(lua_State *L)
{
    nanos start = clock_now();
    nanos time = timeout_from_seconds(luaL_checknumber(L, 1));
    bool is_ready = simulation_listen(simulation_of(L), time);
    vm_resync(L, runtime_of(L));
    lua_pushboolean(L, is_ready);
    lua_pushnumber(L, nanos_to_seconds(clock_now() - start));
    return 2;
}

/* survey() -> whether a fiber has got an answer by now; whether anything outside is awaited, when
 * it was last asked, and whether a blocking call runs */
static int survey(lua_State *L)
{
    struct scheduler *scheduler = &runtime_of(L)->scheduler;
    struct outside *outside = &simulation_of(L)->outside;
    /* Asked first: a call that ends after the poll would pass for neither running nor answered. */
    bool is_blocking = scheduler->outside_waits > 0 && blocking_is_busy();
    bool was_idle = !scheduler_has_work(scheduler);
    if (was_idle && scheduler->outside_waits > 0)
        outside_take_answers(outside, scheduler);
    vm_resync(L, runtime_of(L));
    outside_survey(outside, scheduler);
    lua_pushboolean(L, was_idle && scheduler_has_work(scheduler));
    lua_pushboolean(L, outside->is_awaited);
    lua_pushnumber(L, nanos_to_seconds(outside->asked_at));
    lua_pushboolean(L, outside->is_awaited && is_blocking);
    return 4;
}

static int is_listening(lua_State *L)
{
    lua_pushboolean(L, runtime_of(L)->scheduler.outside_waits > 0);
    return 1;
}

/* The first of the test's fibers, or the head of the list. They are the youngest. */
static struct list *first_own_fiber(const struct simulation *simulation)
{
    struct list *link = &simulation->scheduler->fibers;
    while (fiber_in_scheduler(link->prev)->id >= simulation->first_id)
        link = link->prev;
    return link;
}

/* count_fibers() -> the test's fibers, and those of them that are not daemons */
static int count_fibers(lua_State *L)
{
    const struct list *end = &runtime_of(L)->scheduler.fibers;
    lua_Integer count = 0;
    lua_Integer awaited_count = 0;
    for (struct list *link = first_own_fiber(simulation_of(L)); link != end; link = link->next) {
        count++;
        awaited_count += !fiber_is_daemon(fiber_in_scheduler(link));
    }
    lua_pushinteger(L, count);
    lua_pushinteger(L, awaited_count);
    return 2;
}

static bool has_timer(const struct fiber *fiber)
{
    bool has_one = fiber->wait.timeout.state != TIMER_IDLE;
    for (const struct cancel_node *node = fiber->innermost; node != NULL; node = node->parent)
        has_one |= node->deadline != NULL && node->deadline->state != TIMER_IDLE;
    return has_one;
}

/* is_stuck_since(time): whether the fibers that are no daemons have neither run nor a timer. */
static int is_stuck_since(lua_State *L)
{
    const struct list *end = &runtime_of(L)->scheduler.fibers;
    bool is_stuck = true;
    for (struct list *link = first_own_fiber(simulation_of(L)); link != end; link = link->next) {
        const struct fiber *fiber = fiber_in_scheduler(link);
        is_stuck &=
            fiber_is_daemon(fiber) ||
            (!has_timer(fiber) && nanos_to_seconds(fiber->suspended_at) <= lua_tonumber(L, 1));
    }
    lua_pushboolean(L, is_stuck);
    return 1;
}

/* dismiss(by_force): cancels the test's fibers as a shutdown does, or gives up on them. */
static int dismiss(lua_State *L)
{
    const struct list *end = &runtime_of(L)->scheduler.fibers;
    driver_prepare(L, runtime_of(L));
    for (struct list *link = first_own_fiber(simulation_of(L)); link != end; link = link->next) {
        struct fiber *fiber = fiber_in_scheduler(link);
        if (!fiber_dismiss(fiber) && lua_toboolean(L, 1) && fiber->wait.kind != NULL &&
            !fiber->is_abandoned)
            wait_abandon(fiber, fiber->wait.kind);
    }
    return 0;
}

void simulation_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {
        {"begin", begin},
        {"finish", finish},
        {"schedule", push_schedule},
        {"count_settlers", count_settlers},
        {"await_idle", await_idle},
        {"summon", summon},
        {"trap", trap},
        {"next_timer", next_timer},
        {"advance", advance},
        {"listen", listen_outside},
        {"survey", survey},
        {"is_listening", is_listening},
        {"count_fibers", count_fibers},
        {"is_stuck_since", is_stuck_since},
        {"dismiss", dismiss},
        {NULL, NULL},
    };
    lua_pushlightuserdata(L, runtime);
    vm_new_userdata(L, sizeof(struct simulation));
    luaL_setfuncs(L, functions, 2);
    lua_pushinteger(L, SEED_BASE);
    lua_setfield(L, -2, "SEED_BASE");
}
