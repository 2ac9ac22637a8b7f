/* What the C API keeps for a Lua state, and the protected call behind each of its entries. */
#include "lua/capi/capi.h"
#include "lua/vm/errors.h"
#include "lua/wait/driver.h"

/* The stack slots that capi_run needs for itself. */
enum { SLOTS = 4 };

/* One for each state. The header finds it in the registry, and knows only its first field. */
struct capi_state {
    const struct fiber_api *(*open)(lua_State *L, int version);
    struct runtime *runtime;
    const struct fiber_api *table;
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

lua_State *capi_running(void)
{
    if (last_used == NULL)
        return NULL;
    lua_State *thread = runtime_current(last_used->runtime)->base;
    return thread != NULL ? thread : last_used->spare;
}

static const struct fiber_api *open_table(lua_State *L, int version)
{
    const struct capi_state *state = find_state(L);
    if (version <= FIBER_API_VERSION)
        return state->table;
    lua_rawgeti(L, LUA_REGISTRYINDEX, state->version_message);
    return NULL;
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

void capi_state_open(lua_State *L, struct runtime *runtime, const struct fiber_api *table)
{
    struct capi_state *state = vm_new_userdata(L, sizeof(*state));
    *state = (struct capi_state){.open = open_table, .runtime = runtime, .table = table};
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
}
