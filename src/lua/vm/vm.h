/* The differences between PUC Lua (5.4, 5.5) and LuaJIT, apart from how a wait yields. */
#pragma once

#include <lauxlib.h>
#include <lua.h>

#include "base/base.h"

#if LUA_VERSION_NUM == 501 && __has_include(<luajit.h>)
#define VM_LUAJIT
#include <luajit.h>
#elif LUA_VERSION_NUM != 504 && LUA_VERSION_NUM != 505
#error "fiber needs Lua 5.4 or 5.5 (luarocks --lua-version 5.4) or LuaJIT (LUA_INCDIR=its headers)"
#endif

#ifdef VM_LUAJIT
#define VM_HAS_GLOBAL_HOOK true
#define VM_HAS_COMPILER true
#define lua_rawlen lua_objlen
#define lua_isinteger(L, index) 0
#else
#define VM_HAS_GLOBAL_HOOK false
#define VM_HAS_COMPILER false
#endif

/* LuaJIT has no continuations, so Lua code joins the halves of our C functions. This is its name.
 */
#define VM_WRAPPER_SOURCE "=[fiber]"

struct runtime;

/* Returns its level, or -1 if the thread has no frame. lua_getstack costs as much as the level is
 * deep, so this searches by halves. */
static inline int vm_find_bottom_frame(lua_State *thread, lua_Debug *frame)
{
    int present = -1;
    int absent = 8;
    for (; lua_getstack(thread, absent, frame); absent *= 2)
        present = absent;
    while (absent - present > 1) {
        int middle = (present + absent) / 2;
        if (lua_getstack(thread, middle, frame))
            present = middle;
        else
            absent = middle;
    }
    return present >= 0 && lua_getstack(thread, present, frame) ? present : -1;
}

/* Has the collector work as if that many bytes had been allocated. */
static inline void vm_charge_collector(lua_State *L, size_t size)
{
#if LUA_VERSION_NUM >= 505
    lua_gc(L, LUA_GCSTEP, size);
#else
    lua_gc(L, LUA_GCSTEP, (int)(size / 1024));
#endif
}

/* Gives the system the free pages of the Lua heap, which has shrunk by that many bytes. */
void vm_trim_heap(lua_State *L, size_t freed);

/* Pushes a userdata to which one table can be attached. */
void *vm_new_userdata(lua_State *L, size_t size);

/* Pops a table and attaches it to the userdata at `index`. */
void vm_attach(lua_State *L, int index);

/* Pushes the table that was attached. */
void vm_push_attached(lua_State *L, int index);

/* lua_newthread, without the hook that the thread would inherit on 5.4. */
lua_State *vm_new_unhooked_thread(lua_State *L);

/* lua_rawgeti. Returns false if the value is known to keep nothing from being collected. */
bool vm_rawgeti_collectable(lua_State *L, int index, int key);

/* lua_rawgeti. Returns the value's type. */
int vm_rawgeti_type(lua_State *L, int index, int key);

static inline bool vm_is_main_thread(lua_State *L)
{
    bool is_main = lua_pushthread(L) == 1;
    lua_pop(L, 1);
    return is_main;
}

/* The main thread, or NULL if the VM cannot tell from here. */
lua_State *vm_find_main_thread(lua_State *L);

/* Raises where a switch would harm the VM: in a finalizer, and in a hook on LuaJIT. */
void vm_check_can_switch(lua_State *L, struct runtime *runtime);

/* LuaJIT must not go on recording a trace in another fiber. A yield sees to that by itself. */
static inline void vm_before_switch(lua_State *L)
{
#ifdef VM_LUAJIT
    luaJIT_setmode(L, 0, LUAJIT_MODE_TRACE);
#endif
    (void)L;
}

/* Must come between a switch, or a call on another thread, and anything that may raise. Returning
 * to Lua does as well. The driver sees to it for all waits. */
void vm_resync(lua_State *L, const struct runtime *runtime);

/* Clears what a finished fiber left on its thread, or returns false if that cannot be done.
 * `globals` is a registry reference to what vm_push_globals gave. */
bool vm_reset_thread(lua_State *thread, int globals);

void vm_push_globals(lua_State *L);

/* Of the running thread, from `level` down. */
void vm_push_traceback(lua_State *L, int level);

int vm_resume(lua_State *thread, int argument_count);

#ifdef VM_LUAJIT
/* Pushes `code` as a chunk. */
void vm_load_wrapper(lua_State *L, const char *code);
#endif
