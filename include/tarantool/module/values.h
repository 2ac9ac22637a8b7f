/* Lua values. These raise as Lua's own calls do. */
#pragma once

/* Pushes `count` results of helper(the value at `index`). */
static inline void tarantool_apply(lua_State *L, const char *helper, int index, int count)
{
    luaL_checkstack(L, 1, "module.h");
    lua_pushvalue(L, index);
    tarantool_push_helper(L, helper);
    lua_insert(L, -2);
    lua_call(L, 1, count);
}

static inline bool tarantool_test(lua_State *L, const char *helper, int index)
{
    if (lua_isnone(L, index))
        return false;
    tarantool_apply(L, helper, index, 1);
    bool passes = lua_toboolean(L, -1) != 0;
    lua_pop(L, 1);
    return passes;
}

/* A double holds each half of 64 bits. */
static inline void tarantool_push_halves(lua_State *L, uint64_t bits, bool is_signed)
{
    tarantool_push_helper(L, "join_halves");
    lua_pushnumber(L, (lua_Number)(bits >> 32));
    lua_pushnumber(L, (lua_Number)(bits & UINT32_MAX));
    lua_pushboolean(L, is_signed);
    lua_call(L, 3, 1);
}

/* On LuaJIT, these two push a number below 1e14, and cdata from there up. */
static inline void luaL_pushint64(lua_State *L, int64_t value)
{
    if (value > -100000000000000 && value < 100000000000000)
        lua_pushinteger(L, (lua_Integer)value);
    else
        tarantool_push_halves(L, (uint64_t)value, true);
}

static inline void luaL_pushuint64(lua_State *L, uint64_t value)
{
    if (value < 100000000000000)
        lua_pushinteger(L, (lua_Integer)value);
    else
        tarantool_push_halves(L, value, false);
}

static inline bool tarantool_to_bits(lua_State *L, int index, uint64_t *bits)
{
    *bits = 0;
    if (lua_isnoneornil(L, index))
        return false;
    tarantool_apply(L, "split_halves", index, 2);
    bool is_integer = !lua_isnil(L, -1);
    *bits = (uint64_t)lua_tonumber(L, -2) << 32 | (uint64_t)lua_tonumber(L, -1);
    lua_pop(L, 2);
    return is_integer;
}

/* These four take a number, 64-bit cdata or decimal digits. The `to` ones give 0 for the rest. */
static inline uint64_t luaL_touint64(lua_State *L, int index)
{
    uint64_t bits;
    tarantool_to_bits(L, index, &bits);
    return bits;
}

static inline int64_t luaL_toint64(lua_State *L, int index)
{
    return (int64_t)luaL_touint64(L, index);
}

static inline uint64_t luaL_checkuint64(lua_State *L, int index)
{
    uint64_t bits;
    if (!tarantool_to_bits(L, index, &bits))
        luaL_error(L, "expected uint64_t as %d argument", index);
    return bits;
}

static inline int64_t luaL_checkint64(lua_State *L, int index)
{
    uint64_t bits;
    if (!tarantool_to_bits(L, index, &bits))
        luaL_error(L, "expected int64_t as %d argument", index);
    return (int64_t)bits;
}

TARANTOOL_REPLACEABLE void luaL_pushnull(lua_State *L)
{
    tarantool_push_helper(L, "NULL");
}

static inline bool luaL_isnull(lua_State *L, int index)
{
    return tarantool_test(L, "is_null", index);
}

static inline int luaL_iscallable(lua_State *L, int index)
{
    if (lua_isfunction(L, index))
        return 1;
    return tarantool_test(L, "has_call", index);
}

static inline const char *luaT_tolstring(lua_State *L, int index, size_t *size)
{
    tarantool_apply(L, "to_text", index, 1);
    return lua_tolstring(L, -1, size);
}

/* 0, or 1 with the error on the stack. */
static inline int luaT_call(lua_State *L, int argument_count, int result_count)
{
    return lua_pcall(L, argument_count, result_count, 0) != 0;
}

static inline int luaT_cpcall(lua_State *L, lua_CFunction function, void *data)
{
    lua_pushcfunction(L, function);
    lua_pushlightuserdata(L, data);
    return luaT_call(L, 1, 0);
}

#if LUA_VERSION_NUM == 501
static inline int luaL_iscdata(lua_State *L, int index)
{
    return strcmp(luaL_typename(L, index), "cdata") == 0;
}

/* 0, or as lua_pcall. */
static inline int luaL_cdef(lua_State *L, const char *declarations)
{
    tarantool_push_helper(L, "declare");
    lua_pushstring(L, declarations);
    return lua_pcall(L, 1, 0, 0);
}

static inline uint32_t tarantool_type_id(lua_State *L, int index)
{
    tarantool_apply(L, "type_id", index, 1);
    uint32_t id = (uint32_t)lua_tonumber(L, -1);
    lua_pop(L, 1);
    return id;
}

static inline uint32_t luaL_ctypeid(lua_State *L, const char *name)
{
    lua_pushstring(L, name);
    uint32_t id = tarantool_type_id(L, -1);
    lua_pop(L, 1);
    return id;
}

/* Pushes zeroed cdata, and returns its bytes. `id` is from luaL_ctypeid or luaL_checkcdata. */
static inline void *luaL_pushcdata(lua_State *L, uint32_t id)
{
    tarantool_push_helper(L, "new_cdata");
    lua_pushnumber(L, id);
    lua_call(L, 1, 1);
    return (void *)lua_topointer(L, -1);
}

static inline void *luaL_checkcdata(lua_State *L, int index, uint32_t *id)
{
    if (!luaL_iscdata(L, index))
        luaL_error(L, "expected cdata as %d argument", index);
    *id = tarantool_type_id(L, index);
    return (void *)lua_topointer(L, index);
}

/* Pops a function, and makes it the finalizer of the cdata at `index`. */
static inline void luaL_setcdatagc(lua_State *L, int index)
{
    lua_pushvalue(L, index);
    tarantool_push_helper(L, "set_finalizer");
    lua_insert(L, -3);
    lua_insert(L, -2);
    lua_call(L, 2, 0);
}

static inline int tarantool_do_nothing(lua_State *L)
{
    (void)L;
    return 0;
}

/* A wait runs on the fiber's own thread. If the driver was called in a coroutine, LuaJIT before
 * late 2023 takes that thread for the current one until something is called on the driver's. */
static inline lua_State *tarantool_resync(lua_State *L)
{
    if (lua_checkstack(L, 1)) {
        lua_pushcfunction(L, tarantool_do_nothing);
        lua_call(L, 0, 0);
    }
    return L;
}

#define lua_error(L) lua_error(tarantool_resync(L))
#define luaL_error(L, ...) luaL_error(tarantool_resync(L), __VA_ARGS__)
#endif
