#include "lua/script_end.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

#include "core/branch.h"
#include "core/signal.h"
#include "lua/module.h"
#include "lua/run.h"

/* Each VM has its own way to watch, which the user's calls of some library functions would
 * displace. Those functions are wrapped, to stop the watch and start it again over their work. */
static void start_watch(lua_State *L, struct runtime *runtime);
static void stop_watch(lua_State *L, struct runtime *runtime);

static bool is_needed(const struct runtime *runtime)
{
    return runtime->scheduler.fiber_count > 0 || runtime->script_end.loose_ends > 0;
}

/* The second upvalue is the wrapped function. */
static int call_unwatched(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    bool was_watched = runtime->script_end.is_watched;
    if (was_watched)
        stop_watch(L, runtime);
    lua_pushvalue(L, lua_upvalueindex(2));
    lua_insert(L, 1);
    int status = lua_pcall(L, lua_gettop(L) - 1, LUA_MULTRET, 0);
    if (was_watched)
        start_watch(L, runtime);
    return status == 0 ? lua_gettop(L) : lua_error(L);
}

/* Pushes a standard library, or nil. */
static void push_library(lua_State *L, const char *name)
{
    lua_getfield(L, LUA_REGISTRYINDEX, "_LOADED");
    lua_getfield(L, -1, name);
    lua_remove(L, -2);
}

static void wrap(lua_State *L, struct runtime *runtime, const char *library, const char *name,
                 lua_CFunction wrapper)
{
    push_library(L, library);
    if (lua_istable(L, -1)) {
        lua_pushlightuserdata(L, runtime);
        lua_getfield(L, -2, name);
        lua_pushcclosure(L, wrapper, 2);
        lua_setfield(L, -2, name);
    }
    lua_pop(L, 1);
}

static int finish_script(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    /* The interpreter has reset SIGINT by now. */
    if (!signal_reinstall(&runtime->scheduler.loop, SIGINT))
        sigaction(SIGINT, &runtime->interpreter.on_interrupt, NULL);
    run_to_completion(L, runtime, true);
    return 0;
}

#ifndef VM_LUAJIT

/* Lua 5.4: a return hook on the main thread sees the interpreter's own C function return, with one
 * result if all went well. The hook slows calls in the main fiber, so it is set only while it is
 * needed. */

static void on_return(lua_State *L, lua_Debug *event);
static void on_shared_event(lua_State *L, lua_Debug *event);

static bool has_our_hook(lua_State *thread)
{
    lua_Hook hook = lua_gethook(thread);
    return hook == on_return || hook == on_shared_event;
}

static void restore_users_hook(lua_State *thread, const struct script_end *end)
{
    lua_Hook hook = lua_gethook(thread) == on_shared_event ? end->users_hook : NULL;
    lua_sethook(thread, hook, end->users_mask, lua_gethookcount(thread));
}

static void start_watch(lua_State *L, struct runtime *runtime)
{
    (void)L;
    struct script_end *end = &runtime->script_end;
    lua_State *thread = runtime->main.thread;
    end->is_watched = true;
    if (has_our_hook(thread))
        return;
    end->users_hook = lua_gethook(thread);
    end->users_mask = lua_gethookmask(thread);
    lua_sethook(thread, end->users_hook != NULL ? on_shared_event : on_return,
                end->users_mask | LUA_MASKRET, lua_gethookcount(thread));
}

static void stop_watch(lua_State *L, struct runtime *runtime)
{
    (void)L;
    runtime->script_end.is_watched = false;
    if (has_our_hook(runtime->main.thread))
        restore_users_hook(runtime->main.thread, &runtime->script_end);
}

static OUT_OF_LINE void on_shallow_return(lua_State *L, lua_Debug *event)
{
    struct runtime *runtime = runtime_find(L);
    if (L != runtime->main.thread) {
        /* A coroutine has inherited the hook. */
        restore_users_hook(L, &runtime->script_end);
        return;
    }
    lua_getinfo(L, "fr", event);
    bool is_entry = lua_tocfunction(L, -1) == runtime->interpreter.entry;
    lua_pop(L, 1);
    if (!is_entry)
        return;
    stop_watch(L, runtime);
    runtime->script_end.is_ahead = false;
    if (event->ntransfer == 1) {
        lua_rawgeti(L, LUA_REGISTRYINDEX, runtime->script_end.finish_function);
        lua_call(L, 0, 0);
    }
}

