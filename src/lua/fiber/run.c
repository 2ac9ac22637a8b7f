#include "lua/fiber/run.h"

#include "lua/fiber/handle.h"
#include "lua/fiber/parts.h"
#include "lua/fiber/waiting.h"
#include "lua/vm/errors.h"
#include "lua/vm/protect.h"

/* The callback is missing if the submodule that sets it is not loaded. */
static void call_back(lua_State *L, struct runtime *runtime, const char *name, bool flag)
{
    waiting_resync(L, runtime);
    runtime_push_callback(L, runtime, name);
    if (lua_isnil(L, -1)) {
        lua_pop(L, 1);
        return;
    }
    lua_pushboolean(L, flag);
    lua_call(L, 1, 0);
}

/* Returns once only daemons are left, or nothing can wake anyone. */
static void await_fibers(lua_State *L, struct runtime *runtime, bool is_script_end)
{
    static const struct wait_kind kind = {.name = "fiber.run", .ended_by = CANCEL_SCOPE};
    struct scheduler *scheduler = &runtime->scheduler;
    struct handle *main = runtime->main.handle;
    enum wait_status status = WAIT_DONE;
    if (is_script_end) {
        /* To the others the script has ended, though this code still runs on its fiber. */
        main->state = main->is_joinable ? HANDLE_UNJOINED : HANDLE_GONE;
        waitq_wake_all(&scheduler->main->joiners, WAIT_DONE);
    }
    while (scheduler->awaited_count > 0 && status == WAIT_DONE)
        status = waiting_in(L, runtime, &scheduler->none_awaited, &kind, FOREVER);
    main->state = HANDLE_LIVE;
    if (status == WAIT_CANCELLED || status == WAIT_INTERRUPTED)
        waiting_fail(L, runtime, &kind, status);
}

static bool are_all_dismissed(struct scheduler *scheduler)
{
    list_each (link, &scheduler->fibers) {
        struct fiber *fiber = container_of(link, struct fiber, in_scheduler);
        if (fiber != scheduler->main && !fiber_is_dismissed(fiber))
            return false;
    }
    return true;
}

static void dismiss_all(struct scheduler *scheduler)
{
    list_each (link, &scheduler->fibers) {
        struct fiber *fiber = container_of(link, struct fiber, in_scheduler);
        if (fiber != scheduler->main)
            fiber_dismiss(fiber);
    }
}

static void abandon_parked(struct scheduler *scheduler)
{
    for (struct list *link = scheduler->fibers.next, *next; link != &scheduler->fibers;
         link = next) {
        struct fiber *fiber = container_of(link, struct fiber, in_scheduler);
        next = link->next;
        if (fiber->wait.kind != NULL)
            fiber_abandon(fiber);
    }
}

void run_to_completion(lua_State *L, struct runtime *runtime, bool is_script_end)
{
    struct scheduler *scheduler = &runtime->scheduler;
    if (scheduler->fiber_count > 0 && runtime->script_end.loose_ends > 0)
        call_back(L, runtime, "before_awaiting", is_script_end);
    for (;;) {
        await_fibers(L, runtime, is_script_end);
        if (scheduler->fiber_count == 0) {
            call_back(L, runtime, "wrap_up", is_script_end);
            if (scheduler->fiber_count == 0)
                return;
            continue;
        }
        size_t awaited_count = scheduler->awaited_count;
        call_back(L, runtime, "before_dismissal", is_script_end);
        if (scheduler->awaited_count > awaited_count)
            continue;
        bool is_final = are_all_dismissed(scheduler);
        call_back(L, runtime, "report_stuck", is_final);
        if (is_final)
            abandon_parked(scheduler);
        else
            dismiss_all(scheduler);
    }
}

static void check_in_main(lua_State *L, struct runtime *runtime, const char *caller)
{
    if (!runtime_is_in_main(runtime))
        error_raise_misuse(L, runtime, "%s can be called only from the main fiber", caller);
}

static int run_protected(lua_State *L)
{
    if (lua_gettop(L) > 0)
        lua_call(L, lua_gettop(L) - 1, LUA_MULTRET);
    luaL_checkstack(L, LUA_MINSTACK, "too many results");
    run_to_completion(L, runtime_of(L), false);
    return lua_gettop(L);
}

static int fiber_run(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    check_in_main(L, runtime, "fiber.run");
    if (lua_isnoneornil(L, 1))
        lua_settop(L, 0);
    else
        protect_check_callable(L, runtime, 1, "fiber.run([fn, ...])");
    runtime_push_function(L, runtime, run_protected);
    lua_insert(L, 1);
    runtime_push(L, runtime, KEPT_TRACEBACK_HANDLER);
    lua_insert(L, 1);

    script_end_enter_run(runtime);
    bool has_succeeded = protect_call(L, runtime);
    script_end_leave_run(L, runtime);
    if (!has_succeeded)
        protect_rethrow(L, runtime);
    return lua_gettop(L) - 1;
}

static int fiber_step(lua_State *L)
{
    static const struct usage usage = {.text = "fiber.step([timeout])"};
    static const struct wait_kind kind = {.name = "fiber.step"};
    struct runtime *runtime = runtime_of(L);
    struct scheduler *scheduler = &runtime->scheduler;
    check_in_main(L, runtime, "fiber.step");
    nanos timeout = lua_isnoneornil(L, 1) ? 0 : argument_timeout(L, runtime, 1, &usage);
    struct fiber *self = waiting_prepare(L, runtime);
    if (!scheduler_poll(scheduler, scheduler->fiber_count > 0 ? timeout : 0))
        waiting_fail(L, runtime, &kind, WAIT_INTERRUPTED);
    /* As the first to yield, the main fiber is the first to come back. */
    waiting_check(L, runtime, &kind, wait_park(self, &kind, 0));
    lua_pushboolean(L, scheduler->awaited_count > 0);
    return 1;
}

static int is_in_main(lua_State *L)
{
    lua_pushboolean(L, runtime_is_in_main(runtime_of(L)));
    return 1;
}

void run_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {
        {"run", fiber_run}, {"step", fiber_step}, {"is_in_main", is_in_main}, {NULL, NULL}};
    runtime_set_functions(L, runtime, functions);
}
