/* vm.h and the rest of protect.h, for Lua 5.4. */
#include "lua/vm/protect.h"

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

void vm_check_can_switch(lua_State *L, struct runtime *runtime)
{
    (void)runtime;
    /* The collector is off for as long as a finalizer runs, and would be for every fiber. */
    if (unlikely(lua_gc(L, LUA_GCISRUNNING) < 0))
        luaL_error(L, "a fiber cannot wait or switch inside a __gc metamethod");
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

/* Puts whether the call succeeded in the place of its handler, at `index`. */
static bool set_flag(lua_State *L, int status, int index)
{
    bool has_succeeded = status == LUA_OK || status == LUA_YIELD;
    /* Without room for the flag, the results are of no use. */
    if (unlikely(!lua_checkstack(L, LUA_MINSTACK / 2))) {
        lua_settop(L, index);
        lua_pushliteral(L, "not enough memory");
        has_succeeded = false;
    }
    lua_pushboolean(L, has_succeeded);
    lua_replace(L, index);
    return has_succeeded;
}

static int finish_body(lua_State *L, int status, lua_KContext context)
{
    (void)context;
    set_flag(L, status, 1);
    return lua_gettop(L);
}

/* body(handler, fn, ...) */
static int call_body(lua_State *L)
{
    return finish_body(L, lua_pcallk(L, lua_gettop(L) - 2, LUA_MULTRET, 1, 0, finish_body), 0);
}

void protect_push_body(lua_State *L)
{
    lua_pushcfunction(L, call_body);
}

/* A __close may make a guarded call while an error is on its way, so each call sets that error's
 * traceback aside. */
static int finish_guarded(lua_State *L, int status, lua_KContext outer_traceback)
{
    struct runtime *runtime = runtime_of(L);
    const struct guard *guard = lua_touserdata(L, lua_upvalueindex(2));
    struct lua_fiber *self = runtime_current(runtime);
    bool has_succeeded = set_flag(L, status, 2);
    if (unlikely(!has_succeeded))
        protect_take_traceback(L, self);
    self->traceback = (int)outer_traceback;
    return guard->leave(L, runtime, has_succeeded);
}

static int call_guarded(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    const struct guard *guard = lua_touserdata(L, lua_upvalueindex(2));
    guard->enter(L, runtime);
    runtime_push(L, runtime, KEPT_TRACEBACK_HANDLER);
    lua_insert(L, 2);
    struct lua_fiber *self = runtime_current(runtime);
    int outer_traceback = self->traceback;
    self->traceback = LUA_NOREF;
    lua_KFunction continuation = L == self->thread ? finish_guarded : NULL;
    int status = lua_pcallk(L, lua_gettop(L) - 3, LUA_MULTRET, 2, outer_traceback, continuation);
    return finish_guarded(L, status, outer_traceback);
}

void protect_push_guarded(lua_State *L, struct runtime *runtime, const struct guard *guard)
{
    lua_pushlightuserdata(L, runtime);
    lua_pushlightuserdata(L, (void *)guard);
    lua_pushcclosure(L, call_guarded, 2);
}

#endif
