/* A Lua module that supplies the states of thread pools: sandboxed, and with a budget of memory. */
#include <fiber.h>
#include <lauxlib.h>
#include <lualib.h>
#include <stdatomic.h>
#include <stdlib.h>

/* Only the worker's thread uses it. */
struct budget {
    lua_Alloc allocate;
    void *data;
    long left;
};

static atomic_long budget_bytes, opened, closed;

static void *allocate(void *data, void *block, size_t old_size, size_t size)
{
    struct budget *budget = data;
    long growth = (long)size - (block != NULL ? (long)old_size : 0);
    if (growth > 0 && growth > budget->left)
        return NULL;
    budget->left -= growth;
    return budget->allocate(budget->data, block, old_size, size);
}

static lua_State *open_sandbox(void *data)
{
    if (budget_bytes < 0 || data != &opened)
        return NULL;
    lua_State *L = luaL_newstate();
    luaL_openlibs(L);
    if (luaL_dostring(L, "for _, name in ipairs({'io', 'os', 'debug', 'load', 'loadstring',"
                         "        'loadfile', 'dofile'}) do"
                         "    _G[name], package.loaded[name] = nil, nil "
                         "end "
                         "string.dump, IS_SANDBOX = nil, true"))
        abort();
    struct budget *budget = malloc(sizeof(*budget));
    budget->allocate = lua_getallocf(L, &budget->data);
    budget->left = budget_bytes;
    lua_setallocf(L, allocate, budget);
    opened++;
    return L;
}

static void close_sandbox(lua_State *L, void *data)
{
    (void)data;
    struct budget *budget;
    lua_getallocf(L, (void **)&budget);
    lua_setallocf(L, budget->allocate, budget->data);
    free(budget);
    lua_close(L);
    closed++;
}

/* supply(bytes): a negative budget gives no state, and nil restores the standard ones. */
static int supply(lua_State *L)
{
    const struct fiber_api *api = fiber_api_get(L);
    budget_bytes = (long)lua_tointeger(L, 1);
    fiber_state_opener *open = lua_isnoneornil(L, 1) ? NULL : open_sandbox;
    if (api == NULL || api->set_worker_states(L, open, close_sandbox, &opened) != FIBER_OK)
        return lua_error(L);
    return 0;
}

/* count() -> the states that were opened, and closed */
static int count(lua_State *L)
{
    lua_pushinteger(L, opened);
    lua_pushinteger(L, closed);
    return 2;
}

int luaopen_sandbox_host(lua_State *L)
{
    static const luaL_Reg functions[] = {{"supply", supply}, {"count", count}, {NULL, NULL}};
    luaL_newlib(L, functions);
    return 1;
}
