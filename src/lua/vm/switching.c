/* Where a switch would harm the VM. */
#include "lua/vm/runtime.h"

#ifdef VM_LUAJIT

OUT_OF_LINE void vm_check_can_switch(lua_State *L, struct runtime *runtime)
{
    /* Raises "bad action while in __gc metamethod" there. */
    vm_before_switch(L);
    const struct lua_fiber *self = runtime_current(runtime);
    bool has_hook = lua_gethookmask(L) != 0;
    /* A hook may have removed itself, and then have raised into a message handler that waits. Only
     * the costly test shows that. But a hook runs deeper in the C stack than the code that it
     * interrupts, so the same caller at the same depth need not be tested again. */
    uintptr_t depth =
        (uintptr_t)self->fiber.stack->stack.top - (uintptr_t)__builtin_frame_address(0);
    uintptr_t place = depth << 24 ^ (uintptr_t)__builtin_return_address(0);
    uintptr_t *known =
        &runtime->places_outside_hooks[place % length_of(runtime->places_outside_hooks)];
    if (unlikely(has_hook || *known != place) && hook_is_running(L, runtime))
        luaL_error(L, "a fiber cannot wait or switch inside a debug hook on LuaJIT");
    *known = place;
}

#else

void vm_check_can_switch(lua_State *L, struct runtime *runtime)
{
    (void)runtime;
    /* The collector is off for as long as a finalizer runs, and would be for every fiber. */
    if (unlikely(lua_gc(L, LUA_GCISRUNNING) < 0))
        luaL_error(L, "a fiber cannot wait or switch inside a __gc metamethod");
}

#endif
