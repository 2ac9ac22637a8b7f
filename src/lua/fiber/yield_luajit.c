/* How a wait gives its C stack back on LuaJIT, which has no continuations. The first half returns
 * a mark and its values to a Lua wrapper. That yields, and then calls the second half with them. */
#include "lua/fiber/parts.h"
#include "lua/fiber/waiting.h"

#ifdef VM_LUAJIT

#include <string.h>

#define QUOTE(text) #text
#define TEXT_OF(macro) QUOTE(macro)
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

/* A brisk call yields by itself, and its results are followed by DONE. Anything else in that place
 * comes from coroutine.resume, or is the mark: the second half is then called as above.
 * $A and $V are the parameters and the results; $P and $R the same with a comma after them. */
static const char brisk_wrapper[] =
    "local MARK, yield, wait, rawequal, DONE, select, first_half = ... "
    "local function go_on($P token) "
    "    local $R last "
    "    while not rawequal(token, MARK) do "
    "        $R token = yield() "
    "        if rawequal(token, DONE) then return $V end "
    "    end "
    "    $R last = wait(MARK, $P nil) "
    "    return $V "
    "end "
    "local wait = first_half "
    "local function call($A) "
    "    local $R token = wait($A) "
    "    if token == " TEXT_OF(BRISK_DONE) " then return $V end "
                                           "    return go_on($P token) "
                                           "end "
                                           "return $C call";

/* Only `...` knows how many arguments there are. */
static const char counting_wrapper[] =
    "function(...) local count = select('#', ...) if %s then wait(...) end return call(...) end or";

/* No wrapper expects more values than this. */
enum { MOST_MARKS = 4 };

static void push_mark(lua_State *L, struct runtime *runtime)
{
    lua_pushlightuserdata(L, &runtime->coming_timeout);
}

int waiting_yield(lua_State *L, struct lua_fiber *self)
{
    self->is_yielding = true;
    if (self->call->is_brisk)
        return lua_yield(L, 0);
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
    enum wait_status status = wait_conclude(&self->fiber);
    /* It never waits twice, and a tail call is one frame less for an error to unwind. */
    if (self->call->is_brisk)
        return self->call->finish(L, runtime, status);
    int result = self->call->finish(L, runtime, status);
    return likely(result != WAITING) ? result : waiting_drive(L, runtime, result);
}

/* Whether the `finish` of a brisk call cannot raise, and so needs no frame on the thread. */
static bool finishes_quietly(const struct lua_fiber *self, enum wait_status status)
{
    bool is_sleep = self->call->kind.always_suspends;
    if (!is_sleep && status == WAIT_DONE)
        return true;
    return status <= (is_sleep ? WAIT_TIMED_OUT : WAIT_CLOSED) &&
           fiber_cancellation(&self->fiber) == 0 && self->fiber.innermost->due_from == FOREVER;
}

int waiting_resume(struct runtime *runtime, struct lua_fiber *self)
{
    lua_State *thread = self->thread;
    if (likely(self->call->is_brisk)) {
        enum wait_status status = wait_conclude(&self->fiber);
        if (likely(finishes_quietly(self, status)))
            return vm_resume(thread,
                             waiting_confirm(thread, self->call->finish(thread, runtime, status)));
    }
    for (int i = 0; i < MOST_MARKS; i++)
        push_mark(thread, runtime);
    return vm_resume(thread, MOST_MARKS);
}

void waiting_wrap(lua_State *L, struct runtime *runtime)
{
    runtime_push(L, runtime, KEPT_WAIT_WRAPPER);
    lua_insert(L, -2);
    lua_call(L, 1, 1);
}

/* Calls `code` with what a wrapper needs, and leaves its result. */
static void run_wrapper(lua_State *L, struct runtime *runtime, const char *code,
                        lua_CFunction first_half)
{
    vm_load_wrapper(L, code);
    push_mark(L, runtime);
    lua_pushcfunction(L, yield_now);
    runtime_push_function(L, runtime, second_half);
    lua_getglobal(L, "rawequal");
    lua_pushnumber(L, BRISK_DONE);
    lua_getglobal(L, "select");
    runtime_push_function(L, runtime, first_half);
    lua_call(L, 7, 1);
}

static const char *push_without_comma(lua_State *L, const char *list)
{
    lua_pushlstring(L, list, *list != '\0' ? strlen(list) - 1 : 0);
    return lua_tostring(L, -1);
}

void waiting_push_brisk(lua_State *L, struct runtime *runtime, lua_CFunction function,
                        struct brisk_shape shape)
{
    int top = lua_gettop(L);
    const char *counting = shape.is_miscounted != NULL
                               ? lua_pushfstring(L, counting_wrapper, shape.is_miscounted)
                               : "";
    const char *code = luaL_gsub(L, brisk_wrapper, "$C", counting);
    code = luaL_gsub(L, code, "$P", shape.parameters);
    code = luaL_gsub(L, code, "$A", push_without_comma(L, shape.parameters));
    code = luaL_gsub(L, code, "$R", shape.results);
    code = luaL_gsub(L, code, "$V", push_without_comma(L, shape.results));
    run_wrapper(L, runtime, code, function);
    lua_insert(L, top + 1);
    lua_settop(L, top + 1);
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
    run_wrapper(L, runtime, wrapper, second_half);
    runtime_keep(L, runtime, KEPT_WAIT_WRAPPER);
}

#endif
