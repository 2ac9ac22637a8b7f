#include "lua/standalone/script_end.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

#include "core/signal.h"
#include "lua/fiber/run.h"
#include "lua/standalone/parts.h"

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

static void wrap(lua_State *L, struct runtime *runtime, const char *library, const char *name,
                 lua_CFunction wrapper)
{
    lua_getfield(L, LUA_REGISTRYINDEX, "_LOADED");
    lua_getfield(L, -1, library);
    if (lua_istable(L, -1)) {
        lua_pushlightuserdata(L, runtime);
        lua_getfield(L, -2, name);
        lua_pushcclosure(L, wrapper, 2);
        lua_setfield(L, -2, name);
    }
    lua_pop(L, 2);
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
 * first of all stops the profiler, if it was started, and that frees the profiler's buffer: which
 * the allocator sees, before any finalizer has run. A jit.attach handler would be told as well, but
 * having one crashes LuaJIT before 2023 when a trace aborts in a thread without a Lua frame.
 * None of this is documented; spec/script_end_spec.lua pins it. */

static void ignore_sample(void *data, lua_State *L, int samples, int state)
{
    (void)data, (void)L, (void)samples, (void)state;
}

static void start_profiler(lua_State *L)
{
    struct itimerval timer;
    getitimer(ITIMER_PROF, &timer);
    /* The user's own profile serves as well. */
    if (timerisset(&timer.it_interval))
        return;
    /* No sample is wanted, and a running timer would make os.clock() as coarse as a tick. */
    struct sigaction action;
    sigaction(SIGPROF, NULL, &action);
    luaJIT_profile_start(L, "i1000000", ignore_sample, NULL);
    setitimer(ITIMER_PROF, &timer, NULL);
    sigaction(SIGPROF, &action, NULL);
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

static void on_close(struct runtime *runtime)
{
    struct script_end *end = &runtime->script_end;
    lua_State *L = runtime->interpreter.hooked_thread;
    end->is_ahead = false;
    if (end->has_failed || !is_needed(runtime) || interpreter_is_in_chunk(NULL, runtime))
        return;
    lua_rawgeti(L, LUA_REGISTRYINDEX, end->finish_function);
    if (lua_pcall(L, 0, 0, 0) != 0) {
        /* The interpreter has already chosen its exit status. */
        fprintf(stderr, "fiber: %s\n", lua_isstring(L, -1) ? lua_tostring(L, -1) : "error");
        exit(EXIT_FAILURE);
    }
}

static OUT_OF_LINE void *change_profilers_buffer(struct runtime *runtime, size_t old_size,
                                                 size_t size)
{
    struct script_end *end = &runtime->script_end;
    lua_State *L = runtime->interpreter.hooked_thread;
    if (size == 0 && end->is_ahead)
        on_close(runtime);
    if (!end->is_watched) {
        /* A fiber has used the profiler meanwhile, which freed the buffer. */
        luaJIT_profile_stop(L);
        return NULL;
    }
    void *moved = end->allocate(end->allocator_data, end->profilers_buffer, old_size, size);
    if (size == 0)
        stop_watch(L, runtime);
    else if (moved != NULL)
        end->profilers_buffer = moved;
    return moved;
}

static void *allocate(void *data, void *block, size_t old_size, size_t size)
{
    const struct script_end *end = &((struct runtime *)data)->script_end;
    if (unlikely(block == end->profilers_buffer))
        return change_profilers_buffer(data, old_size, size);
    return end->allocate(end->allocator_data, block, old_size, size);
}

static void start_watch(lua_State *L, struct runtime *runtime)
{
    struct script_end *end = &runtime->script_end;
    if (!end->is_ahead)
        return;
    start_profiler(L);
    size_t length;
    end->profilers_buffer = (void *)luaJIT_profile_dumpstack(L, "-", 1, &length);
    end->allocate = lua_getallocf(L, &end->allocator_data);
    lua_setallocf(L, allocate, runtime);
    end->is_watched = true;
}

static void stop_watch(lua_State *L, struct runtime *runtime)
{
    struct script_end *end = &runtime->script_end;
    lua_setallocf(L, end->allocate, end->allocator_data);
    end->is_watched = false;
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
    end->has_failed = !interpreter_is_in_chunk(L, runtime_of(L));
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
    /* on_close has seen that as well. */
    (void)runtime;
    return false;
}

void script_end_pass_on_hook(lua_State *creator, lua_State *thread)
{
    (void)creator, (void)thread;
}

static void prepare(lua_State *L, struct runtime *runtime)
{
    int top = lua_gettop(L);
    (void)luaL_dostring(L, "require('jit.profile')");
    lua_settop(L, top);
    wrap(L, runtime, "jit.profile", "start", call_unwatched);
    wrap(L, runtime, "jit.profile", "stop", call_unwatched);
    wrap(L, runtime, "os", "clock", read_fresh_cpu_clock);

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

bool script_end_close(lua_State *L, struct runtime *runtime)
{
    bool is_explained =
        runtime->interpreter.runs_script && (!runtime->script_end.is_ahead || has_exited(runtime));
    runtime->script_end.is_ahead = false;
    if (runtime->script_end.is_watched)
        stop_watch(L, runtime);
    return is_explained;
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
