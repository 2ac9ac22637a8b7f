#include "lua/vm/runtime.h"

#include <stdio.h>
#include <string.h>

#include "lua/fiber/carrier.h"

#define REGISTRY_KEY "fiber.runtime"

static bool is_interrupted(struct scheduler *scheduler)
{
    struct runtime *runtime = container_of(scheduler, struct runtime, scheduler);
    if (!runtime->interpreter.is_present)
        return false;
    if (interpreter_is_interrupted(runtime))
        return true;
    script_end_repair(runtime);
    return false;
}

static const struct scheduler_host host = {
    .carry = carrier_carry,
    .forget = carrier_forget,
    .is_interrupted = is_interrupted,
};

static int close_runtime(lua_State *L)
{
    struct runtime *runtime = lua_touserdata(L, 1);
    size_t unfinished = runtime->scheduler.awaited_count;
    bool is_on_purpose = script_end_close(L, runtime) || !runtime_is_in_main(runtime);
    if (unfinished > 0 && !is_on_purpose) {
        fprintf(stderr,
                "fiber: the Lua state is closing with %zu unfinished fiber%s; "
                "call fiber.run() first to let them finish\n",
                unfinished, unfinished == 1 ? "" : "s");
    }
    if (runtime_find(L) == runtime) {
        runtime_push_callback(L, runtime, "before_close");
        lua_pcall(L, 0, 0, 0);
    }
    runtime->is_closed = true;
    scheduler_destroy(&runtime->scheduler);
    return 0;
}

struct runtime *runtime_new(lua_State *L)
{
    lua_createtable(L, 0, 1);
    lua_pushcfunction(L, close_runtime);
    lua_setfield(L, -2, "__gc");
    struct runtime *runtime = memset(vm_new_userdata(L, sizeof(*runtime)), 0, sizeof(*runtime));
    scheduler_create(&runtime->scheduler, &host, &runtime->main.fiber, VM_STACK_SIZE);
    runtime->main.thread = vm_find_main_thread(L);
    runtime->max_fibers = SIZE_MAX;
    runtime->random_state = 1;
    lua_insert(L, -2);
    lua_setmetatable(L, -2);
    /* Functions hold it by a light pointer, so it must outlive even a failed opening. */
    lua_pushvalue(L, -1);
    luaL_ref(L, LUA_REGISTRYINDEX);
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

void push_weak_table(lua_State *L, const char *mode)
{
    lua_newtable(L);
    lua_createtable(L, 0, 1);
    lua_pushstring(L, mode);
    lua_setfield(L, -2, "__mode");
    lua_setmetatable(L, -2);
}
