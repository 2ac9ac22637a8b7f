#include "lua/standalone/standalone.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lua/fiber/channel.h"
#include "lua/fiber/parts.h"
#include "lua/fiber/run.h"
#include "lua/standalone/parts.h"
#include "lua/vm/errors.h"
#include "lua/vm/protect.h"

/* A main fiber that has met this many errors since it was cancelled is catching them in a loop. */
enum { MOST_RAISES = 1000 };

/* The message handler of the script's chunk. */
static int describe_uncaught(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    if (interrupt_is_error(L, runtime, 1) && standalone_of(runtime)->runs_script)
        ending_begin(SIGINT);
    if (lua_isstring(L, 1))
        lua_pushvalue(L, 1);
    else if (!(luaL_callmeta(L, 1, "explain") || luaL_callmeta(L, 1, "__tostring")) ||
             !lua_isstring(L, -1))
        lua_pushfstring(L, "(error object is a %s value)", luaL_typename(L, 1));
    if ((runtime->is_main_cancelled && error_is_cancellation(L, runtime, 1)) ||
        (ending_signal() == SIGPIPE && strstr(lua_tostring(L, -1), strerror(EPIPE)) != NULL)) {
        script_end_hide_report(L, standalone_of(runtime));
        return 1;
    }
    int message = lua_gettop(L);
    protect_push_traceback(L);
    lua_pushvalue(L, message);
    lua_pushliteral(L, "\n");
    lua_pushvalue(L, -3);
    lua_concat(L, 3);
    return 1;
}

static int run_on(lua_State *L)
{
    run_shutdown(L, runtime_of(L), SHUTDOWN_AT_END);
    return 0;
}

static int cancel_all(lua_State *L)
{
    run_shutdown(L, runtime_of(L), SHUTDOWN_NOW);
    return 0;
}

/* Returns whether it succeeded. */
static bool call_shutdown(lua_State *L, struct standalone *standalone, lua_CFunction function)
{
    int top = lua_gettop(L);
    lua_rawgeti(L, LUA_REGISTRYINDEX, standalone->message_handler);
    runtime_push_function(L, standalone->runtime, function);
    bool has_succeeded = lua_pcall(L, 0, 0, top + 1) == 0;
    if (!has_succeeded && lua_type(L, -1) == LUA_TSTRING)
        (void)fprintf(stderr, "fiber: %s\n", lua_tostring(L, -1));
    lua_settop(L, top);
    return has_succeeded;
}

/* The second step of ending.h. The main fiber may be cancelled, and must wait all the same. */
static void clean_up(lua_State *L, struct standalone *standalone)
{
    struct runtime *runtime = standalone->runtime;
    struct cancel_node shield;
    ending_begin(0);
    runtime->scheduler.is_interrupted = false;
    runtime->is_stopping = true;
    interrupt_ready_fibers(standalone);
    cancel_enter(&runtime->main.fiber, &shield, CANCEL_NODE_SHIELD);
    call_shutdown(L, standalone, cancel_all);
    cancel_leave(&runtime->main.fiber, &shield);
}

/* finish_script(has_succeeded) */
static int finish_script(lua_State *L)
{
    struct standalone *standalone = standalone_of(runtime_of(L));
    interrupt_claim_after_end(standalone);
    if (!lua_toboolean(L, 1) || standalone->runtime->is_main_cancelled ||
        !call_shutdown(L, standalone, run_on))
        clean_up(L, standalone);
    return 0;
}

/* fail(), for the setting fail_fast. */
static int fail_script(lua_State *L)
{
    if (!ending_has_begun() && !runtime_of(L)->is_closed) {
        ending_begin(0);
        interrupt_begin(standalone_of(runtime_of(L)));
    }
    return 0;
}

/* A signal handler has no argument. */
static struct standalone *stoppable;

static void ask_to_stop(void)
{
    stoppable->is_asked_to_stop = true;
    stoppable->runtime->scheduler.switches_to_poll = 1;
    loop_cut_sleep_short(&stoppable->runtime->loop);
}

/* stop_at_signal(channel, grace) */
static int stop_at_signal(lua_State *L)
{
    stoppable = standalone_of(runtime_of(L));
    interrupt_claim(stoppable);
    nanos grace = timeout_from_seconds(lua_tonumber(L, 2));
    lua_settop(L, 1);
    struct lua_channel *stop = lua_touserdata(L, 1);
    luaL_ref(L, LUA_REGISTRYINDEX);
    struct loop *loop = &stoppable->runtime->loop;
    if (stoppable->stop == NULL && loop_open(loop) != NULL)
        list_append(&loop->sources, &stoppable->stop_source.in_loop);
    stoppable->stop = &stop->core;
    stoppable->stop_source.queue = &stop->core.readers;
    ending_allow_grace(ask_to_stop, grace);
    return 0;
}

