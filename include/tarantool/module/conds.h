/* Conds. The registry holds each one's Lua value, under its pointer. */
#pragma once

static inline int tarantool_new_cond(lua_State *L)
{
    const struct fiber_api *api = fiber_api_for_tarantool();
    if (api->cond_new(L) < 0)
        return lua_error(L);
    lua_pushlightuserdata(L, api->to_cond(L, lua_gettop(L)));
    lua_pushvalue(L, -1);
    lua_pushvalue(L, -3);
    lua_rawset(L, LUA_REGISTRYINDEX);
    return 1;
}

static inline struct fiber_cond *fiber_cond_new(void)
{
    struct tarantool_call call = tarantool_begin("call", 0, 0);
    call.function = tarantool_new_cond;
    return tarantool_run(&call) ? (struct fiber_cond *)call.pointer_result : NULL;
}

static inline void fiber_cond_delete(struct fiber_cond *cond)
{
    lua_State *L = luaT_state();
    if (L == NULL || cond == NULL || !lua_checkstack(L, 2))
        return;
    lua_pushlightuserdata(L, cond);
    lua_pushnil(L);
    lua_rawset(L, LUA_REGISTRYINDEX);
}

static inline void fiber_cond_signal(struct fiber_cond *cond)
{
    fiber_api_for_tarantool()->cond_signal(cond);
}

static inline void fiber_cond_broadcast(struct fiber_cond *cond)
{
    fiber_api_for_tarantool()->cond_broadcast(cond);
}

/* 0, or -1 after the timeout or a cancellation. */
static inline int fiber_cond_wait_timeout(struct fiber_cond *cond, double timeout)
{
    lua_State *L = luaT_state();
    if (L == NULL || !lua_checkstack(L, 4))
        return -1;
    lua_pushlightuserdata(L, cond);
    lua_rawget(L, LUA_REGISTRYINDEX);
    int status = fiber_api_for_tarantool()->cond_wait(L, lua_gettop(L), timeout > 0 ? timeout : 0);
    if (status < 0)
        tarantool_absorb_error(L);
    lua_pop(L, 1);
    return status == FIBER_OK ? 0 : -1;
}

static inline int fiber_cond_wait(struct fiber_cond *cond)
{
    return fiber_cond_wait_timeout(cond, 1e300);
}
