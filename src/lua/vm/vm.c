#include "lua/vm/vm.h"

bool vm_is_main_thread(lua_State *L)
{
    bool is_main = lua_pushthread(L) == 1;
    lua_pop(L, 1);
    return is_main;
}

#ifdef VM_LUAJIT

void *vm_new_userdata(lua_State *L, size_t size)
{
    return lua_newuserdata(L, size);
}

void vm_attach(lua_State *L, int index)
{
    lua_setfenv(L, index);
}

void vm_push_attached(lua_State *L, int index)
{
    lua_getfenv(L, index);
}

bool vm_rawgeti_collectable(lua_State *L, int index, int key)
{
    lua_rawgeti(L, index, key);
    return true;
}

int vm_rawgeti_type(lua_State *L, int index, int key)
{
    lua_rawgeti(L, index, key);
    return lua_type(L, -1);
}

lua_State *vm_new_unhooked_thread(lua_State *L)
{
    return lua_newthread(L);
}

lua_State *vm_find_main_thread(lua_State *L)
{
    return vm_is_main_thread(L) ? L : NULL;
}

static int do_nothing(lua_State *L)
{
    (void)L;
    return 0;
}

static void remove_hook(lua_State *L, lua_Debug *event)
{
    (void)event;
    lua_sethook(L, NULL, 0, 0);
}

/* No hook fires inside a hook, so one that stays set across a call gives it away. */
static OUT_OF_LINE void check_outside_hook(lua_State *L)
{
    lua_Hook hook = lua_gethook(L);
    int mask = lua_gethookmask(L);
    int count = lua_gethookcount(L);
    lua_pushcfunction(L, do_nothing);
    lua_sethook(L, remove_hook, LUA_MASKCALL, 0);
    lua_call(L, 0, 0);
    bool is_in_hook = lua_gethook(L) != NULL;
    lua_sethook(L, hook, mask, count);
    if (is_in_hook)
        luaL_error(L, "a fiber cannot wait or switch inside a debug hook on LuaJIT");
}

void vm_check_can_switch(lua_State *L)
{
    /* Raises "bad action while in __gc metamethod" there. Elsewhere it only aborts the recording
     * of a trace, which must not go on in another fiber. */
    luaJIT_setmode(L, 0, LUAJIT_MODE_TRACE);
    if (unlikely(lua_gethookmask(L) != 0))
        check_outside_hook(L);
}

void vm_resync(lua_State *L, int empty_function)
{
    /* LuaJIT notes the running thread when a C function returns, but before late 2023 not when one
     * raises. The next trace exit would then restore its state into another fiber's thread. */
    lua_rawgeti(L, LUA_REGISTRYINDEX, empty_function);
    lua_call(L, 0, 0);
}

bool vm_reset_thread(lua_State *thread, int globals)
{
    /* setfenv(0, t) changes them for one thread. */
    lua_rawgeti(thread, LUA_REGISTRYINDEX, globals);
    lua_replace(thread, LUA_GLOBALSINDEX);
    return true;
}

void vm_push_globals(lua_State *L)
{
    lua_pushvalue(L, LUA_GLOBALSINDEX);
}

#else

void *vm_new_userdata(lua_State *L, size_t size)
{
    return lua_newuserdatauv(L, size, 1);
}

void vm_attach(lua_State *L, int index)
{
    lua_setiuservalue(L, index, 1);
}

void vm_push_attached(lua_State *L, int index)
{
    lua_getiuservalue(L, index, 1);
}

bool vm_rawgeti_collectable(lua_State *L, int index, int key)
{
    return lua_rawgeti(L, index, key) >= LUA_TSTRING;
}

int vm_rawgeti_type(lua_State *L, int index, int key)
{
    return lua_rawgeti(L, index, key);
}

lua_State *vm_new_unhooked_thread(lua_State *L)
{
    lua_State *thread = lua_newthread(L);
    lua_sethook(thread, NULL, 0, 0);
    return thread;
}

lua_State *vm_find_main_thread(lua_State *L)
{
    lua_rawgeti(L, LUA_REGISTRYINDEX, LUA_RIDX_MAINTHREAD);
    lua_State *thread = lua_tothread(L, -1);
    lua_pop(L, 1);
    return thread;
}

void vm_check_can_switch(lua_State *L)
{
    /* The collector is off for as long as a finalizer runs, and would be for every fiber. */
    if (unlikely(lua_gc(L, LUA_GCISRUNNING) < 0))
        luaL_error(L, "a fiber cannot wait or switch inside a __gc metamethod");
}

void vm_resync(lua_State *L, int empty_function)
{
    (void)L, (void)empty_function;
}

bool vm_reset_thread(lua_State *thread, int globals)
{
    (void)globals;
    /* The debug library remembers a hook's function by thread, out of reach. */
    return lua_gethookmask(thread) == 0;
}

void vm_push_globals(lua_State *L)
{
    lua_pushglobaltable(L);
}

#endif
