#include "lua/thread/values.h"

#include "lua/thread/codec.h"
#include "lua/thread/parts.h"

struct message *values_to_message(lua_State *L, int index)
{
    size_t size;
    const char *bytes = lua_tolstring(L, index, &size);
    return bytes != NULL ? message_new(bytes, size) : NULL;
}

int values_push(lua_State *L, struct runtime *runtime, const struct message *message)
{
    runtime_push(L, runtime, KEPT_ERROR_METATABLE);
    int metatable = lua_gettop(L);
    int count = codec_decode(L, message->bytes, message->size, metatable);
    ASSERT(count >= 0);
    lua_remove(L, metatable);
    return count;
}

/* encode(...) -> bytes; or nil and the limit that they pass; or nil, nil and the value that cannot
 * be copied */
static int encode(lua_State *L)
{
    int count = lua_gettop(L);
    runtime_push(L, runtime_of(L), KEPT_ERROR_METATABLE);
    enum codec_status status = codec_encode(L, 1, count, count + 1);
    if (status == CODEC_OK)
        return 1;
    lua_pushnil(L);
    if (status == CODEC_TOO_DEEP)
        lua_pushfstring(L, "tables are nested more than %d deep", CODEC_MOST_LEVELS);
    else if (status == CODEC_TOO_MANY)
        lua_pushfstring(L, "there are more than %d", CODEC_MOST_VALUES - 1);
    else if (status == CODEC_TOO_LARGE)
        lua_pushfstring(L, "they take more than %d bytes", CODEC_MOST_BYTES);
    else
        lua_pushnil(L);
    lua_pushvalue(L, -3);
    return 3;
}

void values_open(lua_State *L, struct runtime *runtime)
{
    runtime_set_functions(L, runtime, (const luaL_Reg[]){{"encode", encode}, {NULL, NULL}});
}