/* set_status([number]) */
static int set_status(lua_State *L)
{
    if (lua_isnumber(L, 1))
        ending_set_status((int)lua_tointeger(L, 1));
    return 0;
}

/* finish(): does what the interpreter would at the end of the chunk. */
static int end_script(lua_State *L)
{
    struct standalone *standalone = standalone_of(runtime_of(L));
    standalone->is_end_ahead = false;
    if (standalone->is_watching)
        script_end_stop_watch(L, standalone);
    lua_settop(L, 0);
    lua_pushboolean(L, true);
    finish_script(L);
    lua_close(L);
    exit(ending_status());
}

/* is_output_closed() -> whether that is ending the script */
static int is_output_closed(lua_State *L)
{
    lua_pushboolean(L, ending_signal() == SIGPIPE);
    return 1;
}

/* Stands for os.exit, which is its second upvalue. */
static int exit_with_own_status(lua_State *L)
{
    if (!lua_isboolean(L, 1))
        luaL_optinteger(L, 1, 0);
    ending_leave_status_to_script();
    lua_pushvalue(L, lua_upvalueindex(2));
    lua_insert(L, 1);
    lua_call(L, lua_gettop(L) - 1, 0);
    return 0;
}

static void on_more_work(lua_State *L, struct runtime *runtime)
{
    struct standalone *standalone = standalone_of(runtime);
    if (unlikely(standalone->next_claim_at == 0))
        interrupt_claim(standalone);
    /* fiber.run does the job itself. */
    if (unlikely(!standalone->is_watching) && standalone->is_end_ahead && runtime->run_depth == 0)
        script_end_start_watch(L, standalone);
}

static void before_poll(struct runtime *runtime)
{
    struct standalone *standalone = standalone_of(runtime);
    if (unlikely(standalone->is_asked_to_stop) && !standalone->stop->is_closed)
        channel_close(standalone->stop);
    interrupt_before_poll(standalone);
    script_end_repair(standalone);
}

static void on_error(struct runtime *runtime)
{
    if (runtime_is_in_main(runtime))
        interpreter_expect_error(standalone_of(runtime));
}

static void before_raise(lua_State *L, struct runtime *runtime)
{
    struct standalone *standalone = standalone_of(runtime);
    on_error(runtime);
    if (likely(!runtime->is_main_cancelled) || !runtime_is_in_main(runtime) ||
        fiber_cancellation(&runtime->main.fiber) == 0 || ++standalone->raise_count <= MOST_RAISES)
        return;
    standalone->raise_count = INT32_MIN;
    standalone->is_end_ahead = false;
    clean_up(L, standalone);
    (void)fflush(NULL);
    ending_close();
    exit(EXIT_FAILURE);
}

static bool on_close(lua_State *L, struct runtime *runtime)
{
    struct standalone *standalone = standalone_of(runtime);
    bool is_explained =
        standalone->runs_script && (!standalone->is_end_ahead || script_end_has_exited(standalone));
    standalone->is_end_ahead = false;
    ending_close();
    interrupt_close(standalone);
    if (standalone->is_watching)
        script_end_stop_watch(L, standalone);
    return is_explained;
}

void standalone_open(lua_State *L, struct runtime *runtime)
{
    struct standalone *standalone = vm_new_userdata(L, sizeof(*standalone));
    *standalone = (struct standalone){
        .watch = {on_more_work, script_end_relax, before_poll, on_error, before_raise,
                  interrupt_raise, interrupt_is_error, on_close},
        .runtime = runtime,
        .hooked_thread = runtime->main.thread != NULL ? runtime->main.thread : runtime->scratch,
    };
    luaL_ref(L, LUA_REGISTRYINDEX);
    if (!interpreter_recognise(L, standalone))
        return;
    runtime_push_function(L, runtime, describe_uncaught);
    standalone->message_handler = luaL_ref(L, LUA_REGISTRYINDEX);
    runtime->watch = &standalone->watch;
    settings_prefer_stacks_on_demand(L, runtime);
    interrupt_open(standalone);
    if (!standalone->runs_script)
        return;
    runtime_push_function(L, runtime, finish_script);
    standalone->finish_function = luaL_ref(L, LUA_REGISTRYINDEX);
    static const luaL_Reg functions[] = {
        {"fail", fail_script},  {"stop_at_signal", stop_at_signal},     {"set_status", set_status},
        {"finish", end_script}, {"is_output_closed", is_output_closed}, {NULL, NULL},
    };
    runtime_set_functions(L, runtime, functions);
    script_end_prepare(L, standalone);
    runtime_wrap(L, runtime, "os", "exit", exit_with_own_status);
    standalone->is_end_ahead = true;
}
