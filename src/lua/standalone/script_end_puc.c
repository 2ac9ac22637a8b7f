/* The script's end on Lua 5.4: a return hook on the main thread sees the interpreter's own C
 * function return, with one result if all went well. The hook slows calls in the main fiber, so it
 * is set only while it is needed. */
#include "lua/standalone/standalone.h"

#ifndef VM_LUAJIT

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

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

static void on_event(lua_State *L, struct runtime *runtime, lua_Debug *event)
{
    struct standalone *standalone = standalone_of(runtime);
    lua_Debug caller;
    if (event->event != LUA_HOOKRET) {
        unmute(standalone);
    } else if (lua_getstack(L, 1, &caller)) {
        if (standalone->hides_report && !lua_getstack(L, 2, &caller))
            mute(standalone);
    } else if (lua_getinfo(L, "fr", event) && lua_tocfunction(L, -1) == standalone->entry) {
        unmute(standalone);
        script_end_stop_watch(L, standalone);
        standalone->is_end_ahead = false;
        lua_rawgeti(L, LUA_REGISTRYINDEX, standalone->finish_function);
        lua_pushboolean(L, event->ntransfer == 1);
        lua_call(L, 1, 0);
    }
}

void script_end_start_watch(lua_State *L, struct standalone *standalone)
{
    (void)L;
    standalone->is_watching = true;
    hook_add(standalone->runtime, standalone->hooked_thread, HOOK_SCRIPT_END,
             standalone->hides_report ? LUA_MASKRET | LUA_MASKCALL : LUA_MASKRET, on_event);
}

void script_end_stop_watch(lua_State *L, struct standalone *standalone)
{
    (void)L;
    standalone->is_watching = false;
    hook_remove(standalone->runtime, HOOK_SCRIPT_END);
}

void script_end_hide_report(lua_State *L, struct standalone *standalone)
{
    lua_pushvalue(L, 1);
    if (!standalone->is_end_ahead)
        return;
    standalone->hides_report = true;
    script_end_start_watch(L, standalone);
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
    if (standalone->is_watching && !hook_is_ours(standalone->hooked_thread))
        script_end_start_watch(NULL, standalone);
}

bool script_end_has_exited(struct standalone *standalone)
{
    /* The hook would have seen any other end. */
    return standalone->is_watching && hook_is_ours(standalone->hooked_thread);
}

void script_end_prepare(lua_State *L, struct standalone *standalone)
{
    standalone->real_stderr = -1;
    runtime_wrap(L, standalone->runtime, "debug", "sethook", hook_call_unhooked);
    runtime_wrap(L, standalone->runtime, "debug", "gethook", hook_call_unhooked);
}

#endif
