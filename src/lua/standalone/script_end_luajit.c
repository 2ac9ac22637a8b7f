/* The script's end on LuaJIT: hooks are global and keep code from being compiled, so none is used.
 * Instead, lua_close first of all stops the profiler, if it was started, and that frees the
 * profiler's buffer: which the allocator sees, before any finalizer has run. A jit.attach handler
 * would be told as well, but having one crashes LuaJIT before 2023 when a trace aborts in a thread
 * without a Lua frame. None of this is documented; spec/script_end_spec.lua pins it. */
#include "lua/standalone/standalone.h"

#ifdef VM_LUAJIT

#include <sys/time.h>

static void ignore_sample(void *data, lua_State *L, int samples, int state)
{
    (void)data, (void)L, (void)samples, (void)state;
}

static void start_profiler(lua_State *L, struct standalone *standalone)
{
    struct itimerval timer;
    getitimer(ITIMER_PROF, &timer);
    standalone->sample_interval =
        (int)(timer.it_interval.tv_sec * 1000 + (timer.it_interval.tv_usec + 999) / 1000);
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

static bool is_in_exit(const struct standalone *standalone)
{
    lua_State *thread = runtime_current(standalone->runtime)->base;
    lua_Debug frame;
    if (thread == NULL || !lua_getstack(thread, 0, &frame) || !lua_getinfo(thread, "f", &frame))
        return false;
    bool is_exit = lua_tocfunction(thread, -1) == standalone->exit_function;
    lua_pop(thread, 1);
    return is_exit;
}

/* jit.profile keeps the user's callback in the registry, under a key of its own. That key shows by
 * which entry a new callback replaces. Lines are the finest mode, and so serve any callback. */
static const char resume_profile[] =
    "local registry, interval = ... "
    "local profile, before = require('jit.profile'), {} "
    "for key, value in pairs(registry) do before[key] = value end "
    "local function marker() end "
    "profile.start('i1000000', marker) "
    "local callback "
    "for key, value in pairs(registry) do callback = value == marker and before[key] or callback "
    "end "
    "profile.stop() "
    "if callback then profile.start('li' .. interval, callback) end";

/* lua_close has stopped the user's profile, as of luajit -jp, before the fibers have run. */
static void resume_users_profile(lua_State *L, const struct standalone *standalone)
{
    int top = lua_gettop(L);
    if (standalone->sample_interval > 0 &&
        luaL_loadbuffer(L, resume_profile, sizeof(resume_profile) - 1, VM_WRAPPER_SOURCE) == 0) {
        lua_pushvalue(L, LUA_REGISTRYINDEX);
        lua_pushinteger(L, standalone->sample_interval);
        lua_pcall(L, 2, 0, 0);
    }
    lua_settop(L, top);
}

static void on_profiler_stop(struct runtime *runtime)
{
    struct standalone *standalone = standalone_of(runtime);
    lua_State *L = standalone->hooked_thread;
    if (interpreter_is_in_chunk(NULL, runtime)) {
        /* Anything but os.exit has displaced the watch, and the end is still to come. */
        standalone->is_end_ahead = !is_in_exit(standalone);
        return;
    }
    standalone->is_end_ahead = false;
    if (!script_end_has_work(runtime))
        return;
    resume_users_profile(L, standalone);
    lua_rawgeti(L, LUA_REGISTRYINDEX, standalone->finish_function);
    lua_pushboolean(L, !standalone->has_failed);
    if (lua_pcall(L, 1, 0, 0) != 0)
        ending_begin(0);
}

static OUT_OF_LINE void *change_profilers_buffer(struct runtime *runtime, size_t old_size,
                                                 size_t size)
{
    struct standalone *standalone = standalone_of(runtime);
    lua_State *L = standalone->hooked_thread;
    if (size == 0 && standalone->is_end_ahead)
        on_profiler_stop(runtime);
    if (!standalone->is_watching) {
        /* A fiber has used the profiler meanwhile, which freed the buffer. */
        luaJIT_profile_stop(L);
        return NULL;
    }
    void *moved = standalone->allocate(standalone->allocator_data, standalone->profilers_buffer,
                                       old_size, size);
    if (size == 0)
        script_end_stop_watch(L, standalone);
    else if (moved != NULL)
        standalone->profilers_buffer = moved;
    return moved;
}

static void *allocate(void *data, void *block, size_t old_size, size_t size)
{
    const struct standalone *standalone = standalone_of(data);
    if (unlikely(block == standalone->profilers_buffer))
        return change_profilers_buffer(data, old_size, size);
    return standalone->allocate(standalone->allocator_data, block, old_size, size);
}

void script_end_start_watch(lua_State *L, struct standalone *standalone)
{
    if (!standalone->is_end_ahead)
        return;
    start_profiler(L, standalone);
    size_t length;
    standalone->profilers_buffer = (void *)luaJIT_profile_dumpstack(L, "-", 1, &length);
    standalone->allocate = lua_getallocf(L, &standalone->allocator_data);
    lua_setallocf(L, allocate, standalone->runtime);
    standalone->is_watching = true;
}

void script_end_stop_watch(lua_State *L, struct standalone *standalone)
{
    lua_setallocf(L, standalone->allocate, standalone->allocator_data);
    standalone->is_watching = false;
}

static void on_call_after_collection(lua_State *L, struct runtime *runtime, lua_Debug *event)
{
    (void)L, (void)event;
    standalone_of(runtime)->has_failed = false;
    hook_remove(runtime, HOOK_SCRIPT_END);
}

/* After an error in a chunk, and only then, the interpreter's own C function collects all garbage.
 * This finalizer sees that, and leaves a successor for the next cycle. */
static int on_collection(lua_State *L)
{
    struct standalone *standalone = standalone_of(runtime_of(L));
    if (!standalone->is_end_ahead)
        return 0;
    standalone->has_failed = !interpreter_is_in_chunk(L, runtime_of(L));
    /* Loading the next chunk can end a cycle there too, but then that chunk is called. */
    if (standalone->has_failed)
        hook_add(runtime_of(L), L, HOOK_SCRIPT_END, LUA_MASKCALL, on_call_after_collection);
    lua_newuserdata(L, 0);
    lua_getmetatable(L, 1);
    lua_setmetatable(L, -2);
    return 0;
}

/* The watch costs nothing while it lasts. */
void script_end_relax(struct runtime *runtime)
{
    (void)runtime;
}

/* Starting the watch may raise, so that is left to the next fiber's start. */
void script_end_repair(struct standalone *standalone)
{
    (void)standalone;
}

void script_end_hide_report(lua_State *L, struct standalone *standalone)
{
    (void)standalone;
    lua_pushnil(L);
}

/* on_profiler_stop has seen that. */
bool script_end_has_exited(struct standalone *standalone)
{
    (void)standalone;
    return false;
}

/* For a library function that would displace the watch, which is its second upvalue. */
static int call_unwatched(lua_State *L)
{
    struct standalone *standalone = standalone_of(runtime_of(L));
    bool was_watching = standalone->is_watching;
    if (was_watching)
        script_end_stop_watch(L, standalone);
    lua_pushvalue(L, lua_upvalueindex(2));
    lua_insert(L, 1);
    int status = lua_pcall(L, lua_gettop(L) - 1, LUA_MULTRET, 0);
    if (was_watching)
        script_end_start_watch(L, standalone);
    return status == 0 ? lua_gettop(L) : lua_error(L);
}

void script_end_prepare(lua_State *L, struct standalone *standalone)
{
    struct runtime *runtime = standalone->runtime;
    int top = lua_gettop(L);
    if (luaL_dostring(L, "require('jit.profile') return os.exit") == 0)
        standalone->exit_function = lua_tocfunction(L, -1);
    lua_settop(L, top);
    runtime_wrap(L, runtime, "jit.profile", "start", call_unwatched);
    runtime_wrap(L, runtime, "jit.profile", "stop", call_unwatched);
    runtime_wrap(L, runtime, "os", "clock", read_fresh_cpu_clock);

    lua_newuserdata(L, 0);
    lua_createtable(L, 0, 1);
    runtime_push_function(L, runtime, on_collection);
    lua_setfield(L, -2, "__gc");
    lua_setmetatable(L, -2);
    lua_pop(L, 1);
}

#endif
