/* A libFuzzer target for the codec: see scripts/fuzz.
 * Any bytes must be decoded or refused without a fault. What is decoded is as varied as Lua data
 * gets, and must come through another encoding and decoding unchanged. */
#include <lualib.h>
#include <stdio.h>
#include <stdlib.h>

#include "lua/thread/codec.h"

enum { AT_METATABLE = 1, AT_ATTACHMENTS, AT_COMPARE, FIRST_VALUE };

/* All that the codec needs of src/lua/vm, whose own file would bring the whole runtime with it. */
void *vm_new_userdata(lua_State *L, size_t size)
{
    return lua_newuserdata(L, size);
}

static bool can_attach(lua_State *L, int index)
{
    (void)L, (void)index;
    return true;
}

static void to_name(lua_State *L)
{
    lua_pop(L, 1);
    lua_pushliteral(L, "error");
}

static void from_name(lua_State *L)
{
    lua_pop(L, 1);
    lua_pushvalue(L, AT_METATABLE);
}

static const struct codec_context context = {to_name, from_name, AT_ATTACHMENTS, can_attach};

/* Takes two rows of values. Keys that are tables cannot be looked up in the copy, so they are only
 * counted. */
static const char compare[] =
    "local function is_same(a, b, twins)\n"
    "    if type(a) == 'number' and type(b) == 'number' then\n"
    "        return math.type(a) == math.type(b) and ('n'):pack(a) == ('n'):pack(b)\n"
    "            and (a == b or a ~= a)\n"
    "    elseif type(a) ~= 'table' or type(b) ~= 'table' then\n"
    "        return a == b\n"
    "    elseif twins[a] or twins[b] then\n"
    "        return twins[a] == b\n"
    "    end\n"
    "    twins[a], twins[b] = b, a\n"
    "    local surplus = 0\n"
    "    for key, value in next, a do\n"
    "        if type(key) ~= 'table' and not is_same(value, b[key], twins) then\n"
    "            return false\n"
    "        end\n"
    "        surplus = surplus + 1\n"
    "    end\n"
    "    for _ in next, b do surplus = surplus - 1 end\n"
    "    return surplus == 0 and not getmetatable(a) == not getmetatable(b)\n"
    "end\n"
    "return function(...)\n"
    "    local values, count = {...}, select('#', ...) // 2\n"
    "    return is_same(table.move(values, 1, count, 1, {}),\n"
    "        table.move(values, count + 1, 2 * count, 1, {}), {})\n"
    "end\n";

static void expect(bool condition, const char *claim)
{
    if (condition)
        return;
    fprintf(stderr, "codec: it is not true that %s\n", claim);
    abort();
}

static lua_State *open_state(void)
{
    lua_State *L = luaL_newstate();
    luaL_openlibs(L);
    lua_newtable(L);
    expect(luaL_dostring(L, "return {io.stdin, io.stdout, [io.stdin] = 1, [io.stdout] = 2}") ==
               LUA_OK,
           "there are attachments");
    expect(luaL_dostring(L, compare) == LUA_OK, "the comparison compiles");
    return L;
}

static void check_round_trip(lua_State *L, int count)
{
    enum codec_status status = codec_encode(L, FIRST_VALUE, count, &context);
    if (status == CODEC_TOO_DEEP)
        return;
    expect(status == CODEC_OK, "decoded values can be encoded");
    size_t size;
    const char *bytes = lua_tolstring(L, -1, &size);
    lua_setfield(L, LUA_REGISTRYINDEX, "message");
    lua_settop(L, AT_COMPARE + count);
    expect(codec_decode(L, bytes, size - 1, &context) < 0, "a cut message is refused");
    expect(codec_decode(L, bytes, size, &context) == count, "a message can be decoded");
    lua_pushvalue(L, AT_COMPARE);
    lua_insert(L, FIRST_VALUE);
    lua_call(L, 2 * count, 1);
    expect(lua_toboolean(L, -1), "the copy is the same");
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    static lua_State *L;
    if (L == NULL)
        L = open_state();
    int count = codec_decode(L, (const char *)bytes, size, &context);
    expect(lua_gettop(L) == AT_COMPARE + (count < 0 ? 0 : count), "only the values are pushed");
    if (count >= 0)
        check_round_trip(L, count);
    lua_settop(L, AT_COMPARE);
    return 0;
}
