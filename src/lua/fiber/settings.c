/* The settings that C code reads. settings.lua checks them. */
#include "lua/fiber/parts.h"

/* apply_settings(stack_size, max_fibers, close_discards_buffer) -> the stack size in use */
static int apply_settings(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    struct stack_pool *stacks = &runtime->scheduler.strands.stacks;
    size_t old_size = stacks->stack_size;
    size_t new_size = (size_t)luaL_checkinteger(L, 1);
    lua_Number max_fibers = luaL_checknumber(L, 2);
    stack_pool_resize(stacks, new_size);
    if (stacks->stack_size != old_size)
        fiber_empty_pool(&runtime->scheduler);
    runtime->max_fibers = max_fibers < INT32_MAX ? (size_t)max_fibers : SIZE_MAX;
    runtime->close_discards_buffer = lua_toboolean(L, 3);
    lua_pushinteger(L, (lua_Integer)stacks->stack_size);
    return 1;
}

void settings_open(lua_State *L, struct runtime *runtime)
{
    runtime_push_function(L, runtime, apply_settings);
    lua_setfield(L, -2, "apply_settings");
    lua_pushinteger(L, VM_STACK_SIZE);
    lua_setfield(L, -2, "default_stack_size");
}
