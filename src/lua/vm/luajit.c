/* vm.h and the rest of protect.h, for LuaJIT. */
#include "lua/vm/protect.h"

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

/* Whether a guard's wrapper has room for its copy of the running function's values. */
static bool reserve_for_wrapper(lua_State *L)
{
    return lua_checkstack(L, lua_gettop(L) + LUA_MINSTACK);
}

void vm_load_wrapper(lua_State *L, const char *code)
{
    if (luaL_loadbuffer(L, code, strlen(code), VM_WRAPPER_SOURCE) != 0)
        lua_error(L);
}

void protect_push_body(lua_State *L)
{
    lua_getglobal(L, "xpcall");
}

/* Of all protected calls, only xpcall can be yielded through, and only from Lua code. */
static const char guard_wrapper[] =
    "local enter, leave, xpcall, handler = ... "
    "local function call(own, fn, ...) return leave(own, xpcall(fn, handler, ...)) end "
    "return function(...) return call(enter(...)) end";

static const struct guard *guard_of(lua_State *L)
{
    return lua_touserdata(L, lua_upvalueindex(2));
}

static int pass_on(lua_State *L)
{
    return lua_gettop(L);
}

/* A trace cannot return into the frame of xpcall, or out of a function with `...`. So xpcall calls
 * one of these, which ends in a C function, and the user's function can be compiled to its end. */
static const char callers[] = "local pass = ... return {"
                              "function(fn) return pass(fn()) end, "
                              "function(fn, a) return pass(fn(a)) end, "
                              "function(fn, a, b) return pass(fn(a, b)) end, "
                              "function(fn, a, b, c) return pass(fn(a, b, c)) end, "
                              "function(fn, a, b, c, d) return pass(fn(a, b, c, d)) end, "
                              "function(fn, ...) return pass(fn(...)) end}";

enum { CALLER_COUNT = KEPT_LAST_CALLER - KEPT_FIRST_CALLER + 1 };

void protect_push_caller(lua_State *L, struct runtime *runtime, int argument_count)
{
    runtime_push(L, runtime,
                 argument_count < CALLER_COUNT ? KEPT_FIRST_CALLER + argument_count
                                               : KEPT_LAST_CALLER);
}

void protect_open_vm(lua_State *L, struct runtime *runtime)
{
    vm_load_wrapper(L, callers);
    lua_pushcfunction(L, pass_on);
    lua_call(L, 1, 1);
    for (int i = 0; i < CALLER_COUNT; i++) {
        lua_rawgeti(L, -1, i + 1);
        runtime_keep(L, runtime, KEPT_FIRST_CALLER + i);
    }
    lua_pop(L, 1);
}

static int call_from_c(lua_State *L)
{
    lua_call(L, lua_gettop(L) - 1, LUA_MULTRET);
    return lua_gettop(L);
}

/* The whole guard in one C frame, for when the wrapper could raise between its halves, and inside
 * a message handler. */
static int run_guard(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    guard_of(L)->enter(L, runtime);
    runtime_push(L, runtime, KEPT_TRACEBACK_HANDLER);
    lua_insert(L, 2);
    /* Inside a message handler, an error that meets another becomes "error in error handling". */
    int handler = lua_status(L) == LUA_ERRERR ? 0 : 2;
    bool has_succeeded = lua_pcall(L, lua_gettop(L) - 3, LUA_MULTRET, handler) == 0;
    lua_pushboolean(L, has_succeeded);
    lua_replace(L, 2);
    if (!has_succeeded)
        protect_take_traceback(L, runtime_current(runtime));
    return guard_of(L)->leave(L, runtime, has_succeeded);
}

/* The third upvalue is call_from_c, which keeps a coroutine from yielding out of the guard. The
 * fourth is run_guard, which also stands for the guard's own value once it has done the work. */
static int enter_guard(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    if (unlikely(lua_gethookmask(L) != 0 || lua_status(L) == LUA_ERRERR ||
                 !reserve_for_wrapper(L))) {
        for (int i = 0; i < 2; i++) {
            lua_pushvalue(L, lua_upvalueindex(4));
            lua_insert(L, 1);
        }
        return lua_gettop(L);
    }
    guard_of(L)->enter(L, runtime);
    if (L != runtime_current(runtime)->thread && lua_isyieldable(L))
        lua_pushvalue(L, lua_upvalueindex(3));
    else
        protect_push_caller(L, runtime, lua_gettop(L) - 2);
    lua_insert(L, 2);
    return lua_gettop(L);
}

static int leave_guard(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    bool has_succeeded = lua_toboolean(L, 2);
    if (!has_succeeded)
        protect_take_traceback(L, runtime_current(runtime));
    if (unlikely(lua_tocfunction(L, 1) == run_guard))
        return protect_pass_on(L, runtime, has_succeeded);
    return guard_of(L)->leave(L, runtime, has_succeeded);
}

void protect_push_guarded(lua_State *L, struct runtime *runtime, const struct guard *guard)
{
    /* Each gets its own code, so that a trace through one is not tied to the others. */
    vm_load_wrapper(L, guard_wrapper);
    for (int half = 0; half < 2; half++) {
        lua_pushlightuserdata(L, runtime);
        lua_pushlightuserdata(L, (void *)guard);
        lua_pushcfunction(L, call_from_c);
        lua_pushlightuserdata(L, runtime);
        lua_pushlightuserdata(L, (void *)guard);
        lua_pushcclosure(L, run_guard, 2);
        lua_pushcclosure(L, half == 0 ? enter_guard : leave_guard, 4);
    }
    protect_push_body(L);
    runtime_push(L, runtime, KEPT_TRACEBACK_HANDLER);
    lua_call(L, 4, 1);
}

#endif
