/* vm.h, for Lua 5.4. */
#include "lua/vm/runtime.h"

#ifndef VM_LUAJIT

#include <string.h>

#include "os/memory.h"

void vm_trim_heap(lua_State *L, size_t freed)
{
    (void)L, (void)freed;
    os_trim_heap();
}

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

void vm_resync(lua_State *L, const struct runtime *runtime)
{
    (void)L, (void)runtime;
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

static void add_frame(luaL_Buffer *text, lua_State *L, lua_Debug *frame)
{
    lua_getinfo(L, "Slnt", frame);
    lua_pushfstring(L, frame->currentline > 0 ? "\n\t%s:%d: in " : "\n\t%s: in ", frame->short_src,
                    frame->currentline);
    luaL_addvalue(text);
    if (frame->namewhat[0] != '\0') {
        bool is_global = strcmp(frame->namewhat, "global") == 0;
        lua_pushfstring(L, "%s '%s'", is_global ? "function" : frame->namewhat, frame->name);
    } else if (frame->what[0] == 'L') {
        lua_pushfstring(L, "function <%s:%d>", frame->short_src, frame->linedefined);
    } else {
        lua_pushstring(L, frame->what[0] == 'm' ? "main chunk" : "?");
    }
    luaL_addvalue(text);
    if (frame->istailcall)
        luaL_addstring(text, "\n\t(...tail calls...)");
}

/* Not luaL_traceback, which searches every loaded module for the name of each function. */
void vm_push_traceback(lua_State *L, int level)
{
    enum { FIRST_FRAMES = 10, LAST_FRAMES = 11 };
    lua_Debug frame;
    int first = level;
    int last = vm_find_bottom_frame(L, &frame);
    luaL_Buffer text;
    luaL_buffinit(L, &text);
    luaL_addstring(&text, "stack traceback:");
    for (; lua_getstack(L, level, &frame); level++) {
        if (level == first + FIRST_FRAMES && last - level > LAST_FRAMES) {
            lua_pushfstring(L, "\n\t...\t(skipping %d levels)", last - level - LAST_FRAMES + 1);
            luaL_addvalue(&text);
            level = last - LAST_FRAMES;
        } else {
            add_frame(&text, L, &frame);
        }
    }
    luaL_pushresult(&text);
}

int vm_resume(lua_State *thread, int argument_count)
{
    int result_count;
    return lua_resume(thread, NULL, argument_count, &result_count);
}

#endif
