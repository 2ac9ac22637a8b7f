/* The settings that C code reads. settings.lua checks them. */
#include "lua/fiber/parts.h"
#include "lua/vm/errors.h"

/* apply(stack_size, max_fibers, close_discards_buffer, stacks_on_demand)
 *     -> the stack size in use */
static int apply_settings(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    struct scheduler *scheduler = &runtime->scheduler;
    size_t stack_size = (size_t)luaL_checkinteger(L, 1);
    lua_Number max_fibers = luaL_checknumber(L, 2);
    if (lua_toboolean(L, 4))
        coroutines_wrap(L, runtime);
    if (!scheduler_set_stack_size(scheduler, stack_size)) {
        error_raise(L, runtime, "OutOfMemory", "fiber.configure: cannot allocate such a stack: %s",
                    scheduler->stacks.memory.failure);
    }
    runtime->max_fibers = max_fibers < INT32_MAX ? (size_t)max_fibers : SIZE_MAX;
    runtime->close_discards_buffer = lua_toboolean(L, 3);
    runtime->stacks_on_demand = lua_toboolean(L, 4);
    lua_pushinteger(L, (lua_Integer)scheduler->stack_size);
    return 1;
}

/* defaults() -> stack_size, stacks_on_demand */
static int default_settings(lua_State *L)
{
    const struct runtime *runtime = runtime_of(L);
    lua_pushinteger(L, (lua_Integer)runtime->scheduler.stack_size);
    lua_pushboolean(L, runtime->stacks_on_demand);
    return 2;
}

void settings_prefer_stacks_on_demand(lua_State *L, struct runtime *runtime)
{
    coroutines_wrap(L, runtime);
    runtime->stacks_on_demand = true;
}

void settings_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {
        {"apply", apply_settings},
        {"defaults", default_settings},
        {NULL, NULL},
    };
    runtime_set_functions(L, runtime, functions);
}
