/* The differences between Lua 5.4 and LuaJIT, apart from how a script ends (script_end.c). */
#pragma once

#include <lauxlib.h>
#include <lua.h>

#include "core/base.h"

#if LUA_VERSION_NUM == 501 && __has_include(<luajit.h>)
#define VM_LUAJIT
#include <luajit.h>
#elif LUA_VERSION_NUM != 504
#error "fiber needs Lua 5.4 (luarocks --lua-version 5.4) or LuaJIT (LUA_INCDIR=dir/of/luajit.h)"
#endif

#ifdef VM_LUAJIT
/* LuaJIT does not limit C recursion, and spends 8.7 KiB on each nested gsub. */
#define VM_STACK_SIZE ((size_t)2 << 20)
/* What the interpreter's SIGINT handler asks lua_sethook for. */
#define VM_INTERRUPT_MASK (LUA_MASKCALL | LUA_MASKRET | LUA_MASKCOUNT)
/* What the C function at the bottom of the interpreter's main thread is called with. */
#define VM_ENTRY_ARGUMENTS ((int[]){LUA_TLIGHTUSERDATA})
#define VM_HAS_GLOBAL_HOOK true
#define VM_HAS_COMPILER true
#define lua_rawlen lua_objlen
#define lua_isinteger(L, index) 0
#else
/* Pure Lua can use 538 KiB before it meets the VM's own limit. */
#define VM_STACK_SIZE ((size_t)1 << 20)
#define VM_INTERRUPT_MASK (LUA_MASKCALL | LUA_MASKRET | LUA_MASKLINE | LUA_MASKCOUNT)
#define VM_ENTRY_ARGUMENTS ((int[]){LUA_TNUMBER, LUA_TLIGHTUSERDATA})
#define VM_HAS_GLOBAL_HOOK false
#define VM_HAS_COMPILER false
#endif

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

bool vm_is_main_thread(lua_State *L);

/* The main thread, or NULL if the VM cannot tell from here. */
lua_State *vm_find_main_thread(lua_State *L);

/* Raises where a switch would harm the VM: in a finalizer, and in a hook on LuaJIT. */
void vm_check_can_switch(lua_State *L);

/* Must come between a switch and anything that may raise; returning to Lua does as well.
 * `empty_function` is a registry reference to a C function that does nothing. */
void vm_resync(lua_State *L, int empty_function);

/* Clears what a finished fiber left on its thread, or returns false if that cannot be done.
 * `globals` is a registry reference to what vm_push_globals gave. */
bool vm_reset_thread(lua_State *thread, int globals);

void vm_push_globals(lua_State *L);
