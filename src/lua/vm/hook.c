#include "lua/vm/hook.h"

#include "lua/vm/runtime.h"

static lua_State *main_thread(const struct runtime *runtime)
{
    return VM_HAS_GLOBAL_HOOK ? runtime->scratch : runtime->main.thread;
}

static bool is_main(const struct runtime *runtime, const lua_State *thread)
{
    return VM_HAS_GLOBAL_HOOK || thread == runtime->main.thread;
}

static int mask_of(const struct runtime *runtime, const lua_State *thread, int reason)
{
    return reason != HOOK_SCRIPT_END || is_main(runtime, thread) ? runtime->hooks.masks[reason] : 0;
}

static int wanted_mask(const struct runtime *runtime, const lua_State *thread)
{
    int mask = 0;
    for (int reason = 0; reason < HOOK_REASONS; reason++)
        mask |= mask_of(runtime, thread, reason);
    return mask;
}

static void dispatch(lua_State *L, lua_Debug *event)
{
    struct runtime *runtime = runtime_find(L);
    struct hook users = hook_of_user(runtime, L);
    int kind = hook_mask_of(event);
    int wanted = wanted_mask(runtime, L);
    if (wanted == 0 || lua_gethookmask(L) != (wanted | users.mask))
        hook_apply(runtime, L);
    bool is_due = kind != LUA_MASKCOUNT || lua_gethookcount(L) == users.count ||
                  (users.count > 0 && ++runtime->hooks.steps % (unsigned)users.count == 0);
    if ((users.mask & kind) && is_due)
        users.function(L, event);
    for (int reason = 0; reason < HOOK_REASONS; reason++) {
        if (mask_of(runtime, L, reason) & kind)
            runtime->hooks.handlers[reason](L, runtime, event);
    }
}

/* On Lua 5.4 every return in the main fiber comes here, and only the outermost ones matter. */
static void dispatch_outer_returns(lua_State *L, lua_Debug *event)
{
    lua_Debug frame;
    if (unlikely(!lua_getstack(L, 2, &frame)))
        dispatch(L, event);
}

bool hook_is_ours(lua_State *thread)
{
    lua_Hook function = lua_gethook(thread);
    return function == dispatch || function == dispatch_outer_returns;
}

struct hook hook_of_user(struct runtime *runtime, lua_State *thread)
{
    const struct hooks *hooks = &runtime->hooks;
    if (likely(lua_gethook(thread) == NULL))
        return (struct hook){0};
    if (!hook_is_ours(thread))
        return (struct hook){lua_gethook(thread), lua_gethookmask(thread),
                             lua_gethookcount(thread)};
    /* A thread that has inherited our hook inherits the user's with it. */
    return !is_main(runtime, thread) && thread == hooks->other_thread ? hooks->others
                                                                      : hooks->users;
}

static void set(struct runtime *runtime, lua_State *thread, struct hook users)
{
    struct hooks *hooks = &runtime->hooks;
    int mask = wanted_mask(runtime, thread);
    if (is_main(runtime, thread)) {
        hooks->users = users;
    } else if (mask != 0) {
        hooks->others = users;
        hooks->other_thread = thread;
    }
    lua_Hook function = mask == 0                                ? users.function
                        : mask == LUA_MASKRET && users.mask == 0 ? dispatch_outer_returns
                                                                 : dispatch;
    lua_sethook(thread, function, mask | users.mask, mask & LUA_MASKCOUNT ? 1 : users.count);
}

void hook_set_for_user(struct runtime *runtime, lua_State *thread, struct hook hook)
{
    unsigned changes;
    /* A signal handler may add a reason between our reading the masks and setting the hook. */
    do {
        changes = runtime->hooks.changes;
        set(runtime, thread, hook);
    } while (changes != runtime->hooks.changes);
}

void hook_apply(struct runtime *runtime, lua_State *thread)
{
    if (thread != NULL && !runtime->hooks.is_probing)
        hook_set_for_user(runtime, thread, hook_of_user(runtime, thread));
}

void hook_add(struct runtime *runtime, lua_State *thread, enum hook_reason reason, int mask,
              hook_handler *handler)
{
    runtime->hooks.handlers[reason] = handler;
    runtime->hooks.masks[reason] = mask;
    runtime->hooks.changes++;
    hook_apply(runtime, VM_HAS_GLOBAL_HOOK ? runtime->scratch : thread);
}

void hook_remove(struct runtime *runtime, enum hook_reason reason)
{
    if (runtime->hooks.masks[reason] == 0)
        return;
    runtime->hooks.masks[reason] = 0;
    hook_apply(runtime, main_thread(runtime));
}

int hook_call_unhooked(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    lua_State *thread = main_thread(runtime);
    struct hook users = hook_of_user(runtime, thread);
    lua_sethook(thread, users.function, users.mask, users.count);
    lua_pushvalue(L, lua_upvalueindex(2));
    lua_insert(L, 1);
    int status = lua_pcall(L, lua_gettop(L) - 1, LUA_MULTRET, 0);
    hook_apply(runtime, thread);
    return status == 0 ? lua_gettop(L) : lua_error(L);
}

static void remove_probe(lua_State *L, lua_Debug *event)
{
    (void)event;
    lua_sethook(L, NULL, 0, 0);
}

/* No hook fires inside a hook, so one that stays set across a call gives it away. */
bool hook_is_running(lua_State *L, struct runtime *runtime)
{
    runtime->hooks.is_probing = true;
    struct hook users = hook_of_user(runtime, L);
    runtime_push(L, runtime, KEPT_EMPTY_FUNCTION);
    lua_sethook(L, remove_probe, LUA_MASKCALL, 0);
    lua_call(L, 0, 0);
    bool is_running = lua_gethook(L) != NULL;
    lua_sethook(L, users.function, users.mask, users.count);
    runtime->hooks.is_probing = false;
    hook_apply(runtime, L);
    return is_running;
}
