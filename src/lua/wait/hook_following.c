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

/* A host's count hook raises in order to stop a script. In our own Lua code that would skip a
 * clean-up, so on fibers this stands in for it, and puts the event off until the user's code runs.
 */
static void call_outside_library(lua_State *L, lua_Debug *event)
{
    struct runtime *runtime = runtime_find(L);
    struct hook hook = runtime->followed.hook;
    if (event->event == LUA_HOOKCOUNT) {
        bool is_ours = lua_getinfo(L, "S", event) && runtime_owns_frame(runtime, event);
        int count = is_ours ? 1 : hook.count;
        if (hook_of_user(runtime, L).count != count)
            hook_set_for_user(runtime, L, (struct hook){call_outside_library, hook.mask, count});
        if (is_ours)
            return;
    }
    if (hook.mask & hook_mask_of(event))
        hook.function(L, event);
}

static struct hook hook_for_fibers(struct hook hook)
{
    return (struct hook){hook.mask & LUA_MASKCOUNT ? call_outside_library : hook.function,
                         hook.mask, hook.count};
}

/* Copying the hook may allocate, which a switch must not. So the first event does it. */
static void take_over(lua_State *L, lua_Debug *event)
{
    struct runtime *runtime = runtime_find(L);
    struct hook hook = hook_for_fibers(runtime->followed.hook);
    copy_hook(L, runtime, runtime->main.thread, L, hook);
    if (hook.mask & hook_mask_of(event))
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

/* LuaJIT has one hook for all threads, so ours takes turns with the main fiber's. */
static void swap_global_hook(struct runtime *runtime, bool is_for_main)
{
    struct hook hook = runtime->followed.hook;
    struct hook now = hook_of_user(runtime, runtime->scratch);
    bool is_mains =
        now.function == hook.function && now.mask == hook.mask && now.count == hook.count;
    if (now.function == call_outside_library || (is_mains && !is_for_main))
        hook_set_for_user(runtime, runtime->scratch, is_for_main ? hook : hook_for_fibers(hook));
}

static void on_switch(struct observer *observer, struct fiber *from, struct fiber *to)
{
    (void)from;
    if (VM_HAS_GLOBAL_HOOK) {
        swap_global_hook(runtime_of_fiber(to), to == to->scheduler->main);
        return;
    }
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
        scheduler_set_observing(&runtime->scheduler, &followed->observer,
                                !VM_HAS_GLOBAL_HOOK || (hook.mask & LUA_MASKCOUNT));
}

void hook_following_notice(struct runtime *runtime)
{
    if (VM_HAS_GLOBAL_HOOK && !runtime_is_in_main(runtime))
        return;
    struct hook hook =
        hook_of_user(runtime, VM_HAS_GLOBAL_HOOK ? runtime->scratch : runtime->main.thread);
    if (unlikely(hook.function != NULL || runtime->followed.hook.function != NULL))
        compare(runtime, hook);
}

void hook_following_pass_on(lua_State *creator, struct runtime *runtime, lua_State *thread)
{
    struct hook hook = VM_HAS_GLOBAL_HOOK ? (struct hook){0} : hook_of_user(runtime, creator);
    if (likely(hook.function == NULL))
        return;
    /* The user may remove it again before the next wait, which must then count as a change. */
    hook_following_notice(runtime);
    if (hook.function == call_outside_library)
        hook = hook_for_fibers(runtime->followed.hook);
    copy_hook(creator, runtime, creator, thread, hook);
}

void hook_following_open(lua_State *L, struct runtime *runtime)
{
    /* Once it is interned, looking it up allocates nothing. */
    lua_pushliteral(L, HOOK_FUNCTIONS);
    luaL_ref(L, LUA_REGISTRYINDEX);
    runtime->followed.observer.on_switch = on_switch;
    scheduler_add_observer(&runtime->scheduler, &runtime->followed.observer);
}