static void on_return(lua_State *L, lua_Debug *event)
{
    lua_Debug frame;
    if (unlikely(!lua_getstack(L, 2, &frame)))
        on_shallow_return(L, event);
}

static void on_shared_event(lua_State *L, lua_Debug *event)
{
    const struct script_end *end = &runtime_find(L)->script_end;
    bool is_return = event->event == LUA_HOOKRET;
    if (end->users_hook != NULL && (!is_return || (end->users_mask & LUA_MASKRET)))
        end->users_hook(L, event);
    if (is_return && has_our_hook(L))
        on_return(L, event);
}

void script_end_relax(struct runtime *runtime)
{
    const struct script_end *end = &runtime->script_end;
    if (end->is_watched && (!is_needed(runtime) || end->run_depth > 0))
        stop_watch(NULL, runtime);
}

void script_end_repair(struct runtime *runtime)
{
    if (runtime->script_end.is_watched)
        start_watch(NULL, runtime);
}

static bool has_exited(struct runtime *runtime)
{
    /* The hook would have seen any other end. */
    return runtime->script_end.is_watched && has_our_hook(runtime->main.thread);
}

void script_end_pass_on_hook(lua_State *creator, lua_State *thread)
{
    lua_Hook hook = lua_gethook(creator);
    if (unlikely(hook != NULL && hook != on_return))
        lua_sethook(thread, hook, lua_gethookmask(creator), lua_gethookcount(creator));
}

static void prepare(lua_State *L, struct runtime *runtime)
{
    wrap(L, runtime, "debug", "sethook", call_unwatched);
    wrap(L, runtime, "debug", "gethook", call_unwatched);
}

#else

/* LuaJIT: hooks are global and keep code from being compiled, so none is used. Instead, lua_close
 * first of all stops the profiler, if it runs, and that sends "flush" to the jit.attach handler.
 * None of this is documented; spec/script_end_spec.lua pins it. */

static void ignore_sample(void *data, lua_State *L, int samples, int state)
{
    (void)data, (void)L, (void)samples, (void)state;
}

static void start_profiler(struct runtime *runtime)
{
    if (runtime->script_end.has_profiler)
        return;
    runtime->script_end.has_profiler = true;
    struct itimerval timer;
    getitimer(ITIMER_PROF, &timer);
    /* The user's own profile serves as well. */
    if (timerisset(&timer.it_interval))
        return;
    /* No sample is wanted, and a running timer would make os.clock() as coarse as a tick. */
    struct sigaction action;
    sigaction(SIGPROF, NULL, &action);
    luaJIT_profile_start(runtime->interpreter.hooked_thread, "i1000000", ignore_sample, NULL);
    setitimer(ITIMER_PROF, &timer, NULL);
    sigaction(SIGPROF, &action, NULL);
}

/* The second upvalue is jit.profile.stop. */
static int stop_users_profile(lua_State *L)
{
    runtime_of(L)->script_end.has_profiler = false;
    return call_unwatched(L);
}

/* Until the next tick, the timer that ran for that moment still makes the process's CPU clock
 * stale. Reading the thread's brings it up to date. The second upvalue is os.clock. */
static int read_fresh_cpu_clock(lua_State *L)
{
    clock_read(CLOCK_THREAD_CPUTIME_ID);
    lua_pushvalue(L, lua_upvalueindex(2));
    lua_call(L, 0, 1);
    return 1;
}

/* Calls jit.attach(handler, "trace"), or jit.attach(handler) to detach it. */
static void attach(lua_State *L, const struct script_end *end, int handler, bool is_attaching)
{
    lua_rawgeti(L, LUA_REGISTRYINDEX, end->attach);
    lua_rawgeti(L, LUA_REGISTRYINDEX, handler);
    if (is_attaching)
        lua_pushliteral(L, "trace");
    lua_call(L, is_attaching ? 2 : 1, 0);
}

/* Pushes a copy of the table in which jit.attach keeps its handlers. */
static void push_handlers(lua_State *L)
{
    lua_newtable(L);
    luaL_findtable(L, LUA_REGISTRYINDEX, "_VMEVENTS", 0);
    for (lua_pushnil(L); lua_next(L, -2);) {
        lua_pushvalue(L, -2);
        lua_insert(L, -2);
        lua_rawset(L, -5);
    }
    lua_pop(L, 1);
}

