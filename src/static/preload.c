/* The way into the static library. */
#include "static/part.h"

/* From the Makefile: PART(name) for each optional module. */
#ifndef FIBER_OPTIONAL_PARTS
#define FIBER_OPTIONAL_PARTS
#endif

void fiber_preload_core(lua_State *L);

/* A weak reference takes nothing from an archive. So a part, and the library under it, is linked
 * only if the host asks for it by name. */
#define PART(name) __attribute__((weak)) void fiber_preload_##name(lua_State *L);
FIBER_OPTIONAL_PARTS
#undef PART

static int preload(lua_State *L)
{
    fiber_preload_core(L);
#define PART(name) \
    if (fiber_preload_##name != NULL) \
        fiber_preload_##name(L);
    FIBER_OPTIONAL_PARTS
    /* Thread pools call it in the states of their workers. */
    lua_pushcfunction(L, preload);
    lua_setfield(L, LUA_REGISTRYINDEX, "fiber.preload");
    return 0;
}

EXPORTED void fiber_preload(lua_State *L)
{
    preload(L);
}
