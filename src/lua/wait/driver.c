#include "lua/wait/driver.h"

#include <stdlib.h>
#include <string.h>

#include "lua/wait/hook_following.h"
#include "lua/wait/reentry.h"
#include "lua/wait/wrapper.h"
#include "stack/exceptions.h"

OUT_OF_LINE void driver_prepare_slowly(lua_State *L, struct runtime *runtime,
                                       struct lua_fiber *self)
{
    if (unlikely(L != self->base || self->callback_thread != NULL))
        reentry_check(L, runtime, self);
    if (self == &runtime->main) {
        reentry_note_main_frame(runtime);
        hook_following_notice(runtime);
    } else if (self->fiber.is_on_demand && !lua_isyieldable(L)) {
        exceptions_look_for_runtime();
    }
}

static int check_can_switch(lua_State *L)
{
    vm_check_can_switch(L, runtime_find(L));
    return 0;
}

bool driver_can_wait(lua_State *L, struct runtime *runtime)
{
    const struct lua_fiber *self = runtime_current(runtime);
    if (L == self->thread && lua_isyieldable(L))
        return true;
    int top = lua_gettop(L);
    lua_pushcfunction(L, check_can_switch);
    bool can_switch = lua_pcall(L, 0, 0, 0) == 0;
    lua_settop(L, top);
    return can_switch && (L == self->base || !reentry_is_unsafe(L, runtime));
}

void *driver_memory(lua_State *L, struct runtime *runtime, size_t size)
{
    struct lua_fiber *self = runtime_current(runtime);
    ASSERT(self->fiber.wait.waiters == NULL);
    if (unlikely(self->memory_size < size)) {
        void *memory = malloc(size);
        if (memory == NULL)
            error_raise(L, runtime, "OutOfMemory", "not enough memory to wait");
        free(self->memory);
        self->memory = memory;
        self->memory_size = (uint32_t)size;
    }
    return self->memory;
}

OUT_OF_LINE int driver_go_on(lua_State *L, struct runtime *runtime, const struct waiting_call *call,
                             void *state, int result)
{
    while (result == WAIT)
        result = driver_wait(L, runtime, call, state, runtime->coming_timeout);
    return result;
}

enum wait_status driver_park(lua_State *L, struct runtime *runtime, const struct wait_kind *kind,
                             nanos timeout)
{
    vm_before_switch(L);
    enum wait_status status = scheduler_park(runtime->scheduler.current, kind, timeout);
    vm_resync(L, runtime);
    return status;
}

OUT_OF_LINE void driver_let_others_run(lua_State *L, struct runtime *runtime)
{
    static const struct wait_kind kind = {"fiber.yield", CANCEL_ANY, true};
    if (!driver_can_wait(L, runtime) || !scheduler_can_keep_stack(&runtime->scheduler))
        return;
    driver_prepare(L, runtime);
    driver_check(L, runtime, &kind, driver_park(L, runtime, &kind, 0));
}

OUT_OF_LINE void driver_push_cancellation(lua_State *L, struct runtime *runtime,
                                          const struct wait_kind *kind, enum wait_status status)
{
    if (status == WAIT_INTERRUPTED)
        runtime->watch->raise_interrupt(L, runtime);
    if (status == WAIT_NO_STACK) {
        error_raise(L, runtime, "OutOfMemory", "%s: cannot allocate a stack for the next fiber: %s",
                    kind->name, runtime->scheduler.stacks.memory.failure);
    }
    if (status == WAIT_CUT_OFF) {
        error_raise(L, runtime, "FiberError",
                    "%s: this Lua state has done I/O before a fork, and can do none in the child",
                    kind->name);
    }
    if (status == WAIT_DEADLOCK) {
        runtime_push_callback(L, runtime, "describe_deadlock");
        lua_pushstring(L, runtime->scheduler.deadlocked_in);
        lua_call(L, 1, 1);
        error_raise(L, runtime, "Deadlock", "%s", lua_tostring(L, -1));
    }
    error_push_cancelled(L, runtime);
}

/* The steps after a yield, on the fiber's own thread. */
static int step_again(lua_State *L, struct runtime *runtime, struct lua_fiber *self)
{
    int result = self->call->step(L, runtime, self->state, self->fiber.wait.status);
    return likely(result != WAIT) ? result
                                  : driver_go_on(L, runtime, self->call, self->state, WAIT);
}

static void note_yield(struct lua_fiber *self, const struct waiting_call *call, void *state)
{
    self->call = call;
    self->state = state;
    self->is_yielding = true;
}

#ifndef VM_LUAJIT

static int continue_call(lua_State *L, int status, lua_KContext top)
{
    (void)status;
    struct runtime *runtime = runtime_of(L);
    struct lua_fiber *self = runtime_current(runtime);
    /* Another fiber has called coroutine.resume, which must not end the wait. */
    if (unlikely(self->thread != L)) {
        lua_settop(L, (int)top);
        return lua_yieldk(L, 0, top, continue_call);
    }
    return step_again(L, runtime, self);
}

int driver_yield(lua_State *L, struct runtime *runtime, const struct waiting_call *call,
                 void *state)
{
    note_yield(runtime_current(runtime), call, state);
    return lua_yieldk(L, 0, lua_gettop(L), continue_call);
}