static void start_watch(lua_State *L, struct runtime *runtime)
{
    struct script_end *end = &runtime->script_end;
    int top = lua_gettop(L);
    push_handlers(L);
    attach(L, end, end->handler, true);
    /* The one that has changed is the user's trace handler, such as that of -jv. */
    luaL_findtable(L, LUA_REGISTRYINDEX, "_VMEVENTS", 0);
    for (lua_pushnil(L); lua_next(L, top + 1); lua_pop(L, 2)) {
        lua_pushvalue(L, -2);
        lua_rawget(L, top + 2);
        if (!lua_rawequal(L, -1, -2)) {
            lua_pushvalue(L, -2);
            lua_rawseti(L, LUA_REGISTRYINDEX, end->users_handler);
        }
    }
    lua_settop(L, top);
    start_profiler(runtime);
    end->is_watched = true;
}

static void stop_watch(lua_State *L, struct runtime *runtime)
{
    struct script_end *end = &runtime->script_end;
    attach(L, end, end->handler, false);
    lua_rawgeti(L, LUA_REGISTRYINDEX, end->users_handler);
    if (lua_isfunction(L, -1))
        attach(L, end, end->users_handler, true);
    lua_pushboolean(L, false);
    lua_rawseti(L, LUA_REGISTRYINDEX, end->users_handler);
    lua_pop(L, 1);
    end->is_watched = false;
}

/* In an event handler the VM has flags set that silence hooks and the compiler. A lua_pcall that
 * catches an error puts the flags back as they were when it began, so one is begun early, on a
 * branch, and kept waiting. */
struct flag_keeper {
    struct branch branch;
    lua_State *thread;
};

static int wait_and_raise(lua_State *L)
{
    branch_suspend(runtime_of(L)->script_end.flag_keeper);
    vm_resync(L, runtime_of(L)->kept[KEPT_EMPTY_FUNCTION]);
    lua_pushboolean(L, false);
    return lua_error(L);
}

static void keep_flags(struct branch *branch)
{
    lua_pcall(container_of(branch, struct flag_keeper, branch)->thread, 0, 0, 0);
}

static void save_flags(lua_State *L, struct runtime *runtime)
{
    lua_State *thread = lua_newthread(L);
    luaL_ref(L, LUA_REGISTRYINDEX);
    runtime_push_function(L, runtime, wait_and_raise);
    lua_xmove(L, thread, 1);
    struct branch *branch = branch_new(&runtime->scheduler, sizeof(struct flag_keeper), keep_flags);
    if (branch == NULL) {
        luaL_error(L, "fiber: cannot allocate a stack: %s",
                   runtime->scheduler.strands.stacks.failure);
        return;
    }
    container_of(branch, struct flag_keeper, branch)->thread = thread;
    runtime->script_end.flag_keeper = branch;
    if (!branch_enter(branch, runtime->scheduler.current))
        runtime->script_end.flag_keeper = NULL;
    vm_resync(L, runtime->kept[KEPT_EMPTY_FUNCTION]);
}

static void on_close(lua_State *L, struct runtime *runtime)
{
    struct script_end *end = &runtime->script_end;
    end->is_ahead = false;
    if (end->has_failed || !is_needed(runtime))
        return;
    if (end->flag_keeper != NULL)
        branch_enter(end->flag_keeper, runtime->scheduler.current);
    lua_rawgeti(L, LUA_REGISTRYINDEX, end->finish_function);
    if (lua_pcall(L, 0, 0, 0) != 0) {
        /* The interpreter has already chosen its exit status. */
        fprintf(stderr, "fiber: %s\n", lua_isstring(L, -1) ? lua_tostring(L, -1) : "error");
        exit(EXIT_FAILURE);
    }
}

static bool is_exit(lua_State *L, lua_Debug *frame)
{
    int top = lua_gettop(L);
    lua_getinfo(L, "f", frame);
    push_library(L, "os");
    if (lua_istable(L, -1))
        lua_getfield(L, -1, "exit");
    bool is_same = lua_rawequal(L, -1, top + 1);
    lua_settop(L, top);
    return is_same;
}

static int on_trace_event(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    struct script_end *end = &runtime->script_end;
    bool is_flush = lua_isstring(L, 1) && strcmp(lua_tostring(L, 1), "flush") == 0;
    lua_Debug caller;
    if (is_flush && end->is_ahead && !lua_getstack(L, 1, &caller)) {
        on_close(L, runtime);
        return 0;
    }
    int count = lua_gettop(L);
    if (is_flush && end->is_ahead)
        end->is_exiting = is_exit(L, &caller);
    lua_rawgeti(L, LUA_REGISTRYINDEX, end->users_handler);
    lua_insert(L, 1);
    if (lua_isfunction(L, 1))
        lua_call(L, count, 0);
    return 0;
}

