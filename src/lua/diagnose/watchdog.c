/* The settings stall_warning and dump_signal. A signal handler must not run Lua code, so it sets a
 * hook, and the report is made there or at the next poll. */
#include "lua/diagnose/watchdog_thread.h"

#include <inttypes.h>

#include "loop/signal.h"
#include "lua/diagnose/parts.h"
#include "lua/fiber/parts.h"
#include "lua/vm/errors.h"

#define REGISTRY_KEY "fiber.watchdog"

enum { MOST_FRAMES = 64 };

struct lua_watchdog {
    struct watchdog core;
    /* For Lua code during a poll, when no fiber's thread is free. */
    lua_State *reporter;
};

static struct lua_watchdog *lua_watchdog_of(struct watchdog *watchdog)
{
    return container_of(watchdog, struct lua_watchdog, core);
}

static struct runtime *runtime_of_watchdog(const struct watchdog *watchdog)
{
    return container_of(watchdog->scheduler, struct runtime, scheduler);
}

/* The VM names a function after its caller's variable, and ours say nothing. */
static bool is_called_by_us(const struct runtime *runtime, lua_State *thread, int level)
{
    lua_Debug caller;
    return lua_getstack(thread, level + 1, &caller) && lua_getinfo(thread, "S", &caller) &&
           runtime_owns_frame(runtime, &caller);
}

/* The user's own frames. Only reads, and so allocates nothing. */
static void print_frames(const struct runtime *runtime, lua_State *thread)
{
    lua_Debug frame;
    for (int level = 0;
         level < MOST_FRAMES && thread != NULL && lua_getstack(thread, level, &frame); level++) {
        lua_getinfo(thread, "Sln", &frame);
        if (frame.currentline <= 0 || runtime_owns_frame(runtime, &frame))
            continue;
        if (frame.name != NULL && !is_called_by_us(runtime, thread, level))
            watchdog_print("\t%s:%d: in function '%s'", frame.short_src, frame.currentline,
                           frame.name);
        else
            watchdog_print("\t%s:%d", frame.short_src, frame.currentline);
    }
}

static void print_frames_from(const struct runtime *runtime, const struct lua_fiber *fiber,
                              lua_State *innermost)
{
    print_frames(runtime, innermost);
    if (fiber->thread != innermost)
        print_frames(runtime, fiber->thread);
}

/* No finalizer may run here, as the current fiber may be halfway into a wait. */
static void dump(lua_State *L, struct runtime *runtime, bool is_polling)
{
    int top = lua_gettop(L);
    bool was_collecting = lua_gc(L, LUA_GCISRUNNING, 0) > 0;
    if (was_collecting)
        lua_gc(L, LUA_GCSTOP, 0);
    runtime_push_callback(L, runtime, "print_dump");
    lua_pushboolean(L, is_polling);
    if (lua_pcall(L, 1, 0, 0) != 0)
        watchdog_print("fiber: the dump has failed");
    lua_settop(L, top);
    if (was_collecting)
        lua_gc(L, LUA_GCRESTART, 0);
}

static void on_hook(lua_State *L, struct runtime *runtime, lua_Debug *event)
{
    (void)event;
    lua_getfield(L, LUA_REGISTRYINDEX, REGISTRY_KEY);
    struct lua_watchdog *self = lua_touserdata(L, -1);
    lua_pop(L, 1);
    hook_remove(runtime, HOOK_WATCHDOG);
    if (watchdog_take(&self->core, REQUEST_TRACEBACK))
        print_frames_from(runtime, runtime_current(runtime), L);
    if (watchdog_take(&self->core, REQUEST_DUMP))
        dump(L, runtime, false);
}

static void set_hook(struct watchdog *watchdog)
{
    struct runtime *runtime = runtime_of_watchdog(watchdog);
    const struct lua_fiber *current = runtime_current(runtime);
    if (current->fiber.id != 0)
        hook_add(runtime, current->base, HOOK_WATCHDOG, HOOK_SOON, on_hook);
}

/* The running fiber is in one long call or in compiled code, so the others lie still. Compiled code
 * does not keep its own frames up to date. */
