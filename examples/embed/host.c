/* A game-like host that drives fibers from its own frame loop, with pause and slow motion, and
 * gives them a C function that waits. Build it with
 *     cc host.c -o host $(pkg-config --cflags --libs lua5.4)        (or luajit)
 * and run ./host actors.lua */
#include <lauxlib.h>
#include <lualib.h>
#include <stdio.h>
#include <stdlib.h>

/* Game seconds in a frame at normal speed. */
#define FRAME 0.25

/* Stands for the player's keys: the speed of each frame. The last one lasts. */
static const struct {
    const char *name;
    double factor;
} speeds[] = {{"normal", 1},        {"paused", 0},        {"paused", 0},
              {"slow motion", 0.5}, {"slow motion", 0.5}, {"normal", 1}};

enum { LAST_SPEED = sizeof(speeds) / sizeof(speeds[0]) - 1 };

/* Calls a function of the module with the value on top of the stack, and pops that. Returns whether
 * the result is true. */
static int call_fiber(lua_State *L, const char *name)
{
    lua_getfield(L, LUA_REGISTRYINDEX, "host.fiber");
    lua_getfield(L, -1, name);
    lua_pushvalue(L, -3);
    lua_call(L, 1, 1);
    int result = lua_toboolean(L, -1);
    lua_pop(L, 3);
    return result;
}

/* walk(name, steps). The fiber sleeps right under this C frame, so `step` is still here when it
 * goes on; no continuation is needed. */
static int walk(lua_State *L)
{
    const char *name = luaL_checkstring(L, 1);
    lua_Integer steps = luaL_checkinteger(L, 2);
    for (lua_Integer step = 1; step <= steps; step++) {
        lua_pushnumber(L, FRAME);
        call_fiber(L, "sleep");
        printf("  %s takes step %d\n", name, (int)step);
    }
    return 0;
}

/* play(script) */
static int play(lua_State *L)
{
    if (luaL_dostring(L, "local fiber = require('fiber') "
                         "fiber.configure({clock = 'manual'}) "
                         "return fiber"))
        return lua_error(L);
    lua_setfield(L, LUA_REGISTRYINDEX, "host.fiber");
    lua_register(L, "walk", walk);
    if (luaL_dofile(L, lua_tostring(L, 1)))
        return lua_error(L);

    for (int frame = 0, do_fibers_remain = 1; do_fibers_remain; frame++) {
        int speed = frame < LAST_SPEED ? frame : LAST_SPEED;
        printf("frame %d: %s\n", frame + 1, speeds[speed].name);
        lua_pushnumber(L, FRAME * speeds[speed].factor);
        call_fiber(L, "advance");
        lua_pushnumber(L, 0);
        do_fibers_remain = call_fiber(L, "step");
    }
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
