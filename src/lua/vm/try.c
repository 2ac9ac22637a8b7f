/* lowlevel.try: the plainest bracket. */
#include "lua/vm/parts.h"
#include "lua/vm/protect.h"

static void enter_try(lua_State *L, struct runtime *runtime)
{
    protect_check_callable(L, runtime, 1, "lowlevel.try(fn, ...)");
    lua_pushnil(L);
    lua_insert(L, 1);
}

static int leave_try(lua_State *L, struct runtime *runtime, bool has_succeeded)
{
    (void)runtime, (void)has_succeeded;
    return lua_gettop(L) - 1;
}

void try_open(lua_State *L, struct runtime *runtime)
{
    static const struct bracket bracket = {enter_try, leave_try};
#ifdef VM_LUAJIT
    protect_open_vm(L, runtime);
#endif
    protect_push_bracketed(L, runtime, &bracket);
    lua_setfield(L, -2, "try");
}
