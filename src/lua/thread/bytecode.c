/* Functions on their way to another state. In C, as a sandbox has no `debug`, `load` or
 * `string.dump`. Only code.lua calls these, and it loads only what was dumped here. */
#include <string.h>

#include "lua/thread/parts.h"

/* The name of the first upvalue that is not its table of globals, or NULL. Leaves that table at 3.
 */
static const char *find_upvalue(lua_State *L)
{
    lua_settop(L, 1);
    vm_push_globals(L);
#ifdef VM_LUAJIT
    lua_getfenv(L, 1);
#else
    vm_push_globals(L);
#endif
    const char *name;
    for (int i = 1; (name = lua_getupvalue(L, 1, i)) != NULL; i++) {
        /* Lua 5.4 reaches the globals through an upvalue, which stripped code leaves unnamed. */
        if (strcmp(name, "_ENV") != 0 && !(*name == '(' && lua_rawequal(L, -1, 2)))
            break;
        lua_replace(L, 3);
    }
    return name;
}

struct output {
    char *bytes;
    size_t size;
};

static int write_piece(lua_State *L, const void *piece, size_t size, void *data)
{
    (void)L;
    struct output *output = data;
    if (output->bytes != NULL && size > 0)
        memcpy(output->bytes + output->size, piece, size);
    output->size += size;
    return 0;
}

/* Returns the size. With NULL for `bytes`, it only measures. */
static size_t write_function(lua_State *L, char *bytes)
{
    struct output output = {bytes, 0};
    lua_pushvalue(L, 1);
#ifdef VM_LUAJIT
    int failure = lua_dump(L, write_piece, &output);
#else
    int failure = lua_dump(L, write_piece, &output, 0);
#endif
    if (failure != 0)
        luaL_error(L, "not enough memory");
    return output.size;
}

/* dump(fn) -> bytecode, nil, its globals and the state's; or nil and the upvalue that prevents it,
 * which is nil for a C function */
static int dump(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TFUNCTION);
    const char *upvalue = NULL;
    if (lua_iscfunction(L, 1) || (upvalue = find_upvalue(L)) != NULL) {
        lua_pushnil(L);
        lua_pushstring(L, upvalue);
        return 2;
    }
    char *bytes = vm_new_userdata(L, write_function(L, NULL));
    lua_pushlstring(L, bytes, write_function(L, bytes));
    lua_pushnil(L);
    lua_pushvalue(L, 3);
    lua_pushvalue(L, 2);
    return 4;
}

/* load(bytecode) -> the function, and where it is defined */
static int load(lua_State *L)
{
    size_t size;
    const char *bytes = luaL_checklstring(L, 1, &size);
    if (luaL_loadbuffer(L, bytes, size, "=task") != 0)
        return lua_error(L);
    lua_Debug place;
    lua_pushvalue(L, -1);
    lua_getinfo(L, ">S", &place);
    lua_pushfstring(L, "%s:%d", place.short_src, place.linedefined);
    return 2;
}

void bytecode_open(lua_State *L)
{
    luaL_setfuncs(L, (const luaL_Reg[]){{"dump", dump}, {"load", load}, {NULL, NULL}}, 0);
}
