/* fiber.run, and the steps from which shutdown.lua makes a shutdown. */
#include "lua/fiber/run.h"

#include "lua/fiber/handle.h"
#include "lua/fiber/parts.h"
#include "lua/vm/errors.h"
#include "lua/vm/protect.h"
#include "lua/wait/driver.h"

void run_shutdown(lua_State *L, struct runtime *runtime, enum shutdown how)
{
    runtime_push_callback(L, runtime, "shut_down");
    if (lua_isnil(L, -1)) {
        lua_pop(L, 1);
        return;
    }
    lua_pushboolean(L, how != SHUTDOWN_AFTER_RUN);
    lua_pushboolean(L, how == SHUTDOWN_NOW);
    lua_call(L, 2, 0);
}

/* await_fibers(has_main_ended): returns false once only daemons are left, or true once nothing can
 * wake anyone. */
static int await_fibers(lua_State *L)
{
    static const struct wait_kind kind = {.name = "fiber.run", .ended_by = CANCEL_SCOPE};
    struct runtime *runtime = runtime_of(L);
    struct scheduler *scheduler = &runtime->scheduler;
    struct handle *main = runtime->main.handle;
    struct fiber *self = scheduler->awaited_count > 0 ? driver_prepare(L, runtime) : NULL;
    enum wait_status status = WAIT_DONE;
    if (lua_toboolean(L, 1)) {
        main->state = main->is_joinable ? HANDLE_UNJOINED : HANDLE_GONE;
        waitq_wake_all(&scheduler->main->joiners, WAIT_DONE);
    }
    while (self != NULL && scheduler->awaited_count > 0 && status == WAIT_DONE) {
        waitq_add(&scheduler->none_awaited, self, &self->wait.own_waiter);
        status = driver_park(L, runtime, &kind, FOREVER);
    }
    main->state = HANDLE_LIVE;
    if (status != WAIT_DONE && status != WAIT_DEADLOCK)
        driver_fail(L, runtime, &kind, status);
    lua_pushboolean(L, status == WAIT_DEADLOCK);
    return 1;
}

/* count_fibers() -> all but the main one, and those of them that are not daemons */
static int count_fibers(lua_State *L)
{
    const struct scheduler *scheduler = &runtime_of(L)->scheduler;
    lua_pushinteger(L, (lua_Integer)scheduler->fiber_count);
    lua_pushinteger(L, (lua_Integer)scheduler->awaited_count);
    return 2;
}

/* dismiss_all() -> whether any fiber had not been dismissed before */
static int dismiss_all(lua_State *L)
{
    struct scheduler *scheduler = &runtime_of(L)->scheduler;
    bool has_new = false;
    list_each (link, &scheduler->fibers) {
        struct fiber *fiber = fiber_in_scheduler(link);
        has_new |= fiber != scheduler->main && fiber_dismiss(fiber);
    }
    lua_pushboolean(L, has_new);
    return 1;
}

/* Abandons the parked fibers. */
static int abandon_parked(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    driver_prepare(L, runtime);
    list_each (link, &runtime->scheduler.fibers) {
        struct fiber *fiber = fiber_in_scheduler(link);
        if (fiber->wait.kind != NULL)
            wait_abandon(fiber, fiber->wait.kind);
    }
    return 0;
}

/* Whether some fiber hangs from a scope in a suspended resumable. */
static int has_detached_fibers(lua_State *L)
{
    bool has_any = false;
    list_each (link, &runtime_of(L)->scheduler.fibers) {
        struct cancel_node *parent = fiber_in_scheduler(link)->root.parent;
        has_any = has_any || (parent != NULL && cancel_node_owner(parent) == NULL);
    }
    lua_pushboolean(L, has_any);
    return 1;
}

/* count_duties(change) */
static int count_shutdown_duties(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    int change = (int)luaL_checkinteger(L, 1);
    if (runtime->watch != NULL && change > 0)
        runtime->watch->on_more_work(L, runtime);
    runtime->shutdown_duties += change;
    if (runtime->watch != NULL)
        runtime->watch->on_less_work(runtime);
    return 0;
}

void run_check_in_main(lua_State *L, struct runtime *runtime, const char *caller)
{
    if (!runtime_is_in_main(runtime))
        error_raise_misuse(L, runtime, "%s can be called only from the main fiber", caller);
}

static int run_then_shut_down(lua_State *L)
{
    if (lua_gettop(L) > 0)
        lua_call(L, lua_gettop(L) - 1, LUA_MULTRET);
    luaL_checkstack(L, LUA_MINSTACK, "too many results");
    run_shutdown(L, runtime_of(L), SHUTDOWN_AFTER_RUN);
    return lua_gettop(L);
}

static void enter_run(lua_State *L, struct runtime *runtime)
{
    run_check_in_main(L, runtime, "fiber.run");
    if (lua_isnoneornil(L, 1))
        lua_settop(L, 0);
    else
        protect_check_callable(L, runtime, 1, "fiber.run([fn, ...])");
    runtime_push_function(L, runtime, run_then_shut_down);
    lua_insert(L, 1);
    lua_pushnil(L);
    lua_insert(L, 1);
    runtime_enter_run(runtime);
}

static int leave_run(lua_State *L, struct runtime *runtime, bool has_succeeded)
{
    runtime_leave_run(L, runtime);
    return protect_pass_on(L, runtime, has_succeeded);
}

static int is_in_main(lua_State *L)
{
    lua_pushboolean(L, runtime_is_in_main(runtime_of(L)));
    return 1;
}

void run_open(lua_State *L, struct runtime *runtime)
{
    static const struct bracket bracket = {enter_run, leave_run};
    static const luaL_Reg functions[] = {
        {"is_in_main", is_in_main},
        {"await_fibers", await_fibers},
        {"count_fibers", count_fibers},
        {"dismiss_all", dismiss_all},
        {"abandon_parked", abandon_parked},
        {"has_detached_fibers", has_detached_fibers},
        {"count_duties", count_shutdown_duties},
        {NULL, NULL},
    };
    runtime_set_functions(L, runtime, functions);
    protect_push_bracketed(L, runtime, &bracket);
    lua_setfield(L, -2, "run");
}
