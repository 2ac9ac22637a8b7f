/* require('fiber.core'): private to the Lua modules of this project. */
#include "lua/module.h"

// clang-format off
static void (*const parts[])(lua_State *, struct runtime *) = {
    errors_open,
    arguments_open,
    protect_open,
    carrier_open,
    handle_open,
    join_open,
    time_open,
    channel_open,
    ring_access_open,
    cond_open,
    latch_open,
    select_open,
    cancel_open,
    branch_open,
    run_open,
    inspect_open,
    settings_open,
    wait_fd_open,
    signal_open,
    address_open,
    lookup_open,
    stream_open,
    socket_functions_open,
    child_open,
    port_open,
    interpreter_open,
    script_end_open,
};
// clang-format on

static int do_nothing(lua_State *L)
{
    (void)L;
    return 0;
}

/* Leaves the module on the stack. */
static void open_module(lua_State *L, struct runtime *runtime)
{
    lua_pushcfunction(L, do_nothing);
    runtime_keep(L, runtime, KEPT_EMPTY_FUNCTION);
    vm_push_globals(L);
    runtime_keep(L, runtime, KEPT_GLOBALS);
    lua_newtable(L);
    runtime_keep(L, runtime, KEPT_CALLBACKS);

    lua_newtable(L);
    runtime_push(L, runtime, KEPT_CALLBACKS);
    lua_setfield(L, -2, "callbacks");
    lua_newtable(L);
    lua_setfield(L, -2, "shared");
    for (size_t i = 0; i < length_of(parts); i++)
        parts[i](L, runtime);
}

__attribute__((visibility("default"))) int luaopen_fiber_core(lua_State *L)
{
    struct runtime *runtime = runtime_find(L);
    if (runtime == NULL) {
        runtime = runtime_new(L);
        open_module(L, runtime);
        runtime_keep(L, runtime, KEPT_MODULE);
        runtime_publish(L);
    }
    runtime_push(L, runtime, KEPT_MODULE);
    return 1;
}
