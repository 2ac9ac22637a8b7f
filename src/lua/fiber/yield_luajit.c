/* How a wait gives its C stack back on LuaJIT, which has no continuations. The first half returns
 * a mark and its values to a Lua wrapper. That yields, and then calls the second half with them. */
#include "lua/fiber/parts.h"
#include "lua/fiber/waiting.h"

#ifdef VM_LUAJIT

#include <string.h>

#define STRAY_YIELD "attempt to yield across C-call boundary"

/* Only the scheduler resumes with the mark, so coroutine.resume cannot end a wait. It is one line,
 * and both halves are called `wait`, so that a traceback reads the same from either. */
static const char wrapper[] =
    "local MARK, yield, wait, rawequal = ... "
    "local function go_on(...) "
    "    if not rawequal((...), MARK) then return ... end "
    "    repeat until rawequal(yield(), MARK) "
    "    return go_on(wait(...)) "
    "end "
    "return function(wait) return function(...) return go_on(wait(...)) end end";

static void push_mark(lua_State *L, struct runtime *runtime)
{
    lua_pushlightuserdata(L, &runtime->coming_timeout);
}

int waiting_yield(lua_State *L, struct lua_fiber *self)
{
    self->is_yielding = true;
    push_mark(L, runtime_of_fiber(&self->fiber));
    lua_insert(L, 1);
    return lua_gettop(L);
}

static int yield_now(lua_State *L)
{
    return lua_yield(L, 0);
}

static int second_half(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    struct lua_fiber *self = runtime_current(runtime);
    lua_remove(L, 1);
    int result = self->call->finish(L, runtime, wait_conclude(&self->fiber));
    return likely(result != WAITING) ? result : waiting_drive(L, runtime, result);
}

int waiting_resume(struct runtime *runtime, struct lua_fiber *self)
{
    push_mark(self->thread, runtime);
    return vm_resume(self->thread, 1);
}

void waiting_wrap(lua_State *L, struct runtime *runtime)
{
    runtime_push(L, runtime, KEPT_WAIT_WRAPPER);
    lua_insert(L, -2);
    lua_call(L, 1, 1);
}

static void raise_for_yield(lua_State *L, lua_Debug *event)
{
    (void)event;
    vm_set_hook(L, runtime_find(L)->before_refusal);
    lua_pushliteral(L, STRAY_YIELD);
    lua_error(L);
}

/* The pcall has returned true, into the local whose number is on the scratch thread. */
static void fail_pcall(lua_State *L, lua_Debug *event)
{
    struct runtime *runtime = runtime_find(L);
    vm_set_hook(L, runtime->before_refusal);
    lua_pushboolean(L, false);
    lua_setlocal(L, event, (int)lua_tointeger(runtime->scratch, -1));
    lua_pop(runtime->scratch, 1);
}

/* If a Lua function has called pcall(coroutine.yield), the number of its local that the result goes
 * to; else 0. A frame's locals end with the function that it is calling. */
static int find_pcall_result(lua_State *thread)
{
    lua_Debug frame;
    if (!lua_getstack(thread, 1, &frame) || !lua_getinfo(thread, "f", &frame))
        return 0;
    lua_getglobal(thread, "pcall");
    bool is_pcall = lua_rawequal(thread, -1, -2);
    int found = 0;
    if (is_pcall && lua_getstack(thread, 2, &frame) && lua_getinfo(thread, "l", &frame) &&
        frame.currentline > 0) {
        int number = 1;
        for (; lua_getlocal(thread, &frame, number) != NULL; number++) {
            found = lua_rawequal(thread, -1, -2) ? number : 0;
            lua_pop(thread, 1);
        }
        found = found != 0 ? found : number;
    }
    lua_pop(thread, 2);
    return found;
}

/* A hook runs only in Lua code. After a bare pcall(coroutine.yield) that is outside the pcall, so
 * there it does not raise, but makes the pcall's results those of a failure. */
int waiting_refuse_yield(struct runtime *runtime, struct lua_fiber *self)
{
    lua_State *thread = self->thread;
    int result = find_pcall_result(thread);
    if (result != 0)
        lua_pushinteger(runtime->scratch, result);
    runtime->before_refusal = vm_get_hook(thread);
    lua_sethook(thread, result != 0 ? fail_pcall : raise_for_yield, LUA_MASKCOUNT, 1);
    runtime_push(thread, runtime, KEPT_STRAY_YIELD);
    int status = vm_resume(thread, 1);
    if (lua_gethook(thread) != raise_for_yield)
        return status;
    /* No Lua code was left to raise in: the fiber's function was coroutine.yield itself. */
    vm_set_hook(thread, runtime->before_refusal);
    runtime_push(thread, runtime, KEPT_STRAY_YIELD);
    return LUA_ERRRUN;
}

void yield_open(lua_State *L, struct runtime *runtime)
{
    lua_pushliteral(L, STRAY_YIELD);
    runtime_keep(L, runtime, KEPT_STRAY_YIELD);
    vm_load_wrapper(L, wrapper);
    push_mark(L, runtime);
    lua_pushcfunction(L, yield_now);
    runtime_push_function(L, runtime, second_half);
    lua_getglobal(L, "rawequal");
    lua_call(L, 4, 1);
    runtime_keep(L, runtime, KEPT_WAIT_WRAPPER);
}

#endif
