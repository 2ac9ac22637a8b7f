#include "lua/fiber/hooks.h"

#include "lua/fiber/parts.h"
#include "lua/fiber/reentry.h"

/* Where the debug library keeps the Lua function of each thread's hook. */
#define HOOK_FUNCTIONS "_HOOKKEY"

static struct hook users_hook(struct runtime *runtime, lua_State *thread)
{
    return runtime->watch != NULL ? runtime->watch->users_hook(runtime, thread)
                                  : vm_get_hook(thread);
}

static void push_thread(lua_State *L, lua_State *thread)
{
    lua_pushthread(thread);
    lua_xmove(thread, L, 1);
}

/* Pushes the table, and then the Lua function of the hook of `thread`; nil for what is missing. */
static void push_lua_function(lua_State *L, lua_State *thread)
{
    lua_getfield(L, LUA_REGISTRYINDEX, HOOK_FUNCTIONS);
    if (lua_istable(L, -1) && lua_checkstack(thread, 1)) {
        push_thread(L, thread);
        lua_rawget(L, -2);
    } else {
        lua_pushnil(L);
    }
}

static void copy_hook(lua_State *L, lua_State *from, lua_State *to, struct hook hook)
{
    push_lua_function(L, from);
    if (!lua_isnil(L, -1)) {
        push_thread(L, to);
        lua_insert(L, -2);
        lua_rawset(L, -3);
        lua_pushnil(L);
    }
    lua_pop(L, 2);
    vm_set_hook(to, hook);
}

/* Copying the hook may allocate, which a switch must not. So the first event does it. */
static void take_over(lua_State *L, lua_Debug *event)
{
    struct runtime *runtime = runtime_find(L);
    struct hook hook = runtime->followed.hook;
    copy_hook(L, runtime->main.thread, L, hook);
    int kind = event->event > LUA_HOOKCOUNT ? LUA_HOOKCALL : event->event;
    if (hook.mask & (1 << kind))
        hook.function(L, event);
}

/* Sets the hook of `thread`, and of the coroutines that lead from it to `last`. */
static void set_along_chain(lua_State *thread, lua_State *last, struct hook hook)
{
    for (int length = 0; thread != NULL && thread != last && length < LONGEST_CHAIN; length++) {
        vm_set_hook(thread, hook);
        thread = reentry_find_entered(thread, last);
    }
    vm_set_hook(last, hook);
}

static void on_switch(struct observer *observer, struct fiber *from, struct fiber *to)
{
    (void)from;
    const struct followed_hook *followed = container_of(observer, struct followed_hook, observer);
    struct lua_fiber *next = lua_fiber_of(to);
    if (next->hook_version == followed->version || to == to->scheduler->main || to->is_abandoned)
        return;
    next->hook_version = followed->version;
    struct hook first = {take_over, followed->hook.mask, followed->hook.count};
    set_along_chain(next->thread, next->base, first);
    set_along_chain(next->base, next->suspended_in, first);
}

static OUT_OF_LINE void compare(struct runtime *runtime, struct hook hook)
{
    struct followed_hook *followed = &runtime->followed;
    push_lua_function(runtime->scratch, runtime->main.thread);
    const void *lua_function = lua_topointer(runtime->scratch, -1);
    lua_pop(runtime->scratch, 2);
    if (hook.function == followed->hook.function && hook.mask == followed->hook.mask &&
        hook.count == followed->hook.count && lua_function == followed->lua_function)
        return;
    followed->hook = hook;
    followed->lua_function = lua_function;
    followed->version++;
    if (!runtime->is_closed)
        scheduler_set_observing(&runtime->scheduler, &followed->observer, true);
}

void hooks_notice(struct runtime *runtime)
{
    if (VM_HAS_GLOBAL_HOOK)
        return;
    lua_Hook function = lua_gethook(runtime->main.thread);
    if (likely(runtime->followed.hook.function == NULL) &&
        (function == NULL || function == runtime->followed.ignored))
        return;
    compare(runtime, users_hook(runtime, runtime->main.thread));
}

void hooks_pass_on(lua_State *creator, struct runtime *runtime, lua_State *thread)
{
    lua_Hook function = VM_HAS_GLOBAL_HOOK ? NULL : lua_gethook(creator);
    if (likely(function == NULL || function == runtime->followed.ignored))
        return;
    copy_hook(creator, creator, thread, users_hook(runtime, creator));
    /* Or its removal before the next wait would look like no change. */
    hooks_notice(runtime);
}

void hooks_open(lua_State *L, struct runtime *runtime)
{
    /* Once it is interned, looking it up allocates nothing. */
    lua_pushliteral(L, HOOK_FUNCTIONS);
    luaL_ref(L, LUA_REGISTRYINDEX);
    runtime->followed.observer.on_switch = on_switch;
    scheduler_add_observer(&runtime->scheduler, &runtime->followed.observer);
}
