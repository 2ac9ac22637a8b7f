/* The table of include/fiber.h, how a state hands it out, and the protected call behind it. */
#include <dlfcn.h>

#include "lua/capi/capi.h"
#include "lua/capi/parts.h"
#include "lua/vm/errors.h"
#include "lua/wait/driver.h"

/* The stack slots that capi_run needs for itself. */
enum { SLOTS = 4 };

/* One for each state. The header finds it in the registry, and knows only its first field. */
struct capi_state {
    const struct fiber_api *(*open)(lua_State *L, int version);
    struct runtime *runtime;
    /* Stands in for a main thread that the VM cannot look up. */
    lua_State *spare;
    /* Registry references: pushing these must not allocate. */
    int dispatcher;
    int overflow_message;
    int version_message;
};

static const char state_key;

static _Thread_local struct capi_state *last_used;

static struct capi_state *find_state(lua_State *L)
{
    lua_pushlightuserdata(L, (void *)&state_key);
    lua_rawget(L, LUA_REGISTRYINDEX);
    struct capi_state *state = lua_touserdata(L, -1);
    lua_pop(L, 1);
    last_used = state->runtime->is_closed ? NULL : state;
    return state;
}

struct runtime *capi_runtime(lua_State *L)
{
    return find_state(L)->runtime;
}

static int dispatch(lua_State *L)
{
    struct capi_request *request = lua_touserdata(L, -1);
    lua_pop(L, 1);
    return request->body(L, request);
}

int capi_run(lua_State *L, struct capi_request *request)
{
    struct capi_state *state = find_state(L);
    int top = lua_gettop(L);
    int taken = request->taken < top ? request->taken : top;
    if (!lua_checkstack(L, SLOTS)) {
        lua_pop(L, taken);
        lua_rawgeti(L, LUA_REGISTRYINDEX, state->overflow_message);
        return FIBER_FAILED;
    }
    if (request->subject != 0) {
        lua_pushvalue(L, request->subject);
        lua_insert(L, top - taken + 1);
    }
    lua_rawgeti(L, LUA_REGISTRYINDEX, state->dispatcher);
    lua_insert(L, top - taken + 1);
    lua_pushlightuserdata(L, request);
    request->runtime = state->runtime;
    request->status = FIBER_OK;
    int failure = lua_pcall(L, lua_gettop(L) - (top - taken + 1), LUA_MULTRET, 0);
    /* Other fibers may have used other states meanwhile. */
    find_state(L);
    if (failure == 0)
        return request->status;
    vm_resync(L, state->runtime);
    return error_is_cancellation(L, state->runtime, lua_gettop(L)) ? FIBER_CANCELLED : FIBER_FAILED;
}

void capi_push_timeout(lua_State *L, const struct capi_request *request)
{
    if (request->timeout < 0)
        lua_pushnil(L);
    else
        lua_pushnumber(L, request->timeout);
}

static lua_State *running(void)
{
    if (last_used == NULL)
        return NULL;
    lua_State *thread = runtime_current(last_used->runtime)->base;
    return thread != NULL ? thread : last_used->spare;
}

static const struct fiber_api table = {
    .version = FIBER_API_VERSION,
    .running = running,
    .is_cancelled = capi_is_cancelled,
    .sleep = capi_sleep,
    .wait_fd = capi_wait_fd,
    .spawn = capi_spawn,
    .channel_new = capi_channel_new,
    .channel_put = capi_channel_put,
    .channel_get = capi_channel_get,
    .cond_new = capi_cond_new,
    .cond_wait = capi_cond_wait,
    .to_cond = capi_to_cond,
    .cond_signal = capi_cond_signal,
    .cond_broadcast = capi_cond_broadcast,
    .blocking_call = capi_blocking_call,
    .completion_new = capi_completion_new,
    .completion_finish = capi_completion_finish,
    .completion_wait = capi_completion_wait,
    .loop = capi_loop,
    .watch_new = capi_watch_new,
    .watch_set = capi_watch_set,
    .watch_free = capi_watch_free,
    .timer_new = capi_timer_new,
    .timer_set = capi_timer_set,
    .timer_free = capi_timer_free,
    .set_worker_states = capi_set_worker_states,
};

static const struct fiber_api *open_table(lua_State *L, int version)
{
    const struct capi_state *state = find_state(L);
    if (version <= FIBER_API_VERSION)
        return &table;
    lua_rawgeti(L, LUA_REGISTRYINDEX, state->version_message);
    return NULL;
}

/* For include/tarantool/module.h, whose calls have no `L` to find the table by. */
__attribute__((visibility("default"))) const struct fiber_api *fiber_api_for_tarantool(void)
{
    return &table;
}

/* Lua keeps a module's symbols to itself, and the drivers that it loads later need that one. */
static void publish_symbols(void)
{
    Dl_info library;
    void *handle = dladdr(&table, &library) != 0
                       ? dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL)
                       : NULL;
    if (handle != NULL)
        dlclose(handle);
}

static int forget_state(lua_State *L)
{
    if (last_used == lua_touserdata(L, 1))
        last_used = NULL;
    return 0;
}

static int anchor_text(lua_State *L, const char *text)
{
    lua_pushstring(L, text);
    return luaL_ref(L, LUA_REGISTRYINDEX);
}

void capi_open(lua_State *L, struct runtime *runtime)
{
    capi_completions_open(L, runtime);
    struct capi_state *state = vm_new_userdata(L, sizeof(*state));
    *state = (struct capi_state){.open = open_table, .runtime = runtime};
    lua_createtable(L, 0, 1);
    lua_pushcfunction(L, forget_state);
    lua_setfield(L, -2, "__gc");
    lua_setmetatable(L, -2);
    state->spare = lua_newthread(L);
    luaL_ref(L, LUA_REGISTRYINDEX);
    lua_pushcfunction(L, dispatch);
    state->dispatcher = luaL_ref(L, LUA_REGISTRYINDEX);
    state->overflow_message = anchor_text(L, "fiber.h: stack overflow");
    state->version_message =
        anchor_text(L, "this extension was built with a fiber.h that is newer than the module");
    lua_pushlightuserdata(L, (void *)&state_key);
    lua_pushvalue(L, -2);
    lua_rawset(L, LUA_REGISTRYINDEX);
    lua_setfield(L, LUA_REGISTRYINDEX, "fiber.api");
    if (last_used == NULL)
        last_used = state;
    publish_symbols();
}
