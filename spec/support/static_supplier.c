/* A host on the static library that supplies the states of thread pools, and runs a script. */
#include <fiber.h>
#include <lauxlib.h>
#include <lualib.h>
#include <stdio.h>

static lua_State *open_state(void *data)
{
    lua_State *state = luaL_newstate();
    luaL_openlibs(state);
    lua_pushstring(state, data);
    lua_setglobal(state, "ROLE");
    return state;
}

int main(int argc, char **argv)
{
    lua_State *L = open_state("host");
    fiber_preload(L);
    const struct fiber_api *api = fiber_api_get(L);
    int has_failed = argc != 2 || api == NULL ||
                     api->set_worker_states(L, open_state, NULL, "worker") != FIBER_OK ||
                     luaL_dofile(L, argv[1]);
    if (has_failed)
        fprintf(stderr, "%s\n", lua_tostring(L, -1));
    lua_close(L);
    return has_failed;
}
