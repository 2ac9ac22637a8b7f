#include "lua/fiber/waiting.h"

#include <stdlib.h>

#include "core/exceptions.h"
#include "lua/fiber/hooks.h"
#include "lua/fiber/parts.h"
#include "lua/fiber/reentry.h"
#include "lua/vm/errors.h"

struct fiber *waiting_prepare_thread(lua_State *L, struct runtime *runtime)
{
    struct lua_fiber *self = runtime_current(runtime);
    if (unlikely(self->is_yielding))
        waiting_recover(self);
    if (unlikely(L != self->base || self->borrowed != NULL))
        reentry_check(L, runtime, self);
    if (self == &runtime->main) {
        reentry_note_main_frame(runtime);
        hooks_notice(runtime);
    }
    self->suspended_in = L;
    self->can_yield =
        self->may_yield && L == self->thread && lua_isyieldable(L) && vm_reserve_for_wrapper(L);
    if (!self->can_yield && self->fiber.borrows_stack && !lua_isyieldable(L))
        exceptions_look_for_runtime();
    return &self->fiber;
}

OUT_OF_LINE void waiting_recover(struct lua_fiber *self)
{
    struct fiber_wait *wait = &self->fiber.wait;
    if (wait->kind == NULL || wait->queued_by_poll != 0)
        list_remove(&self->fiber.in_line);
    wait_withdraw(&self->fiber);
    wait->queued_by_poll = 0;
    self->is_yielding = false;
}

static int check_can_wait(lua_State *L)
{
    waiting_prepare(L, runtime_of(L));
    return 0;
}

static int check_can_switch(lua_State *L)
{
    vm_check_can_switch(L, runtime_find(L));
    return 0;
}

bool waiting_is_possible(lua_State *L, struct runtime *runtime)
{
    int top = lua_gettop(L);
    lua_pushcfunction(L, check_can_switch);
    bool is_possible = lua_pcall(L, 0, 0, 0) == 0;
    lua_settop(L, top);
    return is_possible && (L == runtime_current(runtime)->base || !reentry_is_unsafe(L, runtime));
}

OUT_OF_LINE void waiting_yield_in_place(lua_State *L, struct runtime *runtime)
{
    static const struct wait_kind kind = {"fiber.yield", CANCEL_ANY, true};
    if (!waiting_is_possible(L, runtime) || !scheduler_can_keep_stack(&runtime->scheduler))
        return;
    waiting_check(L, runtime, &kind, wait_park(waiting_prepare(L, runtime), &kind, 0));
    waiting_resync(L, runtime);
}

static int can_wait(lua_State *L)
{
    lua_pushboolean(L, waiting_is_possible(L, runtime_of(L)));
    return 1;
}

void *waiting_state(lua_State *L, struct runtime *runtime, size_t size)
{
    struct lua_fiber *self = runtime_current(runtime);
    ASSERT(self->fiber.wait.waiters == NULL);
    if (unlikely(self->state_size < size)) {
        void *state = malloc(size);
        if (state == NULL)
            error_raise(L, runtime, "OutOfMemory", "not enough memory to wait");
        free(self->state);
        self->state = state;
        self->state_size = size;
    }
    return self->state;
}

OUT_OF_LINE int waiting_drive(lua_State *L, struct runtime *runtime, int result)
{
    struct lua_fiber *self = runtime_current(runtime);
    while (result == WAITING) {
        const struct waiting_call *call = self->call;
        enum wait_status status;
        if (!waiting_gives_stack_back(runtime, self))
            status = wait_park(&self->fiber, &call->kind, runtime->coming_timeout);
        else if (wait_begin(&self->fiber, &call->kind, runtime->coming_timeout))
            return waiting_yield(L, self);
        else
            status = wait_conclude(&self->fiber);
        result = call->finish(L, runtime, status);
    }
    return result;
}

OUT_OF_LINE void waiting_push_cancellation(lua_State *L, struct runtime *runtime,
                                           const struct wait_kind *kind, enum wait_status status)
{
    const char *reason = runtime->scheduler.deadlocked_in;
    waiting_resync(L, runtime);
    if (status == WAIT_INTERRUPTED)
        runtime->watch->raise_interrupt(L, runtime);
    if (status == WAIT_NO_STACK) {
        error_raise(L, runtime, "OutOfMemory", "%s: cannot allocate a stack for the next fiber: %s",
                    kind->name, runtime->scheduler.stacks.memory.failure);
    }
    if (status == WAIT_DEADLOCK) {
        runtime_push_callback(L, runtime, "describe_deadlock");
        lua_pushstring(L, reason);
        lua_call(L, 1, 1);
        error_raise(L, runtime, "Deadlock", "%s", lua_tostring(L, -1));
    }
    error_push_cancelled(L, runtime);
}

void waiting_push_function(lua_State *L, struct runtime *runtime, lua_CFunction function)
{
    runtime_push_function(L, runtime, function);
    waiting_wrap(L, runtime);
}

void waiting_set_functions(lua_State *L, struct runtime *runtime, const luaL_Reg *functions)
{
    for (; functions->name != NULL; functions++) {
        waiting_push_function(L, runtime, functions->func);
        lua_setfield(L, -2, functions->name);
    }
}

void waiting_add_methods(lua_State *L, struct runtime *runtime, const luaL_Reg *methods)
{
    lua_getfield(L, -1, "__index");
    waiting_set_functions(L, runtime, methods);
    lua_pop(L, 1);
}

void waiting_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {
        {"check_can_wait", check_can_wait},
        {"can_wait", can_wait},
        {NULL, NULL},
    };
    runtime_set_functions(L, runtime, functions);
}
