/* require('fiber.core'): private to the Lua modules of this project. */
#include "lua/capi/parts.h"
#include "lua/diagnose/parts.h"
#include "lua/fiber/life.h"
#include "lua/fiber/parts.h"
#include "lua/io/parts.h"
#include "lua/standalone/parts.h"
#include "lua/test/parts.h"
#include "lua/thread/parts.h"
#include "lua/vm/parts.h"

static void open_table(lua_State *L, struct runtime *runtime, const char *name,
                       void (*open)(lua_State *, struct runtime *))
{
    lua_newtable(L);
    open(L, runtime);
    lua_setfield(L, -2, name);
}

/* Leaves the module on the stack. */
static void open_module(lua_State *L, struct runtime *runtime)
{
    lua_newtable(L);
    runtime_push(L, runtime, KEPT_CALLBACKS);
    lua_setfield(L, -2, "callbacks");
    vm_parts_open(L, runtime);
    fiber_parts_open(L, runtime);
    wait_fd_open(L, runtime);
    open_table(L, runtime, "side_stack", side_stack_open);
    open_table(L, runtime, "host", step_open);
    open_table(L, runtime, "shutdown", run_open);
    open_table(L, runtime, "inspection", inspect_open);
    open_table(L, runtime, "settings", settings_open);
    open_table(L, runtime, "io", io_parts_open);
    open_table(L, runtime, "thread", thread_parts_open);
    open_table(L, runtime, "diagnose", diagnose_parts_open);
    open_table(L, runtime, "simulation", simulation_open);
    capi_open(L, runtime);
    open_table(L, runtime, "script", standalone_open);
}

__attribute__((visibility("default"))) int luaopen_fiber_core(lua_State *L)
{
    struct runtime *runtime = runtime_find(L);
    if (runtime == NULL) {
        runtime = runtime_new(L, &life_host, life_close);
        runtime->open = luaopen_fiber_core;
        open_module(L, runtime);
        runtime_keep(L, runtime, KEPT_MODULE);
        runtime_publish(L);
    }
    runtime_push(L, runtime, KEPT_MODULE);
    return 1;
}
