/* The script's end on Lua 5.4: a return hook on the main thread sees the interpreter's own C
 * function return, with one result if all went well. The hook slows calls in the main fiber, so it
 * is set only while it is needed. */
#include "lua/standalone/standalone.h"

#ifndef VM_LUAJIT

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

static void on_return(lua_State *L, lua_Debug *event);
static void on_shared_event(lua_State *L, lua_Debug *event);

static bool has_our_hook(lua_State *thread)
{
    lua_Hook hook = lua_gethook(thread);
    return hook == on_return || hook == on_shared_event;
}

struct hook script_end_users_hook(struct runtime *runtime, lua_State *thread)
{
    struct hook hook = vm_get_hook(thread);
    if (interrupt_is_trap(hook.function))
        hook = standalone_of(runtime)->before_trap;
    if (hook.function == on_shared_event)
        return standalone_of(runtime)->users_hook;
    return hook.function == on_return ? (struct hook){0} : hook;
}

void script_end_start_watch(lua_State *L, struct standalone *standalone)
{
    (void)L;
    lua_State *thread = standalone->hooked_thread;
    standalone->is_watching = true;
    if (has_our_hook(thread) || interrupt_is_trap(lua_gethook(thread)))
        return;
    struct hook users = standalone->users_hook = vm_get_hook(thread);
    lua_sethook(thread, users.function != NULL ? on_shared_event : on_return,
                users.mask | LUA_MASKRET, users.count);
}

void script_end_stop_watch(lua_State *L, struct standalone *standalone)
{
    (void)L;
    lua_State *thread = standalone->hooked_thread;
    standalone->is_watching = false;
    if (has_our_hook(thread))
        vm_set_hook(thread, script_end_users_hook(standalone->runtime, thread));
}

/* The interpreter prints whatever error ends a chunk, after the pending __close calls, and no hook
 * comes between the two. So stderr is muted whenever only the interpreter can run next. */
static void mute(struct standalone *standalone)
{
    if (standalone->real_stderr >= 0)
        return;
    int null = open("/dev/null", O_WRONLY | O_CLOEXEC);
    if (null >= 0 && (standalone->real_stderr = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)) >= 0) {
        flockfile(stderr);
        dup2(null, STDERR_FILENO);
    }
    close(null);
}

static void unmute(struct standalone *standalone)
{
    if (standalone->real_stderr < 0)
        return;
    dup2(standalone->real_stderr, STDERR_FILENO);
    close(standalone->real_stderr);
    standalone->real_stderr = -1;
    funlockfile(stderr);
}

static OUT_OF_LINE void on_shallow_return(lua_State *L, lua_Debug *event)
{
    struct runtime *runtime = runtime_find(L);
    struct standalone *standalone = standalone_of(runtime);
    if (L != runtime->main.thread) {
        /* A coroutine has inherited the hook. */
        vm_set_hook(L, script_end_users_hook(runtime, L));
        return;
    }
    lua_getinfo(L, "fr", event);
    bool is_entry = lua_tocfunction(L, -1) == standalone->entry;
    lua_pop(L, 1);
    if (!is_entry && standalone->hides_report)
        mute(standalone);
    if (!is_entry)
        return;
    script_end_stop_watch(L, standalone);
    standalone->is_end_ahead = false;
    lua_rawgeti(L, LUA_REGISTRYINDEX, standalone->finish_function);
    lua_pushboolean(L, event->ntransfer == 1);
    lua_call(L, 1, 0);
}

static void on_return(lua_State *L, lua_Debug *event)
{
    lua_Debug frame;
    if (unlikely(!lua_getstack(L, 2, &frame)))
        on_shallow_return(L, event);
}

static void on_shared_event(lua_State *L, lua_Debug *event)
{
    struct standalone *standalone = standalone_of(runtime_find(L));
    struct hook users = standalone->users_hook;
    int kind = event->event > LUA_HOOKCOUNT ? LUA_HOOKCALL : event->event;
    if (users.function != NULL && (users.mask & (1 << kind)))
        users.function(L, event);
    /* The first return is that of the message handler, which has muted it. */
    if (kind == LUA_HOOKCALL || !lua_getstack(L, 1, &(lua_Debug){0}))
        unmute(standalone);
    if (kind == LUA_HOOKRET && has_our_hook(L))
        on_return(L, event);
}

void script_end_hide_report(lua_State *L, struct standalone *standalone)
{
    lua_pushvalue(L, 1);
    if (!standalone->is_end_ahead)
        return;
    struct hook users = standalone->users_hook = script_end_users_hook(standalone->runtime, L);
    lua_sethook(L, on_shared_event, users.mask | LUA_MASKCALL | LUA_MASKRET, users.count);
    standalone->is_watching = standalone->hides_report = true;
    mute(standalone);
}

void script_end_relax(struct runtime *runtime)
{
    struct standalone *standalone = standalone_of(runtime);
    if (standalone->is_watching && !standalone->hides_report &&
        (!script_end_has_work(runtime) || runtime->run_depth > 0))
        script_end_stop_watch(NULL, standalone);
}

void script_end_repair(struct standalone *standalone)
{
    if (standalone->is_watching)
        script_end_start_watch(NULL, standalone);
}

bool script_end_has_exited(struct standalone *standalone)
{
    /* The hook would have seen any other end. */
    return standalone->is_watching && has_our_hook(standalone->hooked_thread);
}

void script_end_prepare(lua_State *L, struct standalone *standalone)
{
    standalone->real_stderr = -1;
    standalone->runtime->followed.ignored = on_return;
    runtime_wrap(L, standalone->runtime, "debug", "sethook", script_end_call_unwatched);
    runtime_wrap(L, standalone->runtime, "debug", "gethook", script_end_call_unwatched);
}

#endif
