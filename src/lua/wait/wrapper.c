#include "lua/wait/wrapper.h"

#ifdef VM_LUAJIT

#include <string.h>

/* The tokens that stand for no count. With the second, the first result is a table of them all. */
enum { CONTINUE = -1, PACKED = -2 };

/* $A is the parameters and $R the results; $a and $r are the same with a comma after them. It is
 * one line, and both C functions are called `wait`, so that a traceback reads the same from either.
 */
static const char source[] =
    "local first, wait, yield, rawequal, select, unpack = ... "
    "local function go_on($a $r token) "
    "    $SHORT "
    "    if rawequal(token, -0x1p-1000) then $r token = wait($A) "
    "    elseif rawequal(token, -0x1p-999) then return unpack(r1, 1, r1.n) "
    "    else $r token = yield() end "
    "    return go_on($a $r token) "
    "end "
    "local wait = first "
    "local function call($P) "
    "    local $r token = wait($P) "
    "    if token == $N * 0x1p-1000 then return $R end "
    "    return go_on($a $r token) "
    "end "
    "return $COUNTING call";

/* Only `...` knows how many arguments there are. */
static const char counting[] =
    "function(...) local count = select('#', ...) if %s then wait(...) end return call(...) end or";

static int yield_again(lua_State *L)
{
    return lua_yield(L, 0);
}

/* Pushes "a1,a2", or with a comma after each. */
static const char *push_names(lua_State *L, const char *all, int count, bool has_last_comma)
{
    lua_pushlstring(L, all, count > 0 ? (size_t)count * 3 - !has_last_comma : 0);
    return lua_tostring(L, -1);
}

void wrapper_make(lua_State *L, int parameter_count, int result_count, const char *is_miscounted)
{
    static const char parameters[] = "a1,a2,a3,a4,a5,a6,a7,";
    static const char results[] = "r1,r2,r3,";
    int top = lua_gettop(L);
    luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
    const char *returns = "";
    for (int count = 0; count <= result_count; count++) {
        returns = lua_pushfstring(L, "%s if rawequal(token, %d * 0x1p-1000) then return %s end",
                                  returns, count + 1, push_names(L, results, count, false));
    }
    const char *arguments = push_names(L, parameters, parameter_count, false);
    const char *const words[][2] = {
        {"$SHORT", returns},
        {"$COUNTING", is_miscounted != NULL ? lua_pushfstring(L, counting, is_miscounted) : ""},
        {"$P", parameter_count < 0 ? "..." : arguments},
        {"$A", arguments},
        {"$a", push_names(L, parameters, parameter_count, true)},
        {"$R", push_names(L, results, result_count, false)},
        {"$r", push_names(L, results, result_count, true)},
        {"$N", lua_pushfstring(L, "%d", result_count + 1)},
    };
    const char *code = source;
    for (size_t i = 0; i < length_of(words); i++)
        code = luaL_gsub(L, code, words[i][0], words[i][1]);
    vm_load_wrapper(L, code);
    lua_insert(L, top - 1);
    lua_settop(L, top + 1);
    lua_pushcfunction(L, yield_again);
    lua_getglobal(L, "rawequal");
    lua_getglobal(L, "select");
    lua_getglobal(L, "unpack");
    lua_call(L, 6, 1);
}

int wrapper_return_other_count(lua_State *L, int count, int result_count)
{
    int token = count + 1;
    if (unlikely(count > result_count)) {
        lua_createtable(L, count, 1);
        lua_insert(L, -count - 1);
        for (int position = count; position > 0; position--)
            lua_rawseti(L, -position - 1, position);
        lua_pushinteger(L, count);
        lua_setfield(L, -2, "n");
        count = 1;
        token = PACKED;
    }
    for (; count < result_count; count++)
        lua_pushnil(L);
    lua_pushnumber(L, token * WRAPPER_TOKEN);
    return result_count + 1;
}

int wrapper_push_continue(lua_State *thread)
{
    for (int i = 0; i <= WRAPPER_MOST_RESULTS; i++)
        lua_pushnumber(thread, CONTINUE * WRAPPER_TOKEN);
    return WRAPPER_MOST_RESULTS + 1;
}

#endif
