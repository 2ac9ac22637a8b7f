#include "lua/thread/worker_state.h"

#include <lualib.h>
#include <string.h>

#include "lua/fiber/parts.h"
#include "lua/fiber/run.h"
#include "lua/thread/pool_end.h"
#include "lua/thread/values.h"

int luaopen_fiber_core(lua_State *L);

/* Reaches the functions below as an upvalue. As an argument, it would make the bottom frame look
 * like a stand-alone interpreter's. */
struct life {
    struct pool_end *worker;
    struct lua_pool_end *end;
    struct answer failure;
};

static int serve(lua_State *L)
{
    enum { AT_END = 1, AT_PATH, AT_CPATH };
    struct life *life = lua_touserdata(L, lua_upvalueindex(1));
    luaL_openlibs(L);
    /* This very library, whatever package.cpath would find. */
    lua_getfield(L, LUA_REGISTRYINDEX, "_LOADED");
    lua_pushcfunction(L, luaopen_fiber_core);
    lua_call(L, 0, 1);
    lua_setfield(L, -2, "fiber.core");
    settings_prefer_stacks_on_demand(L, runtime_find(L));
    lua_settop(L, 0);
    life->end = pool_end_push(L, life->worker);
    lua_pushvalue(L, AT_END);
    luaL_ref(L, LUA_REGISTRYINDEX);
    values_push(L, runtime_find(L), life->worker->pool->options.setup);
    lua_getglobal(L, "package");
    lua_pushvalue(L, AT_PATH);
    lua_setfield(L, -2, "path");
    lua_pushvalue(L, AT_CPATH);
    lua_setfield(L, -2, "cpath");
    lua_pop(L, 1);
    lua_remove(L, AT_CPATH);
    lua_pushinteger(L, clock_now() + (intptr_t)life);
    lua_replace(L, AT_PATH);

    lua_getglobal(L, "require");
    lua_pushliteral(L, "fiber.internal.executor.worker");
    lua_call(L, 1, 1);
    lua_insert(L, 1);
    lua_call(L, lua_gettop(L) - 1, 1);
    if (!lua_isnil(L, -1))
        life->failure =
            (struct answer){ANSWER_RAISED, .message = values_to_message(L, lua_gettop(L), NULL)};
    return 0;
}

/* Cancels the fibers that are left, and lets them clean up. */
static int wind_down(lua_State *L)
{
    run_shutdown(L, runtime_find(L), SHUTDOWN_NOW);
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
    struct message *text = message_new(strlen(reason) + 1, 0);
    if (text != NULL)
        memcpy(text->bytes, reason, text->size);
    return (struct answer){ANSWER_LOST, .message = text};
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

struct answer worker_state_serve(struct pool_end *worker)
{
    lua_State *L = luaL_newstate();
    if (L == NULL)
        return lose("not enough memory");
    struct life life = {.worker = worker};
    if (!call_protected(L, &life, serve))
        life.failure = lose(describe_error(L));
    if (life.end != NULL) {
        life.end->has_stopped = true;
        call_protected(L, &life, wind_down);
    }
    lua_close(L);
    return life.failure;
}
