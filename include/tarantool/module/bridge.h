/* How the calls reach their Lua half. Names that begin with tarantool_ are not for drivers. */
#pragma once

/* The dynamic loader finds it in the module `fiber`. */
__attribute__((visibility("default"))) const struct fiber_api *fiber_api_for_tarantool(void);

static inline lua_State *luaT_state(void)
{
    return fiber_api_for_tarantool()->running();
}

/* Unlike a static function, such a one may be defined again by the driver. */
#define TARANTOOL_REPLACEABLE extern inline __attribute__((gnu_inline, always_inline))

/* Pushes the function of that name from the Lua half of this header. May raise. */
TARANTOOL_REPLACEABLE void tarantool_push_helper(lua_State *L, const char *name)
{
    luaL_checkstack(L, 8, "module.h");
    lua_getfield(L, LUA_REGISTRYINDEX, "fiber.tarantool.module");
    if (lua_isnil(L, -1)) {
        lua_pop(L, 1);
        lua_getglobal(L, "require");
        lua_pushliteral(L, "fiber.tarantool.module");
        lua_call(L, 1, 1);
        lua_pushvalue(L, -1);
        lua_setfield(L, LUA_REGISTRYINDEX, "fiber.tarantool.module");
    }
    lua_getfield(L, -1, name);
    lua_remove(L, -2);
}

/* A helper is called as helper(first, second, text, pointer, function), for up to two values. */
struct tarantool_call {
    const char *helper;
    double first, second;
    const char *text;
    size_t text_size;
    void *pointer;
    lua_CFunction function;
    /* Filled from the results. */
    double result, second_result;
    const void *pointer_result;
};

static inline int tarantool_run_protected(lua_State *L)
{
    struct tarantool_call *call = (struct tarantool_call *)lua_touserdata(L, 1);
    tarantool_push_helper(L, call->helper);
    lua_pushnumber(L, call->first);
    lua_pushnumber(L, call->second);
    lua_pushlstring(L, call->text != NULL ? call->text : "", call->text_size);
    lua_pushlightuserdata(L, call->pointer);
    if (call->function != NULL)
        lua_pushcfunction(L, call->function);
    lua_call(L, call->function != NULL ? 5 : 4, 2);
    if (lua_type(L, -2) == LUA_TSTRING)
        call->pointer_result = lua_tostring(L, -2);
    else if (lua_isuserdata(L, -2))
        call->pointer_result = lua_touserdata(L, -2);
    call->result = lua_type(L, -2) == LUA_TNUMBER ? lua_tonumber(L, -2) : 0;
    call->second_result = lua_tonumber(L, -1);
    return 0;
}

static inline int tarantool_report_protected(lua_State *L)
{
    tarantool_push_helper(L, "fail");
    lua_insert(L, 1);
    lua_call(L, 1, 0);
    return 0;
}

/* Pops an error that the driver cannot be given. */
static inline void tarantool_absorb_error(lua_State *L)
{
    lua_pushcfunction(L, tarantool_report_protected);
    lua_insert(L, -2);
    if (lua_pcall(L, 1, 0, 0) != 0)
        lua_pop(L, 1);
}

/* Returns whether it has worked. errno stays as it was. */
static inline bool tarantool_run(struct tarantool_call *call)
{
    int saved_errno = errno;
    lua_State *L = luaT_state();
    if (L == NULL || !lua_checkstack(L, 3))
        return false;
    lua_pushcfunction(L, tarantool_run_protected);
    lua_pushlightuserdata(L, call);
    bool has_worked = lua_pcall(L, 1, 0, 0) == 0;
    if (!has_worked)
        tarantool_absorb_error(L);
    /* Other states may have used the C API meanwhile. This makes it ours again. */
    fiber_api_for_tarantool()->is_cancelled(L);
    errno = saved_errno;
    return has_worked;
}

static inline struct tarantool_call tarantool_begin(const char *helper, double first, double second)
{
    struct tarantool_call call = {helper, first, second, NULL, 0, NULL, NULL, 0, 0, NULL};
    return call;
}

static inline double tarantool_ask(const char *helper, double first, double second, double fallback)
{
    struct tarantool_call call = tarantool_begin(helper, first, second);
    return tarantool_run(&call) ? call.result : fallback;
}