static void on_call_after_collection(lua_State *L, lua_Debug *event)
{
    (void)event;
    runtime_find(L)->script_end.has_failed = false;
    lua_sethook(L, NULL, 0, 0);
}

/* After an error in a chunk, and only then, the interpreter's own C function collects all garbage.
 * This finalizer sees that, and leaves a successor for the next cycle. */
static int on_collection(lua_State *L)
{
    struct script_end *end = &runtime_of(L)->script_end;
    if (!end->is_ahead)
        return 0;
    lua_Debug frame;
    end->has_failed = vm_is_main_thread(L) && !lua_getstack(L, 2, &frame);
    /* Loading the next chunk can end a cycle there too, but then that chunk is called. */
    if (end->has_failed && lua_gethookmask(L) == 0)
        lua_sethook(L, on_call_after_collection, LUA_MASKCALL, 0);
    lua_newuserdata(L, 0);
    lua_getmetatable(L, 1);
    lua_setmetatable(L, -2);
    return 0;
}

void script_end_relax(struct runtime *runtime)
{
    (void)runtime;
}

void script_end_repair(struct runtime *runtime)
{
    (void)runtime;
}

static bool has_exited(struct runtime *runtime)
{
    return runtime->script_end.is_exiting;
}

void script_end_pass_on_hook(lua_State *creator, lua_State *thread)
{
    (void)creator, (void)thread;
}

static void prepare(lua_State *L, struct runtime *runtime)
{
    struct script_end *end = &runtime->script_end;
    int top = lua_gettop(L);
    push_library(L, "jit");
    lua_getfield(L, -1, "attach");
    end->attach = luaL_ref(L, LUA_REGISTRYINDEX);
    lua_pop(L, 1);
    wrap(L, runtime, "jit", "attach", call_unwatched);
    (void)luaL_dostring(L, "require('jit.profile')");
    lua_settop(L, top);
    wrap(L, runtime, "jit.profile", "stop", stop_users_profile);
    wrap(L, runtime, "os", "clock", read_fresh_cpu_clock);
    runtime_push_function(L, runtime, on_trace_event);
    end->handler = luaL_ref(L, LUA_REGISTRYINDEX);
    lua_pushboolean(L, false);
    end->users_handler = luaL_ref(L, LUA_REGISTRYINDEX);
    save_flags(L, runtime);

    lua_newuserdata(L, 0);
    lua_createtable(L, 0, 1);
    runtime_push_function(L, runtime, on_collection);
    lua_setfield(L, -2, "__gc");
    lua_setmetatable(L, -2);
    lua_pop(L, 1);
}

#endif

void script_end_expect(lua_State *L, struct runtime *runtime)
{
    const struct script_end *end = &runtime->script_end;
    if (unlikely(!end->is_watched) && end->is_ahead && end->run_depth == 0)
        start_watch(L, runtime);
}

void script_end_enter_run(struct runtime *runtime)
{
    runtime->script_end.run_depth++;
    script_end_relax(runtime);
}

void script_end_leave_run(lua_State *L, struct runtime *runtime)
{
    runtime->script_end.run_depth--;
    if (is_needed(runtime))
        script_end_expect(L, runtime);
}

bool script_end_explains_close(struct runtime *runtime)
{
    return runtime->interpreter.runs_script &&
           (!runtime->script_end.is_ahead || has_exited(runtime));
}

/* count_loose_ends(change) */
static int count_loose_ends(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    int change = (int)luaL_checkinteger(L, 1);
    if (change > 0)
        script_end_expect(L, runtime);
    runtime->script_end.loose_ends += change;
    script_end_relax(runtime);
    return 0;
}

void script_end_open(lua_State *L, struct runtime *runtime)
{
    runtime_push_function(L, runtime, count_loose_ends);
    lua_setfield(L, -2, "count_loose_ends");
    if (!runtime->interpreter.runs_script)
        return;
    runtime_push_function(L, runtime, finish_script);
    runtime->script_end.finish_function = luaL_ref(L, LUA_REGISTRYINDEX);
    prepare(L, runtime);
    runtime->script_end.is_ahead = true;
}