static void dump_in_handler(struct watchdog *watchdog)
{
    struct runtime *runtime = runtime_of_watchdog(watchdog);
    list_each (link, &runtime->scheduler.fibers) {
        struct fiber *fiber = fiber_in_scheduler(link);
        const struct lua_fiber *own = lua_fiber_of(fiber);
        const char *name = fiber->name != NULL ? fiber->name : "lua";
        bool is_running = fiber == runtime->scheduler.current;
        if (fiber->wait.kind != NULL && !is_running) {
            watchdog_print("fiber %" PRIu64
                           " '%s': waiting in %s for %.3f s, started by fiber %" PRIu64,
                           fiber->id, name, wait_name(&fiber->wait),
                           nanos_to_seconds(inspect_time_waited(fiber)), fiber->starter_id);
        } else {
            watchdog_print("fiber %" PRIu64 " '%s': %s", fiber->id, name,
                           is_running ? "running" : "ready");
        }
        if (!is_running || !VM_HAS_COMPILER)
            print_frames_from(runtime, own, is_running ? own->base : own->suspended_in);
    }
}

static void on_turn_end(struct watchdog *watchdog, struct fiber *fiber)
{
    hook_remove(runtime_of_watchdog(watchdog), HOOK_WATCHDOG);
    if (!watchdog_take(watchdog, REQUEST_TRACEBACK) || fiber->id == 0)
        return;
    watchdog_print("\t(where it was is not known; it let go here)");
    const struct lua_fiber *own = lua_fiber_of(fiber);
    print_frames_from(runtime_of_fiber(fiber), own, own->suspended_in);
}

static void on_poll_end(struct watchdog *watchdog)
{
    struct runtime *runtime = runtime_of_watchdog(watchdog);
    /* In a host, the main fiber's time is mostly the host's own. */
    watchdog->watches_main = runtime->watch != NULL && !runtime->host_alerter.is_active;
    if (watchdog_take(watchdog, REQUEST_DUMP))
        dump(lua_watchdog_of(watchdog)->reporter, runtime, true);
}

/* set_watchdog(stall_warning or false, dump_signal's number or 0) */
static int set_watchdog(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    struct lua_watchdog *self = lua_touserdata(L, lua_upvalueindex(2));
    nanos longest_turn = lua_toboolean(L, 1) ? timeout_from_seconds(lua_tonumber(L, 1)) : FOREVER;
    int number = (int)lua_tointeger(L, 2);
    /* To no loop, a signal that any loop watches is another's. */
    if (number != 0 && number != atomic_load(&self->core.dump_signal) &&
        signal_find_obstacle(NULL, number) != NULL) {
        error_raise_misuse(L, runtime,
                           "fiber.configure: the dump_signal must not be one that fiber.signal "
                           "watches, or that is blocked in this thread");
    }
    self->core.watches_main = runtime->watch != NULL && !runtime->host_alerter.is_active;
    int failure =
        self->reporter == NULL ? 0 : watchdog_configure(&self->core, longest_turn, number);
    if (failure != 0) {
        error_push_system(L, runtime, "fiber.configure: cannot start the watchdog", failure);
        error_raise_top(L, runtime);
    }
    return 0;
}

static int close_watchdog(lua_State *L)
{
    struct lua_watchdog *self = lua_touserdata(L, 1);
    watchdog_configure(&self->core, FOREVER, 0);
    list_remove(&self->core.observer.in_scheduler);
    self->reporter = NULL;
    return 0;
}

void watchdog_open(lua_State *L, struct runtime *runtime)
{
    static const struct watchdog_host host = {set_hook, dump_in_handler, on_turn_end, on_poll_end};
    lua_State *reporter = vm_new_unhooked_thread(L);
    luaL_ref(L, LUA_REGISTRYINDEX);
    lua_pushlightuserdata(L, runtime);
    struct lua_watchdog *self = vm_new_userdata(L, sizeof(*self));
    *self = (struct lua_watchdog){.reporter = reporter};
    lua_pushvalue(L, -1);
    lua_setfield(L, LUA_REGISTRYINDEX, REGISTRY_KEY);
    lua_createtable(L, 0, 1);
    lua_pushcfunction(L, close_watchdog);
    lua_setfield(L, -2, "__gc");
    watchdog_create(&self->core, &runtime->scheduler, &host);
    lua_setmetatable(L, -2);
    lua_pushcclosure(L, set_watchdog, 2);
    lua_setfield(L, -2, "set_watchdog");
}
