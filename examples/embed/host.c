/* A game-like host that drives fibers from its own frame loop, and gives them a C function that
 * waits. Build it with
 *     cc host.c -o host $(pkg-config --cflags --libs lua5.4)        (or luajit)
 * and run ./host actors.lua */
#include <lauxlib.h>
#include <lualib.h>
#include <stdio.h>
#include <stdlib.h>

/* Calls a method of the cond on which fibers wait for the next frame. */
static void call_next_frame(lua_State *L, const char *method)
{
    lua_getfield(L, LUA_REGISTRYINDEX, "next_frame");
    lua_getfield(L, -1, method);
    lua_insert(L, -2);
    lua_call(L, 1, 0);
}

/* walk(name, steps): one step each frame. The fiber waits right under this C frame, so `step` is
 * still here when it goes on; no continuation is needed. */
static int walk(lua_State *L)
{
    const char *name = luaL_checkstring(L, 1);
    lua_Integer steps = luaL_checkinteger(L, 2);
    for (lua_Integer step = 1; step <= steps; step++) {
        call_next_frame(L, "wait");
        printf("  %s takes step %d\n", name, (int)step);
    }
    return 0;
}

/* fiber.step(): one turn for every fiber that can run. The module is at index 2. */
static int step_fibers(lua_State *L)
{
    lua_getfield(L, 2, "step");
    lua_call(L, 0, 1);
    int do_fibers_remain = lua_toboolean(L, -1);
    lua_pop(L, 1);
    return do_fibers_remain;
}

/* play(script) */
static int play(lua_State *L)
{
    lua_getglobal(L, "require");
    lua_pushliteral(L, "fiber");
    lua_call(L, 1, 1);
    lua_getfield(L, 2, "cond");
    lua_call(L, 0, 1);
    lua_setfield(L, LUA_REGISTRYINDEX, "next_frame");
    lua_register(L, "walk", walk);
    if (luaL_dofile(L, lua_tostring(L, 1)))
        return lua_error(L);

    int frame = 0;
    do {
        printf("frame %d\n", ++frame);
        call_next_frame(L, "broadcast");
    } while (step_fibers(L));
    return 0;
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fputs("usage: host SCRIPT\n", stderr);
        return EXIT_FAILURE;
    }
    lua_State *L = luaL_newstate();
    luaL_openlibs(L);
    lua_pushcfunction(L, play);
    lua_pushstring(L, argv[1]);
    int status = lua_pcall(L, 1, 0, 0);
    if (status != 0) {
        /* An error of this module is an object, which only tostring makes text of. */
        lua_getglobal(L, "tostring");
        lua_insert(L, -2);
        lua_call(L, 1, 1);
        fprintf(stderr, "%s\n", lua_tostring(L, -1));
    }
    lua_close(L);
    return status == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
