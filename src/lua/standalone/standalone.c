#include "lua/standalone/standalone.h"

#include <string.h>

#include "lua/fiber/parts.h"
#include "lua/fiber/run.h"
#include "lua/standalone/parts.h"

int script_end_call_unwatched(lua_State *L)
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

static int run_on(lua_State *L)
{
    interrupt_claim_after_end(standalone_of(runtime_of(L)));
    run_shutdown(L, runtime_of(L), SHUTDOWN_AT_END);
    return 0;
}

/* finish_script(has_succeeded) */
static int finish_script(lua_State *L)
{
    struct standalone *standalone = standalone_of(runtime_of(L));
    bool has_succeeded = lua_toboolean(L, 1);
    runtime_push_function(L, standalone->runtime, run_on);
    bool has_run_on =
        has_succeeded && !standalone->runtime->has_failed_fast && lua_pcall(L, 0, 0, 0) == 0;
    if (standalone->runtime->has_failed_fast)
        fail_fast_exit(L, standalone);
    if (has_run_on)
        return 0;
    if (standalone->has_raised)
        interrupt_shut_down(L, standalone);
    return has_succeeded ? lua_error(L) : 0;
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
    interrupt_before_poll(standalone);
    if (!runtime->scheduler.is_interrupted)
        script_end_repair(standalone);
}

static void before_raise(lua_State *L, struct runtime *runtime)
{
    if (unlikely(runtime->has_failed_fast))
        fail_fast_before_raise(L, standalone_of(runtime));
    interpreter_expect_error(L, runtime);
}

static bool on_close(lua_State *L, struct runtime *runtime)
{
    struct standalone *standalone = standalone_of(runtime);
    bool is_explained =
        standalone->runs_script && (!standalone->is_end_ahead || script_end_has_exited(standalone));
    standalone->is_end_ahead = false;
    interrupt_close(standalone);
    if (standalone->is_watching)
        script_end_stop_watch(L, standalone);
    return is_explained;
}

void standalone_open(lua_State *L, struct runtime *runtime)
{
    struct standalone *standalone = vm_new_userdata(L, sizeof(*standalone));
    *standalone = (struct standalone){
        .watch = {on_more_work, script_end_relax, before_poll, before_raise, interrupt_raise,
                  interrupt_is_error, script_end_users_hook, on_close},
        .runtime = runtime,
        .hooked_thread = runtime->main.thread != NULL ? runtime->main.thread : runtime->scratch,
    };
    luaL_ref(L, LUA_REGISTRYINDEX);
    if (!interpreter_recognise(L, standalone))
        return;
    runtime->watch = &standalone->watch;
    settings_prefer_stacks_on_demand(L, runtime);
    interrupt_open(standalone);
    if (!standalone->runs_script)
        return;
    runtime_push_function(L, runtime, finish_script);
    standalone->finish_function = luaL_ref(L, LUA_REGISTRYINDEX);
    runtime_push_function(L, runtime, fail_fast_begin);
    lua_setfield(L, -2, "fail_script");
    script_end_prepare(L, standalone);
    standalone->is_end_ahead = true;
}
