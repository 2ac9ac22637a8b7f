/* Small things that Lua code cannot do safely itself: changes of a table that no finalizer can cut
 * in two, writing to stderr in a state without `io`, a null pointer, and the scheduler's dice. */
#include <stdio.h>

#include "io/loss.h"
#include "lua/fiber/parts.h"

/* append(list, value) */
static int append(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TTABLE);
    lua_settop(L, 2);
    lua_rawseti(L, 1, (int)lua_rawlen(L, 1) + 1);
    return 0;
}

/* take(table, key) -> the value, which it removes */
static int take(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TTABLE);
    lua_settop(L, 2);
    lua_pushvalue(L, 2);
    lua_rawget(L, 1);
    if (!lua_isnil(L, 3)) {
        lua_pushvalue(L, 2);
        lua_pushnil(L);
        lua_rawset(L, 1);
    }
    return 1;
}

/* pop(list) -> the last value, which it removes */
static int pop(lua_State *L)
{
    lua_settop(L, 1);
    lua_pushinteger(L, (lua_Integer)lua_rawlen(L, 1));
    return take(L);
}

static int write_error(lua_State *L)
{
    size_t size;
    const char *text = luaL_checklstring(L, 1, &size);
    (void)fwrite(text, 1, size, stderr);
    return 0;
}

/* As write_error, and makes the exit status 1. */
static int report_loss(lua_State *L)
{
    write_error(L);
    loss_report("");
    return 0;
}

/* random(n) -> one of 1 to n, from the generator that a seed sets. */
static int random_up_to(lua_State *L)
{
    uint32_t bound = (uint32_t)luaL_checkinteger(L, 1);
    lua_pushinteger(L, (lua_Integer)scheduler_random_below(&runtime_of(L)->scheduler, bound) + 1);
    return 1;
}

void primitives_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {
        {"append", append},
        {"take", take},
        {"pop", pop},
        {"write_error", write_error},
        {"report_loss", report_loss},
        {"random", random_up_to},
        {NULL, NULL},
    };
    runtime_set_functions(L, runtime, functions);
    lua_pushlightuserdata(L, NULL);
    lua_setfield(L, -2, "null");
}
