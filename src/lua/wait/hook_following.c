#include "lua/wait/hook_following.h"

#include "lua/wait/reentry.h"

/* Where the debug library keeps the Lua function of each thread's hook. */
#define HOOK_FUNCTIONS "_HOOKKEY"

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

static void copy_hook(lua_State *L, struct runtime *runtime, lua_State *from, lua_State *to,
                      struct hook hook)
{
    push_lua_function(L, from);
    if (!lua_isnil(L, -1)) {
        push_thread(L, to);
        lua_insert(L, -2);
        lua_rawset(L, -3);
        lua_pushnil(L);
    }
    lua_pop(L, 2);
    hook_set_for_user(runtime, to, hook);
}

/* Copying the hook may allocate, which a switch must not. So the first event does it. */
static void take_over(lua_State *L, lua_Debug *event)
{
    struct runtime *runtime = runtime_find(L);
    struct hook hook = runtime->followed.hook;
    copy_hook(L, runtime, runtime->main.thread, L, hook);
    int kind = event->event > LUA_HOOKCOUNT ? LUA_HOOKCALL : event->event;
    if (hook.mask & (1 << kind))
        hook.function(L, event);
}

/* Sets the hook of `thread`, and of the coroutines that lead from it to `last`. */
static void set_along_chain(struct runtime *runtime, lua_State *thread, lua_State *last,
                            struct hook hook)
{
    for (int length = 0; thread != NULL && thread != last && length < LONGEST_CHAIN; length++) {
        hook_set_for_user(runtime, thread, hook);
        thread = reentry_find_entered(thread, last);
    }
    hook_set_for_user(runtime, last, hook);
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
    set_along_chain(runtime_of_fiber(to), next->thread, next->base, first);
    set_along_chain(runtime_of_fiber(to), next->base, next->suspended_in, first);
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

void hook_following_notice(struct runtime *runtime)
{
    if (VM_HAS_GLOBAL_HOOK)
        return;
    struct hook hook = hook_of_user(runtime, runtime->main.thread);
    if (unlikely(hook.function != NULL || runtime->followed.hook.function != NULL))
        compare(runtime, hook);
}

void hook_following_pass_on(lua_State *creator, struct runtime *runtime, lua_State *thread)
{
    struct hook hook = VM_HAS_GLOBAL_HOOK ? (struct hook){0} : hook_of_user(runtime, creator);
    if (likely(hook.function == NULL))
        return;
    copy_hook(creator, runtime, creator, thread, hook);
    /* The user may remove it again before the next wait, which must then count as a change. */
    hook_following_notice(runtime);
}

void hook_following_open(lua_State *L, struct runtime *runtime)
{
    /* Once it is interned, looking it up allocates nothing. */
    lua_pushliteral(L, HOOK_FUNCTIONS);
    luaL_ref(L, LUA_REGISTRYINDEX);
    runtime->followed.observer.on_switch = on_switch;
    scheduler_add_observer(&runtime->scheduler, &runtime->followed.observer);
}
