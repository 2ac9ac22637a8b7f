/* The one owner of the debug hook. A thread has a single hook, and on LuaJIT all threads share it,
 * yet the module needs one for several reasons, and so may the user. All but hook_check_outside may
 * be called from a signal handler. */
#pragma once

#include <signal.h>
#include <stdatomic.h>

#include "lua/vm/vm.h"

struct runtime;

enum hook_reason {
    /* The only one that lasts, and only on the main thread: see standalone/script_end_*.c. */
    HOOK_SCRIPT_END,
    HOOK_STRAY_YIELD,
    HOOK_WATCHDOG,
    HOOK_ABANDONMENT,
    HOOK_INTERRUPT,
    HOOK_REASONS,
};

/* As soon as Lua code runs. Compiled code sees no count hook, but its calls of C functions see a
 * call hook; on Lua 5.4 a return may be all that is left of a script. */
enum { HOOK_SOON = LUA_MASKCOUNT | (VM_HAS_COMPILER ? LUA_MASKCALL : LUA_MASKRET) };

struct hook {
    lua_Hook function;
    int mask;
    int count;
};

/* A tail call, or on LuaJIT a tail return, has no bit of its own. */
static inline int hook_mask_of(const lua_Debug *event)
{
    if (event->event > LUA_HOOKCOUNT)
        return VM_HAS_COMPILER ? LUA_MASKRET : LUA_MASKCALL;
    return 1 << event->event;
}

/* A handler may raise, and must check that the event is meant for it. */
typedef void hook_handler(lua_State *L, struct runtime *runtime, lua_Debug *event);

struct hooks {
    /* By reason: the events that it wants, or 0. */
    volatile sig_atomic_t masks[HOOK_REASONS];
    hook_handler *volatile handlers[HOOK_REASONS];
    atomic_uint changes;
    volatile sig_atomic_t is_probing;
    /* The user's hooks that ours has displaced: on the main thread, and on the last other one. */
    struct hook users;
    struct hook others;
    const lua_State *other_thread;
    /* Counts instructions for the user's hook, while ours has set the count to 1. */
    unsigned steps;
};

/* Has `handler` called at those events of `thread`, which may be NULL. A count is of 1. The reason
 * also applies to each thread that hook_apply is called for from now on. */
void hook_add(struct runtime *runtime, lua_State *thread, enum hook_reason reason, int mask,
              hook_handler *handler);

/* The main thread is rid of it at once, and any other at its next event. */
void hook_remove(struct runtime *runtime, enum hook_reason reason);

/* Sets the hook of `thread` to what the reasons and the user want. */
void hook_apply(struct runtime *runtime, lua_State *thread);

/* The hook of `thread` as the user has set it, and a way to set that. */
struct hook hook_of_user(struct runtime *runtime, lua_State *thread);
void hook_set_for_user(struct runtime *runtime, lua_State *thread, struct hook hook);

bool hook_is_ours(lua_State *thread);

/* For runtime_wrap: calls a library function that must see, and may change, only the user's hook.
 */
int hook_call_unhooked(lua_State *L);

/* Whether `L` is running inside a hook of LuaJIT's, or a message handler that one has raised into.
 */
bool hook_is_running(lua_State *L, struct runtime *runtime);
