#include "lua/thread/worker_state.h"

#include <lualib.h>
#include <string.h>

#include "lua/fiber/run.h"
#include "lua/thread/port.h"

int luaopen_fiber_core(lua_State *L);

/* Reaches the functions below as an upvalue. As an argument, it would make the bottom frame look
 * like a stand-alone interpreter's. */
struct life {
    struct worker *worker;
    struct runtime *runtime;
    struct port *port;
    struct answer failure;
};

static struct life *life_of(lua_State *L)
{
    return lua_touserdata(L, lua_upvalueindex(1));
}

/* Stands in for fiber.testcancel, its second upvalue. A task that computes never lets the loop
 * run, so this is where it hears from other threads. */
static int test_cancel(lua_State *L)
{
    const struct life *life = life_of(L);
    port_apply_cancellations(life->port);
    if (life->worker->pool->is_aborted && !runtime_is_in_main(life->runtime))
        cancel_node_cancel(&life->runtime->scheduler.current->root, CANCEL_SCOPE);
    lua_pushvalue(L, lua_upvalueindex(2));
    lua_insert(L, 1);
    lua_call(L, lua_gettop(L) - 1, 0);
    return 0;
}

/* Loads this very library, whatever package.cpath would find. */
static void open_core(lua_State *L, struct life *life)
{
    lua_getfield(L, LUA_REGISTRYINDEX, "_LOADED");
    lua_pushcfunction(L, luaopen_fiber_core);
    lua_call(L, 0, 1);
    life->runtime = runtime_find(L);
    lua_pushlightuserdata(L, life);
    lua_getfield(L, -2, "testcancel");
    lua_pushcclosure(L, test_cancel, 2);
    lua_setfield(L, -2, "testcancel");
    lua_setfield(L, -2, "fiber.core");
    lua_pop(L, 1);
}

static int serve(lua_State *L)
{
    enum { AT_PORT = 1, AT_PATH, AT_CPATH };
    struct life *life = life_of(L);
    luaL_openlibs(L);
    open_core(L, life);
    life->port = port_push_for_worker(L, life->runtime, life->worker);
    /* test_cancel needs it until the state closes. */
    lua_pushvalue(L, AT_PORT);
    luaL_ref(L, LUA_REGISTRYINDEX);
    port_push_values(L, life->runtime, life->worker->pool->options.setup);
    lua_getglobal(L, "package");
    lua_pushvalue(L, AT_PATH);
    lua_setfield(L, -2, "path");
    lua_pushvalue(L, AT_CPATH);
    lua_setfield(L, -2, "cpath");
    lua_pop(L, 1);
    lua_remove(L, AT_CPATH);
    lua_remove(L, AT_PATH);

    lua_getglobal(L, "require");
    lua_pushliteral(L, "fiber.internal.executor.worker");
    lua_call(L, 1, 1);
    lua_insert(L, 1);
    lua_call(L, lua_gettop(L) - 1, 1);
    size_t size;
    const char *failure = lua_tolstring(L, -1, &size);
    if (failure != NULL)
        life->failure = (struct answer){TASK_RAISED, .message = message_copy(failure, size)};
    return 0;
}

/* Cancels the fibers that are left, and lets them clean up. */
static int wind_down(lua_State *L)
{
    struct runtime *runtime = life_of(L)->runtime;
    list_each (link, &runtime->scheduler.fibers)
        fiber_set_daemon(container_of(link, struct fiber, in_scheduler), true);
    run_shutdown(L, runtime, SHUTDOWN_AT_END);
    return 0;
}

static bool call_protected(lua_State *L, struct life *life, lua_CFunction function)
{
    lua_settop(L, 0);
    lua_pushlightuserdata(L, life);
    lua_pushcclosure(L, function, 1);
    return lua_pcall(L, 0, 0, 0) == 0;
}

static struct answer lose(const char *reason)
{
    return (struct answer){TASK_LOST, .message = message_copy(reason, strlen(reason))};
}

/* The text of the string or error object on top of the stack. */
static const char *describe_error(lua_State *L)
{
    if (lua_istable(L, -1)) {
        lua_pushliteral(L, "message");
        lua_rawget(L, -2);
    }
    return lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : "unknown error";
}

struct answer worker_state_serve(struct worker *worker)
{
    lua_State *L = luaL_newstate();
    if (L == NULL)
        return lose("not enough memory");
    struct life life = {.worker = worker};
    if (!call_protected(L, &life, serve))
        life.failure = lose(describe_error(L));
    if (life.port != NULL) {
        life.port->has_stopped = true;
        call_protected(L, &life, wind_down);
    }
    lua_close(L);
    return life.failure;
}
