#include "lua/vm/runtime.h"

#include <string.h>

#define REGISTRY_KEY "fiber.runtime"

static int do_nothing(lua_State *L)
{
    (void)L;
    return 0;
}

/* If LuaJIT runs out of memory while it resizes a table, it hides some entries until the next
 * resize. Those of an opening that failed must come back before new references take their keys. */
static void force_registry_resize(lua_State *L)
{
    static const char keys[128];
    for (size_t i = 0; VM_HAS_COMPILER && i < 2 * sizeof(keys); i++) {
        lua_pushlightuserdata(L, (void *)&keys[i % sizeof(keys)]);
        if (i < sizeof(keys))
            lua_pushboolean(L, true);
        else
            lua_pushnil(L);
        lua_rawset(L, LUA_REGISTRYINDEX);
    }
}

struct runtime *runtime_new(lua_State *L, const struct scheduler_host *host, lua_CFunction close)
{
    force_registry_resize(L);
    lua_createtable(L, 0, 1);
    lua_pushcfunction(L, close);
    lua_setfield(L, -2, "__gc");
    struct runtime *runtime = memset(vm_new_userdata(L, sizeof(*runtime)), 0, sizeof(*runtime));
    loop_create(&runtime->loop, &runtime->scheduler);
    scheduler_create(&runtime->scheduler, host, &runtime->loop.poller, &runtime->main.fiber,
                     stack_default_size());
    spares_create(&runtime->spare_fibers);
    list_create(&runtime->regions);
    list_create(&runtime->unfinalized);
    runtime->main.thread = runtime->main.base = vm_find_main_thread(L);
    runtime->main.context = runtime->main.traceback = LUA_NOREF;
    runtime->max_fibers = SIZE_MAX;
    lua_insert(L, -2);
    lua_setmetatable(L, -2);
    /* Functions hold it by a light pointer, so it must outlive even a failed opening. */
    lua_pushvalue(L, -1);
    luaL_ref(L, LUA_REGISTRYINDEX);

    runtime->scratch = vm_new_unhooked_thread(L);
    luaL_ref(L, LUA_REGISTRYINDEX);
    lua_pushcfunction(L, do_nothing);
    runtime_keep(L, runtime, KEPT_EMPTY_FUNCTION);
    vm_push_globals(L);
    runtime_keep(L, runtime, KEPT_GLOBALS);
    lua_newtable(L);
    runtime_keep(L, runtime, KEPT_CALLBACKS);
    return runtime;
}

void runtime_publish(lua_State *L)
{
    lua_pushvalue(L, -1);
    lua_setfield(L, LUA_REGISTRYINDEX, REGISTRY_KEY);
}

struct runtime *runtime_find(lua_State *L)
{
    lua_getfield(L, LUA_REGISTRYINDEX, REGISTRY_KEY);
    struct runtime *runtime = lua_touserdata(L, -1);
    lua_pop(L, 1);
    return runtime;
}

void runtime_push_function(lua_State *L, struct runtime *runtime, lua_CFunction function)
{
    lua_pushlightuserdata(L, runtime);
    lua_pushcclosure(L, function, 1);
}

void runtime_set_functions(lua_State *L, struct runtime *runtime, const luaL_Reg *functions)
{
    lua_pushlightuserdata(L, runtime);
    luaL_setfuncs(L, functions, 1);
}

void runtime_push_class(lua_State *L, struct runtime *runtime, const char *name,
                        const luaL_Reg *methods, const luaL_Reg *metamethods)
{
    /* In a table that is never rehashed, the first keys are found without following a chain. */
    lua_createtable(L, 0, 8);
    lua_createtable(L, 0, 32);
    runtime_set_functions(L, runtime, methods);
    lua_setfield(L, -2, "__index");
    lua_pushstring(L, name);
    lua_setfield(L, -2, "__name");
    if (metamethods != NULL)
        runtime_set_functions(L, runtime, metamethods);
}

void runtime_wrap(lua_State *L, struct runtime *runtime, const char *library, const char *name,
                  lua_CFunction wrapper)
{
    int top = lua_gettop(L);
    lua_getfield(L, LUA_REGISTRYINDEX, "_LOADED");
    lua_getfield(L, -1, library);
    if (lua_istable(L, -1)) {
        lua_pushlightuserdata(L, runtime);
        lua_getfield(L, -2, name);
        if (lua_isfunction(L, -1)) {
            lua_pushcclosure(L, wrapper, 2);
            lua_setfield(L, -2, name);
        }
    }
    lua_settop(L, top);
}

void runtime_keep_for_good(lua_State *L, lua_CFunction close)
{
    lua_createtable(L, 0, 1);
    lua_pushvalue(L, -2);
    lua_pushcclosure(L, close, 1);
    lua_setfield(L, -2, "__gc");
    lua_pushvalue(L, -2);
    luaL_ref(L, LUA_REGISTRYINDEX);
    lua_setmetatable(L, -2);
}

void runtime_keep(lua_State *L, struct runtime *runtime, enum kept name)
{
    runtime->kept[name] = luaL_ref(L, LUA_REGISTRYINDEX);
}

void runtime_push_callback(lua_State *L, const struct runtime *runtime, const char *name)
{
    runtime_push(L, runtime, KEPT_CALLBACKS);
    lua_getfield(L, -1, name);
    lua_remove(L, -2);
}

bool runtime_owns_frame(const struct runtime *runtime, const lua_Debug *frame)
{
    const char *library = runtime->library;
    return strcmp(frame->source, VM_WRAPPER_SOURCE) == 0 ||
           (library != NULL && strncmp(frame->source, library, strlen(library)) == 0);
}

bool runtime_is_fibers_thread(struct runtime *runtime, lua_State *thread)
{
    lua_Debug frame;
    if (vm_find_bottom_frame(thread, &frame) < 0 || !lua_checkstack(thread, 2))
        return false;
    lua_getinfo(thread, "f", &frame);
    runtime_push(thread, runtime, KEPT_BODY);
    bool has_body = lua_rawequal(thread, -1, -2);
    lua_pop(thread, 2);
    return has_body;
}

void push_weak_table(lua_State *L, const char *mode)
{
    lua_newtable(L);
    lua_createtable(L, 0, 1);
    lua_pushstring(L, mode);
    lua_setfield(L, -2, "__mode");
    lua_setmetatable(L, -2);
}
