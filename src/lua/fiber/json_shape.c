/* The walk that decides whether lua-cjson may encode a document: see json/encoder.lua. In Lua it
 * would cost twice as much as the encoding. */
#include <math.h>

#include "lua/fiber/parts.h"

/* A deeper document, or one that contains itself, takes the general way. */
enum { DEEPEST = 16 };

/* lua-cjson writes 14 digits. */
#define LEAST_INEXACT 1e14

/* For the value on top of the stack. If it is not plain, more may be left above it. */
static bool is_plain(lua_State *L, int depth)
{
    int type = lua_type(L, -1);
    if (type == LUA_TNUMBER) {
        lua_Number number = lua_tonumber(L, -1);
        return fabs(number) < LEAST_INEXACT && number == floor(number);
    }
    if (type != LUA_TTABLE)
        return type == LUA_TSTRING || type == LUA_TBOOLEAN;
    if (depth > DEEPEST || lua_getmetatable(L, -1))
        return false;
    lua_pushnil(L);
    bool is_list = false;
    for (lua_Number position = 1; lua_next(L, -2); position++) {
        int key_type = lua_type(L, -2);
        is_list |= position == 1 && key_type == LUA_TNUMBER;
        bool fits = is_list ? key_type == LUA_TNUMBER && lua_tonumber(L, -2) == position
                            : key_type == LUA_TSTRING;
        if (!fits || !is_plain(L, depth + 1))
            return false;
        lua_pop(L, 1);
    }
    return true;
}

/* is_plain_json(value) -> whether it has no metatable, hole, mixed keys, fraction or long number */
static int is_plain_json(lua_State *L)
{
    lua_settop(L, 1);
    luaL_checkstack(L, 2 * DEEPEST + 2, NULL);
    lua_pushboolean(L, is_plain(L, 1));
    return 1;
}

void json_shape_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {{"is_plain_json", is_plain_json}, {NULL, NULL}};
    runtime_set_functions(L, runtime, functions);
}
