/* vm.h, for LuaJIT. */
#include "lua/vm/runtime.h"

#ifdef VM_LUAJIT

#include <string.h>
#include <unistd.h>

#include "os/memory.h"

/* LuaJIT's allocator keeps a whole region for one live object in it. So its free space is taken in
 * blocks, whose pages are discarded before they are freed again. */
void vm_trim_heap(lua_State *L, size_t freed)
{
    enum { BLOCK = 120 * 1024 };
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    void *heap;
    lua_Alloc allocate = lua_getallocf(L, &heap);
    void **taken = NULL;
    for (void **block; freed >= BLOCK && (block = allocate(heap, NULL, 0, BLOCK)); freed -= BLOCK) {
        *block = taken;
        taken = block;
        size_t skipped = page - (uintptr_t)block % page;
        os_discard_pages((char *)block + skipped, (BLOCK - skipped) / page * page);
    }
    for (void **next; taken != NULL; taken = next) {
        next = *taken;
        allocate(heap, taken, BLOCK, 0);
    }
    os_trim_heap();
}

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

void vm_resync(lua_State *L, const struct runtime *runtime)
{
    /* LuaJIT notes the running thread when a C function returns, but before late 2023 not when one
     * raises. The next trace exit would then restore its state into another fiber's thread. */
    runtime_push(L, runtime, KEPT_EMPTY_FUNCTION);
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

void vm_push_traceback(lua_State *L, int level)
{
    luaL_traceback(L, L, NULL, level);
    /* The frames by which a wrapper reaches the user's function tell a reader nothing. */
    luaL_gsub(L, lua_tostring(L, -1), "\n\t[fiber]:1: in function <[fiber]:1>", "");
    lua_remove(L, -2);
}

int vm_resume(lua_State *thread, int argument_count)
{
    return lua_resume(thread, argument_count);
}

void vm_load_wrapper(lua_State *L, const char *code)
{
    if (luaL_loadbuffer(L, code, strlen(code), VM_WRAPPER_SOURCE) != 0)
        lua_error(L);
}

#endif