int driver_resume(struct runtime *runtime, struct lua_fiber *self)
{
    (void)runtime;
    wait_conclude(&self->fiber);
    return vm_resume(self->thread, 0);
}

void driver_reserve_values(lua_State *L, struct runtime *runtime, int count)
{
    (void)L, (void)runtime, (void)count;
}

void driver_push_function(lua_State *L, struct runtime *runtime,
                          const struct waiting_function *function)
{
    runtime_push_function(L, runtime, function->function);
}

#else

/* On LuaJIT a yield ends the C function, and its values go. So they wait in a table of the fiber's,
 * and the wrapper calls continue_call when the thread is resumed. */

enum { FEW_VALUES = 8 };

void driver_reserve_values(lua_State *L, struct runtime *runtime, int count)
{
    struct lua_fiber *self = runtime_current(runtime);
    if (likely(count <= self->value_room) || !self->may_yield || L != self->thread ||
        !lua_isyieldable(L))
        return;
    lua_createtable(L, count, 0);
    if (self->value_room == 0)
        self->values_anchor = luaL_ref(L, LUA_REGISTRYINDEX);
    else
        lua_rawseti(L, LUA_REGISTRYINDEX, self->values_anchor);
    self->value_room = (uint16_t)count;
}

static OUT_OF_LINE void save_values(lua_State *L, struct lua_fiber *self)
{
    self->value_count = (uint16_t)lua_gettop(L);
    lua_rawgeti(L, LUA_REGISTRYINDEX, self->values_anchor);
    lua_insert(L, 1);
    for (int position = self->value_count; position > 0; position--)
        lua_rawseti(L, 1, position);
}

static OUT_OF_LINE void restore_values(lua_State *L, const struct lua_fiber *self)
{
    lua_settop(L, 0);
    lua_checkstack(L, self->value_count + LUA_MINSTACK);
    lua_rawgeti(L, LUA_REGISTRYINDEX, self->values_anchor);
    for (int position = 1; position <= self->value_count; position++) {
        lua_rawgeti(L, 1, position);
        lua_pushnil(L);
        lua_rawseti(L, 1, position);
    }
    lua_remove(L, 1);
}

int driver_yield(lua_State *L, struct runtime *runtime, const struct waiting_call *call,
                 void *state)
{
    note_yield(runtime_current(runtime), call, state);
    if (!call->is_simple)
        save_values(L, runtime_current(runtime));
    return lua_yield(L, 0);
}

static const struct waiting_function *function_of(lua_State *L)
{
    return lua_touserdata(L, lua_upvalueindex(2));
}

static int begin_call(lua_State *L)
{
    const struct waiting_function *function = function_of(L);
    driver_reserve_values(L, runtime_of(L), FEW_VALUES);
    return wrapper_return(L, function->function(L), function->results);
}

static int continue_call(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    struct lua_fiber *self = runtime_current(runtime);
    if (!self->call->is_simple)
        restore_values(L, self);
    return wrapper_return(L, step_again(L, runtime, self), function_of(L)->results);
}

int driver_resume(struct runtime *runtime, struct lua_fiber *self)
{
    lua_State *thread = self->thread;
    enum wait_status status = wait_conclude(&self->fiber);
    if (unlikely(!driver_ends_quietly(&self->fiber, self->call, status)))
        return vm_resume(thread, wrapper_push_continue(thread));
    /* The results go straight to the wrapper, which spares a second call of C. */
    int count = self->call->step(thread, runtime, self->state, status);
    return vm_resume(thread, wrapper_return(thread, count, count));
}

void driver_push_function(lua_State *L, struct runtime *runtime,
                          const struct waiting_function *function)
{
    for (int i = 0; i < 2; i++) {
        lua_pushlightuserdata(L, runtime);
        lua_pushlightuserdata(L, (void *)function);
        lua_pushcclosure(L,
                         i == 1                ? continue_call
                         : function->is_simple ? function->function
                                               : begin_call,
                         2);
    }
    wrapper_make(L, function->parameters, function->results, function->is_miscounted);
}

#endif

void driver_set_functions(lua_State *L, struct runtime *runtime,
                          const struct waiting_function *functions)
{
    for (; functions->name != NULL; functions++) {
        driver_push_function(L, runtime, functions);
        lua_setfield(L, -2, functions->name);
    }
}

void driver_add_methods(lua_State *L, struct runtime *runtime,
                        const struct waiting_function *methods)
{
    lua_getfield(L, -1, "__index");
    driver_set_functions(L, runtime, methods);
    lua_pop(L, 1);
}

static int check_can_wait(lua_State *L)
{
    driver_prepare(L, runtime_of(L));
    return 0;
}

static int can_wait(lua_State *L)
{
    lua_pushboolean(L, driver_can_wait(L, runtime_of(L)));
    return 1;
}

void driver_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {
        {"check_can_wait", check_can_wait},
        {"can_wait", can_wait},
        {NULL, NULL},
    };
    runtime_set_functions(L, runtime, functions);
    /* The choice must never change a result, so the specs are run both ways. */
    const char *keeping = getenv("FIBER_KEEP_STACKS");
    runtime->keeping.after_short_waits = keeping == NULL ? 8 : 0;
    runtime->keeping.most_stacks = keeping == NULL ? 256 : strcmp(keeping, "all") == 0 ? 10000 : 0;
}
