/* A host with fiber linked in: it runs a script, and needs no other file. */
#include <fiber.h>
#include <lauxlib.h>
#include <lualib.h>
#include <stdio.h>
#include <stdlib.h>

static const char RUN_SCRIPT[] = "local run, chunk = require('fiber').run, assert(loadfile(...)) "
                                 "local ok, err = pcall(run, chunk) "
                                 "if not ok then error(tostring(err), 0) end";

int main(int argc, char **argv)
{
    if (argc != 2) {
        fputs("usage: host SCRIPT\n", stderr);
        return EXIT_FAILURE;
    }
    lua_State *L = luaL_newstate();
    luaL_openlibs(L);
    fiber_preload(L);

    luaL_loadstring(L, RUN_SCRIPT);
    lua_pushstring(L, argv[1]);
    int status = lua_pcall(L, 1, 0, 0);
    if (status != 0)
        fprintf(stderr, "%s\n", lua_tostring(L, -1));
    lua_close(L);
    return status == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
